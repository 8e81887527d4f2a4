"""Failure drills, which inject faults around real gateways and check what the targets saw.

Start with `running`. `schema` describes a drill's file, `testbed` sets up what it runs on,
`collector` gathers the evidence, and `checker` judges it. A serving gateway imports none of this.
"""
