"""The Lagrangian displacements of a box that does not fit in memory.

Its Fourier transforms pass through scratch files: along y and z for some planes at a time, and
along x for some rows at a time. They are exact, so the particles start as those of a whole box do.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy import fft

from lyamap.core import progress
from lyamap.core.arrays import ComplexArray, FloatArray
from lyamap.core.box import Box
from lyamap.numerics.disk import DiskArray
from lyamap.numerics.fourier import folded, forward_across, inverse_across
from lyamap.numerics.threads import thread_count
from lyamap.numerics.tiles import Spans, lengths
from lyamap.simulation.lagrangian import (
    derivative_factors,
    shared_waves,
    squared_wavenumbers,
    tidal_source,
)
from lyamap.simulation.linear_field import LinearField

SLAB_CELLS = 2**22  # more are no faster
BYTES_PER_SLAB_CELL = 40
TASK = "Making the linear field"


@dataclass(frozen=True)
class Displacement:
    """A vector at each point of a lattice, with the `rms` and the `largest` of its components."""

    components: Sequence[DiskArray]
    rms: float
    largest: float

    def read(self, points: Spans) -> FloatArray:
        """The vectors at a block of points, as (particles, 3)."""
        out = np.empty((*lengths(points), 3), np.float32)
        for axis, component in enumerate(self.components):
            component.read(*points, out=out[..., axis])
        return out.reshape(-1, 3)


@dataclass(frozen=True)
class Slabs:
    """A `linear` field on a `lattice`, with a scratch `folder` and `memory` in bytes to work in."""

    lattice: Box
    linear: LinearField
    folder: Path
    memory: float

    @property
    def thinnest(self) -> int:
        """The most cells in one plane, or in one row of every plane."""
        nx, ny, nz = map(max, self.lattice.shape, self.linear.shape(self.lattice), strict=True)
        return max(nx, ny) * nz

    def first_order(self, coarse: Box) -> tuple[Displacement, ComplexArray]:
        """psi_1, and the overdensity's modes on a `coarse` lattice of the box."""
        x, y, z = shared_waves(coarse.shape, self.lattice.shape)
        long_waves = np.zeros(_modes_shape(coarse), np.complex64)
        scale = np.float32(coarse.cells / self.lattice.cells)

        def rows(modes: ComplexArray, span: slice) -> ComplexArray:
            modes = self.linear.rows(self.lattice, modes, span)
            for ky in y:
                if 0 <= (row := ky % self.lattice.shape[1] - span.start) < modes.shape[1]:
                    long_waves[x, ky, : len(z)] = modes[x, row, : len(z)] * scale
            return modes

        return self._gradient(self._potential("first", self._linear(), rows, 1)), long_waves

    def both_orders(self) -> tuple[Displacement, Displacement]:
        """The gradients of the potentials of the overdensity and of its `tidal_source`."""
        first = self._potential("first", self._linear(), partial(self.linear.rows, self.lattice), 2)

        def planes(span: slice) -> ComplexArray:
            return forward_across(tidal_source(partial(self._derivative, first, span)))

        source = self._planes(self.lattice.shape[0], planes)
        second = self._potential("second", source, lambda modes, _: modes, 1)
        return self._gradient(first), self._gradient(second)

    def _spans(self, length: int) -> Iterator[slice]:
        """An axis in slabs."""
        cells = min(SLAB_CELLS, int(self.memory / BYTES_PER_SLAB_CELL))
        thickness = max(1, cells // self.thinnest)
        for start in range(0, length, thickness):
            progress.report(TASK, start / length)
            yield slice(start, min(start + thickness, length))

    def _file(self, name: str, planes: int) -> DiskArray:
        shape = (planes, *_modes_shape(self.lattice)[1:])
        return DiskArray.zeros(self.folder / name, shape, np.complex64)

    def _linear(self) -> DiskArray:
        count = self.linear.shape(self.lattice)[0]
        return self._planes(count, partial(self.linear.planes, self.lattice))

    def _planes(self, count: int, planes: Callable[[slice], ComplexArray]) -> DiskArray:
        source = self._file("source", count)
        for span in self._spans(count):
            source.write(planes(span), span.start)
        return source

    def _potential(
        self,
        name: str,
        source: DiskArray,
        rows: Callable[[ComplexArray, slice], ComplexArray],
        order: int,
    ) -> list[DiskArray]:
        """A potential and its derivatives along x to this `order`, as modes of y and z.

        `rows` turns the modes of the `source`, which is then removed, into the overdensity's.
        """
        lattice = self.lattice
        x, y = (folded(cells) for cells in lattice.shape[:2])
        along_x, _ = derivative_factors(lattice, 0)
        files = [self._file(f"{name}-{number}", len(x)) for number in range(order + 1)]
        for span in self._spans(len(y)):
            modes = source.read(slice(0, source.shape[0]), span)
            modes = rows(fft.fft(modes, axis=0, overwrite_x=True, workers=thread_count()), span)
            modes *= (1 / squared_wavenumbers(lattice, y[span]))[x]
            for file in files:
                file.write(fft.ifft(modes, axis=0, workers=thread_count()), 0, span.start)
                modes *= along_x
        source.path.unlink()
        return files

    def _derivative(self, potential: Sequence[DiskArray], span: slice, *axes: int) -> FloatArray:
        """The potential's derivative along each of `axes` in turn, in some planes."""
        modes = potential[axes.count(0)].read(span)
        modes *= derivative_factors(self.lattice, *axes)[1]
        return inverse_across(modes, self.lattice.shape)

    def _gradient(self, potential: Sequence[DiskArray]) -> Displacement:
        """The gradient, which is written over the potential."""
        shape = self.lattice.shape
        files = list(potential)
        if len(files) < 3:
            files.append(self._file(f"{files[0].path.name}-z", shape[0]))
        components = [file.as_real(shape) for file in files]
        squares, largest = 0.0, 0.0
        for span in self._spans(shape[0]):
            gradient = [self._derivative(potential, span, axis) for axis in range(3)]
            for component, values in zip(components, gradient, strict=True):
                component.write(values, span.start)
                squares += np.einsum("ijk,ijk->ij", values, values).sum(dtype=float)
                largest = max(largest, float(values.max()), -float(values.min()))
        progress.report(TASK, 1)
        return Displacement(components, math.sqrt(squares / 3 / self.lattice.cells), largest)


def _modes_shape(lattice: Box) -> tuple[int, ...]:
    return (*lattice.shape[:2], lattice.shape[2] // 2 + 1)
