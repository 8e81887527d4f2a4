"""What operators do from the command line: upkeep of the journal, and the policy workbench."""
