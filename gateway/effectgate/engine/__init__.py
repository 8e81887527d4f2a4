"""The life of one operation, which is the same whether it came by REST, MCP or the console.

`admit` records a proposal. A `driver` then runs the operation until it ends: `next_action` chooses
what comes next, and `dispatch`, `send`, `reconcile` or `validate` does it. A person steps in
through `operator_actions`. Whether a send is allowed is decided by `effectgate_journal.rules`.
"""
