"""Progress reports, which go nowhere until a caller installs a listener."""

from collections.abc import Callable
from contextvars import ContextVar

listener: ContextVar[Callable[[str, float], None] | None] = ContextVar("listener", default=None)


def report(task: str, fraction: float) -> None:
    """Tell the listener that `fraction` (0 to 1) of the named task is done."""
    if (notify := listener.get()) is not None:
        notify(task, fraction)
