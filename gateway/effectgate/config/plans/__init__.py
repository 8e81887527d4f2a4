"""The compiled configuration: tools, their plans and revisions, and their argument schemas."""
