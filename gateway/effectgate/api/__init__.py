"""The REST API. A route reads its request, asks `interface.Gateway` and writes the answer."""
