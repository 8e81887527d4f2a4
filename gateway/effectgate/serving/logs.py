"""The process's log, on standard error."""

import logging


def start_logging() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("effectgate").setLevel(logging.INFO)
