"""Write HDF5 so that a full disk or an interrupt is an ordinary exception.

HDF5 itself can crash on either. So a failed write is hidden from it until the file is closed, and
it runs in a thread of its own, since Python raises a signal's exception only in the main thread.
"""

import io
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py


def write_hdf5(path: Path, fill: Callable[[h5py.File], None]) -> None:
    """Call `fill` on a new file, or on one to add to."""

    def write() -> None:
        new = not path.exists()
        with _PatientFile(path, "w+" if new else "r+") as stream:
            try:
                # Tracking the order lifts HDF5's limit on the size of an attribute.
                with h5py.File(stream, "w" if new else "r+", track_order=new or None) as file:
                    fill(file)
            finally:
                if stream.error:
                    raise stream.error

    with ThreadPoolExecutor(1) as thread:
        thread.submit(write).result()


class _PatientFile(io.FileIO):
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
