"""A progress bar on standard error, where that is a terminal."""

from typing import Self

_STEP = 500
"""Drawing costs more than the work, so a bar hears of it in steps."""


class ProgressBar:
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True)
        self._progress = Progress(
            console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
        )
        self._task = self._progress.add_task("", visible=False)
        self._untold = 0

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def begin(self, what: str, total: int | None) -> None:
        self._progress.remove_task(self._task)
        self._task, self._untold = self._progress.add_task(what, total=total), 0

    def advance(self, by: int = 1) -> None:
        self._untold += by
        if self._untold >= _STEP:
            self._progress.advance(self._task, self._untold)
            self._untold = 0
