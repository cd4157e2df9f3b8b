"""Scratch arrays that are too large for memory, in raw files that any process can read."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from lyamap.core.arrays import Array
from lyamap.numerics.tiles import Spans, lengths


@dataclass(frozen=True)
class DiskArray:
    """A field on a periodic mesh, whose planes of x start `stride` bytes apart in a file.

    The `shape` may have a fourth axis, for a vector's components. Spans may run past the faces.
    The file is never mapped, so it does not count towards the process's memory.
    """

    path: Path
    shape: tuple[int, ...]
    dtype: type
    stride: int

    @classmethod
    def zeros(cls, path: Path, shape: tuple[int, ...], dtype: type = np.float32) -> DiskArray:
        """A new file."""
        stride = math.prod(shape[1:]) * np.dtype(dtype).itemsize
        with path.open("xb") as file:
            file.truncate(shape[0] * stride)
        return cls(path, shape, dtype, stride)

    @classmethod
    def holding(cls, path: Path, values: Array) -> DiskArray:
        """A new file with these values."""
        array = cls.zeros(path, values.shape, values.dtype.type)
        array.write(values)
        return array

    def as_real(self, shape: tuple[int, ...]) -> DiskArray:
        """A real field in the same file, each of whose planes takes the place of its modes."""
        return replace(self, shape=shape, dtype=np.float32)

    def read(self, *spans: slice, out: Array | None = None) -> Array:
        """A block of cells. An axis that has no span is read whole."""
        spans = (*spans, *(slice(0, cells) for cells in self.shape[len(spans) : 3]))
        if out is None:
            out = np.empty((*lengths(spans), *self.shape[3:]), self.dtype)
        pieces = list(_runs(spans[2], self.shape[2]))
        with self.path.open("rb") as file:
            for _, rows, own in self._rows(file, spans):
                for z, own_z in pieces:
                    out[own][:, own_z] = rows[:, z]
        return out

    def write(self, values: Array, x: int = 0, y: int = 0) -> None:
        """Replace whole rows, from these indices on. They may wrap round along x alone."""
        with self.path.open("r+b") as file:
            for number, rows in enumerate(values, x):
                file.seek(self._offset(number, y))
                file.write(np.ascontiguousarray(rows, self.dtype).data)

    def add(self, spans: Spans, values: Array) -> None:
        """Add to a block of cells, which may overlap itself."""
        pieces = list(_runs(spans[2], self.shape[2]))
        with self.path.open("r+b") as file:
            for offset, rows, own in self._rows(file, spans):
                for z, own_z in pieces:
                    rows[:, z] += values[own][:, own_z]
                file.seek(offset)
                file.write(rows.data)

    def _offset(self, x: int, y: int) -> int:
        """Where a row starts in the file."""
        row = math.prod(self.shape[2:]) * np.dtype(self.dtype).itemsize
        return x % self.shape[0] * self.stride + y * row

    def _rows(
        self, file: BufferedIOBase, spans: Spans
    ) -> Iterator[tuple[int, Array, tuple[int, slice]]]:
        """Each run of whole rows through a block: its offset, its values and its place there."""
        pieces = list(_runs(spans[1], self.shape[1]))
        for own_x, x in enumerate(range(spans[0].start, spans[0].stop)):
            for y, own_y in pieces:
                rows: Array = np.empty((y.stop - y.start, *self.shape[2:]), self.dtype)
                offset = file.seek(self._offset(x, y.start))
                if file.readinto(rows.data) != rows.nbytes:
                    raise OSError(f"the scratch file {self.path} has been cut short")
                yield offset, rows, (own_x, own_y)


def _runs(span: slice, cells: int) -> Iterator[tuple[slice, slice]]:
    """A span in pieces that cross no face: each as indices of the axis, and of the span."""
    done, length = 0, span.stop - span.start
    while done < length:
        first = (span.start + done) % cells
        count = min(cells - first, length - done)
        yield slice(first, first + count), slice(done, done + count)
        done += count
