"""Progress reports, which go nowhere until a caller installs a listener."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

listener: ContextVar[Callable[[str, float], None] | None] = ContextVar("listener", default=None)


def report(task: str, fraction: float) -> None:
    """Tell the listener that `fraction` (0 to 1) of the named task is done."""
    notify = listener.get()
    if notify is not None:
        notify(task, fraction)


@contextmanager
def silenced() -> Iterator[None]:
    """Hide the reports of work that is one small part of a task."""
    token = listener.set(None)
    try:
        yield
    finally:
        listener.reset(token)
