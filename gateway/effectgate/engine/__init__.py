"""The one path from a proposal to a verdict. REST, MCP and the console are doors onto it.

`admit` lets a call in. From then on `driver` tells the whole life of an operation: `moves` picks
what comes next, and `dispatch`, `sending`, `reconcile` and `validate` do it. People step in
through `acts` and `controls`, and are shown things by `listing` and `views`.
"""
