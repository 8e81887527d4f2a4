"""The real engine and journal, several replicas of them, on a virtual clock and under faults.

`run` plays one seed. `docs/explanation/simulation.md` says what is real and what is checked.
"""
