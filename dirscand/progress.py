"""A progress line on standard error, for work that turns out to be long."""

import sys
import time
from typing import Any

_DELAY = 0.5


class Progress:
    """Shows nothing, and imports nothing, unless it is enabled and the work has run for a while."""

    def __init__(self, enabled: bool = False) -> None:
        self._enabled = enabled
        self._due = time.monotonic() + _DELAY
        self._display: Any = None

    def update(self, activity: str, done: int, total: int | None = None) -> None:
        if not self._enabled or time.monotonic() < self._due:
            return
        self._due = time.monotonic() + 0.1
        if self._display is None:
            from rich import progress
            from rich.console import Console

            columns = (progress.TextColumn("{task.description}", markup=False), progress.BarColumn(20))
            # No thread of its own, which would rule out forking workers.
            self._display = progress.Progress(
                *columns,
                progress.TimeElapsedColumn(),
                console=Console(file=sys.stderr),
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
            )
            self._display.add_task("", total=None)
            self._display.start()
        text = f"{activity}: {done:,}" + (f" of {total:,}" if total else "")
        self._display.update(0, description=text, completed=done, total=total, refresh=True)

    def clear(self) -> None:
        if self._display is not None:
            self._display.stop()
            self._display = None
        self._due = time.monotonic() + _DELAY
