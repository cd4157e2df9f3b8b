"""Progress bars on a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lyamap.core import progress

if TYPE_CHECKING:
    from rich.progress import Progress


class _Bars:
    """Shows one task at a time, and clears it when done, so results print on a clean screen."""

    def __init__(self) -> None:
        self.bar: "Progress | None" = None

    def __call__(self, task: str, fraction: float) -> None:
        from rich.console import Console
        from rich.progress import Progress

        if fraction >= 1:
            self.close()
            return
        if self.bar is None:
            self.bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self.bar.add_task(task, total=1)
            self.bar.start()
        self.bar.update(self.bar.task_ids[0], description=task, completed=fraction)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.stop()
            self.bar = None


@contextmanager
def progress_bars() -> Iterator[None]:
    """Show the progress of long work on standard error, if that is a terminal."""
    bars = _Bars()
    token = progress.listener.set(bars if sys.stderr.isatty() else None)
    try:
        yield
    finally:
        progress.listener.reset(token)
        bars.close()
