"""The tidal tensor k_i k_j delta(k) / k^2 of a smoothed field, a few planes at a time.

Only the potential's modes are kept, so the six components need never be whole in memory.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.numerics.threads import in_threads, pieces, thread_count
from lyamap.structure.eigen import COMPONENTS

CUT = 5.5  # k sigma beyond which smoothing leaves less than 3e-7 of a mode

Modes = NDArray[Any]  # complex in a periodic box, and real in an open one
Tensor = list[FloatArray]  # in the order of `COMPONENTS`


@dataclass(frozen=True, eq=False)
class Series:
    """The waves along one `axis` of a box. `k` holds the wavenumbers of those that are kept.

    Between an open box's mirrored faces they are cosines, which a derivative turns into sines.
    """

    box: Box
    axis: int
    k: FloatArray

    @classmethod
    def of(cls, box: Box, axis: int, sigma: float) -> Series:
        """The waves that outlast smoothing by `sigma` Mpc/h."""
        cells = box.shape[axis]
        if box.periodic:
            cycles = fft.rfftfreq(cells) if axis == 2 else fft.fftfreq(cells)
        else:
            cycles = np.arange(cells) / (2 * cells)
        k = (2 * np.pi * cycles / box.cell_size[axis]).astype(np.float32)
        has_negative = box.periodic and axis < 2
        return cls(box, axis, k if has_negative else k[k * sigma < CUT])

    def forward(self, values: Modes) -> Modes:
        """The amplitudes of the waves along this axis. The z axis must be the first."""
        transform = (fft.rfft if self.axis == 2 else fft.fft) if self.box.periodic else fft.dct
        modes = transform(values, axis=self.axis, overwrite_x=self.axis < 2, workers=thread_count())
        return np.ascontiguousarray(modes[(slice(None),) * self.axis + (slice(len(self.k)),)])

    def inverse(self, modes: Modes, order: int) -> Modes:
        """The sum of the waves along this axis, each times its wavenumber to this power."""
        cells, factor = self.box.shape[self.axis], self.k**order
        if self.box.periodic:
            transform = fft.irfft if self.axis == 2 else fft.ifft
            if order == 1 and cells % 2 == 0:  # a wave at the Nyquist frequency has no sign
                factor[cells // 2 : cells // 2 + 1] = 0
        else:
            transform = fft.idst if order == 1 else fft.idct
        terms = modes * factor.reshape([-1 if axis == self.axis else 1 for axis in range(3)])
        if transform is fft.idst:
            # Sines start at the first wavenumber above 0. The term at 0 is zero, and pads the end.
            terms = np.roll(terms, -1, self.axis)
        return transform(terms, n=cells, axis=self.axis, overwrite_x=True)


class TidalField:
    """The tidal tensor of a contrast that is smoothed by `sigma` Mpc/h."""

    def __init__(self, contrast: FloatArray, box: Box, sigma: float) -> None:
        self.box = box
        self._series = x, y, z = [Series.of(box, axis, sigma) for axis in range(3)]
        self._potential = x.forward(y.forward(z.forward(contrast)))
        across = y.k[:, None] ** 2 + z.k**2
        for plane, kx in zip(self._potential, x.k, strict=True):
            squared = kx**2 + across
            plane *= np.exp(-0.5 * sigma**2 * squared) / np.where(squared > 0, squared, np.inf)

    def slab(self, planes: slice) -> Modes:
        """The modes of some planes of the potential, and of its first two derivatives along x."""
        kept, rows, columns = self._potential.shape
        slab = np.empty((3, planes.stop - planes.start, rows, columns), self._potential.dtype)

        def fill(some: slice) -> None:
            for order, out in enumerate(slab):
                out[:, some] = self._series[0].inverse(self._potential[:, some], order)[planes]

        in_threads(fill, pieces((rows, kept, columns)))
        return slab

    def tensor(self, slab: Modes) -> Tensor:
        """The components in the planes of a `slab`."""
        _, y, z = self._series
        components = []
        for i, j in COMPONENTS:
            along_x, along_y, along_z = ((i, j).count(axis) for axis in range(3))
            component = z.inverse(y.inverse(slab[along_x], along_y), along_z)
            is_two_sines = i != j and not self.box.periodic
            components.append(np.ascontiguousarray(-component if is_two_sines else component))
        return components


def over_tensors[T](
    function: Callable[[slice, list[Tensor]], T], fields: Sequence[TidalField], slabs: int = 1
) -> list[T]:
    """A function of each few planes, and of the fields' tensors there, in order along x.

    More `slabs` take less memory, and repeat the transforms along x.
    """
    nx, ny, nz = fields[0].box.shape

    def in_slab(start: int, stop: int) -> list[T]:
        modes = [field.slab(slice(start, stop)) for field in fields]

        def in_piece(own: slice) -> T:
            tensors = [one.tensor(slab[:, own]) for one, slab in zip(fields, modes, strict=True)]
            return function(slice(start + own.start, start + own.stop), tensors)

        return in_threads(in_piece, pieces((stop - start, ny, nz)))

    bounds = [*range(0, nx, math.ceil(nx / slabs)), nx]
    return [result for span in pairwise(bounds) for result in in_slab(*span)]
