"""Write HDF5 so that a full disk or an interrupt is an ordinary exception. HDF5 itself can crash on either."""

import io
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py


@contextmanager
def writing(path: Path) -> Iterator[h5py.File]:
    """A new file, or one to add to. Failed writes and signals are raised once it is closed."""
    new = not path.exists()
    with _signals_held(), _Sink(path, "w+" if new else "r+") as sink:
        try:
            # Tracking the order lifts HDF5's limit on the size of an attribute.
            with h5py.File(sink, "w", track_order=True) if new else h5py.File(sink, "r+") as file:
                yield file
        finally:
            if sink.error:
                raise sink.error


@contextmanager
def _signals_held() -> Iterator[None]:
    held: list[int] = []
    names = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {name: signal.getsignal(name) for name in names if callable(signal.getsignal(name))}
    for name in handlers:
        signal.signal(name, lambda number, _: held.append(number))
    try:
        yield
    finally:
        for name, handler in handlers.items():
            signal.signal(name, handler)
        if held:
            signal.raise_signal(held[0])


class _Sink(io.FileIO):
    """A file that keeps a failed write's error for later."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        whole = rest = memoryview(data).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0
