"""The failure campaign: real gateway processes, faults at named points, and an outside judge.

`running` tells the story of one run. `form` is a drill as written, `stage` is what it runs on,
`witness` gathers the evidence, and `checker` judges it. The gateway itself imports none of it.
"""
