"""The real engine and journal, several replicas of them, on a virtual clock and under faults.

`run` tells the story of one seed. `docs/simulation.md` says what is real and what is checked.
"""
