"""`python -m effectgate` is the `effectgate` command."""

from effectgate.cli import main

main()
