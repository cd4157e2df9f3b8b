"""Scratch arrays that are too large for memory, in raw files that any process can read."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np

from lyamap.core.arrays import Array
from lyamap.numerics.tiles import Spans, lengths


@dataclass(frozen=True)
class DiskArray:
    """A field on a periodic mesh, whose planes of x start `stride` bytes apart in a file.

    The `shape` may have a fourth axis, for a vector's components. Spans may run past the faces.
    Only one plane is mapped at a time, so the file does not count towards the process's memory.
    """

    path: Path
    shape: tuple[int, ...]
    dtype: type
    stride: int

    @classmethod
    def zeros(cls, path: Path, shape: tuple[int, ...], dtype: type = np.float32) -> "DiskArray":
        """A new file."""
        stride = math.prod(shape[1:]) * np.dtype(dtype).itemsize
        with path.open("xb") as file:
            file.truncate(shape[0] * stride)
        return cls(path, shape, dtype, stride)

    @classmethod
    def holding(cls, path: Path, values: Array) -> "DiskArray":
        """A new file with these values."""
        array = cls.zeros(path, values.shape, values.dtype.type)
        array.write(values)
        return array

    def as_real(self, shape: tuple[int, ...]) -> "DiskArray":
        """A real field in the same file, each of whose planes takes the place of its modes."""
        return replace(self, shape=shape, dtype=np.float32)

    def read(self, *spans: slice, out: Array | None = None) -> Array:
        """A block of cells. An axis that has no span is read whole."""
        spans = (*spans, *(slice(0, cells) for cells in self.shape[len(spans) : 3]))
        if out is None:
            out = np.empty((*lengths(spans), *self.shape[3:]), self.dtype)
        pieces = list(product(_runs(spans[1], self.shape[1]), _runs(spans[2], self.shape[2])))
        with self.path.open("rb") as file:
            for x, target in zip(range(spans[0].start, spans[0].stop), out, strict=True):
                offset = x % self.shape[0] * self.stride
                plane: Array = np.memmap(file, self.dtype, "r", offset, self.shape[1:])
                for (y, own_y), (z, own_z) in pieces:
                    target[own_y, own_z] = plane[y, z]
        return out

    def write(self, values: Array, x: int = 0, y: int = 0) -> None:
        """Replace whole rows, from these indices on. They may wrap round along x alone."""
        with self.path.open("r+b") as file:
            for number, rows in enumerate(values, x):
                rows = np.ascontiguousarray(rows, self.dtype)
                file.seek(number % self.shape[0] * self.stride + y * rows[0].nbytes)
                file.write(rows.data)

    def add(self, spans: Spans, values: Array) -> None:
        """Add to a block of cells, which may overlap itself."""
        for x, plane in enumerate(values, spans[0].start):
            for y, own_y in _runs(spans[1], self.shape[1]):
                rows = self.read(slice(x, x + 1), y)
                for z, own_z in _runs(spans[2], self.shape[2]):
                    rows[0, :, z] += plane[own_y, own_z]
                self.write(rows, x, y.start)


def _runs(span: slice, cells: int) -> Iterator[tuple[slice, slice]]:
    """A span in pieces that cross no face: each as indices of the axis, and of the span."""
    done, length = 0, span.stop - span.start
    while done < length:
        first = (span.start + done) % cells
        count = min(cells - first, length - done)
        yield slice(first, first + count), slice(done, done + count)
        done += count
