"""The bispectrum, by products of shell-filtered fields on the coarsest mesh that holds them without aliasing."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.fft import next_fast_len

from lyamap.core.arrays import ComplexArray, FloatArray, IntArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError, require_positive
from lyamap.core.grid import Grid, main_field
from lyamap.core.machine import require_memory
from lyamap.numerics import fourier
from lyamap.stats.power import ROUNDING
from lyamap.stats.window import Window


@dataclass(frozen=True, eq=False)
class Bispectrum:
    """For triangles with sides `k1`, `k2`, `k3` (h/Mpc), the `bispectrum` in (Mpc/h)^6 and its `reduced` form.

    That is B / (P1 P2 + P2 P3 + P3 P1). `angle` is between the vectors k1 and k2, in degrees. `triangles` counts the
    closed triples of modes; where there are none, the results are NaN.
    """

    k1: FloatArray
    k2: FloatArray
    k3: FloatArray
    angle: FloatArray
    triangles: IntArray
    bispectrum: FloatArray
    reduced: FloatArray


def triangles_by_angle(k1: float, k2: float, angles: int | ArrayLike = 20) -> FloatArray:
    """The sides of triangles with k1 and k2 (h/Mpc) at the given angles in degrees, or at that many from 0 to 180."""
    theta = np.radians(np.linspace(0, 180, angles) if isinstance(angles, int) else np.ravel(angles))
    k3 = np.hypot(k2 * np.sin(theta), k1 + k2 * np.cos(theta))
    return np.column_stack(np.broadcast_arrays(k1, k2, k3))


def bispectrum(
    grid: Grid, sides: ArrayLike, field: str | None = None, *, half_width: float | None = None
) -> Bispectrum:
    """The bispectrum of a field's contrast, for rows of `sides` (k1, k2, k3) in h/Mpc.

    Each side is a shell that reaches `half_width` either way, by default the shortest side's fundamental.
    """
    field, box = field or main_field(grid.fields), grid.box
    half_width = 2 * np.pi / min(box.size) if half_width is None else half_width
    require_positive("half_width", half_width)
    k = np.atleast_2d(np.asarray(sides, float))
    if k.ndim != 2 or k.shape[1] != 3 or k.size == 0 or not np.all((k >= 0) & (k <= box.nyquist)):
        raise InputError(
            f"The triangles have the shape {k.shape} and sides up to {k.max(initial=0):.3g} h/Mpc.\n"
            f"Give rows of three sides, from 0 to the Nyquist wavenumber of {grid.source}, {box.nyquist:.3g} h/Mpc."
        )
    window = Window.of(grid)
    shells = _Shells(
        box,
        fourier.forward(window(grid[field]) if window else grid[field]),
        k.max(axis=0) + half_width,
        half_width,
    )
    shells.modes /= grid.normalisation(field) * box.cells
    sums = np.empty((len(k), 5))
    for pair in np.unique(k[:, :2], axis=0):
        rows = np.flatnonzero(np.all(k[:, :2] == pair, axis=1))
        sums[rows] = shells.closed_triples(pair[0], pair[1], k[rows, 2])
    if window:
        sums[:, 1] /= window.moment(3)
        sums[:, 2:] /= window.moment(2)
    count, total, p1, p2, p3 = sums.T
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = np.where(count > 0.5, total / count, np.nan)
        angle = np.degrees(
            np.arccos(
                np.clip(
                    (k[:, 2] ** 2 - k[:, 0] ** 2 - k[:, 1] ** 2) / (2 * k[:, 0] * k[:, 1]), -1, 1
                )
            )
        )
        reduced = mean / (p1 * p2 + p2 * p3 + p3 * p1)
    return Bispectrum(
        k[:, 0],
        k[:, 1],
        k[:, 2],
        angle,
        np.rint(count).astype(np.int64),
        mean * box.volume**2,
        reduced,
    )


class _Shells:
    """The modes up to the longest side, on a mesh where no three of them close by wrapping round."""

    def __init__(
        self, box: Box, modes: ComplexArray, longest: FloatArray, half_width: float
    ) -> None:
        self.half_width = half_width
        fundamental = 2 * np.pi / np.array(box.size)
        reach = np.minimum(
            np.floor(longest[:, None] / fundamental).astype(int), (np.array(box.shape) - 1) // 2
        )
        kept = reach.max(axis=0)
        self.shape = tuple(
            next_fast_len(int(n), real=True) for n in np.maximum(reach.sum(axis=0), 2 * kept) + 1
        )
        require_memory(
            "The bispectrum",
            60 * np.prod(self.shape, dtype=float),
            "Use triangles with shorter sides.",
        )
        x, y, z = (
            np.arange(-kept[0], kept[0] + 1),
            np.arange(-kept[1], kept[1] + 1),
            np.arange(kept[2] + 1),
        )
        k = np.sqrt(
            sum(
                (index * step) ** 2
                for index, step in zip(np.ix_(x, y, z), fundamental, strict=True)
            )
        )
        i, j, n = np.unravel_index(
            np.argsort(k, axis=None)[1:], k.shape
        )  # by wavenumber, without k = 0
        self.k, self.index = k[i, j, n], (x[i], y[j], z[n])
        self.modes, self.multiplicity = modes[self.index].astype(complex), np.where(n > 0, 2.0, 1.0)

    def closed_triples(self, k1: float, k2: float, k3: FloatArray) -> FloatArray:
        """For each third side: the count of triples, the sum of their products, and each side's mean |mode|^2."""
        pairs = [
            self._convolution(values, k1, k2) for values in (np.ones_like(self.modes), self.modes)
        ]
        count, total = (
            self.multiplicity * pairs[0].real,
            self.multiplicity * (pairs[1] * self.modes.conj()).real,
        )
        p1, p2 = self._power(k1), self._power(k2)
        return np.array(
            [
                (count[self._shell(k)].sum(), total[self._shell(k)].sum(), p1, p2, self._power(k))
                for k in k3
            ]
        )

    def _shell(self, k: float) -> slice:
        return slice(
            *np.searchsorted(
                self.k, np.array([k - self.half_width, k + self.half_width]) * (1 - ROUNDING)
            )
        )

    def _power(self, k: float) -> float:
        shell = self._shell(k)
        weights = self.multiplicity[shell]
        return (
            float(np.sum(weights * abs(self.modes[shell]) ** 2) / weights.sum())
            if len(weights)
            else np.nan
        )

    def _convolution(self, values: ComplexArray, k1: float, k2: float) -> ComplexArray:
        """For each mode k, the sum of values[a] values[b] over a + b = k, with a and b in their shells."""
        product = np.ones(self.shape)
        for shell in map(self._shell, (k1, k2)):
            mesh = np.zeros((*self.shape[:2], self.shape[2] // 2 + 1), complex)
            mesh[tuple(index[shell] for index in self.index)] = values[shell]
            product *= fourier.inverse(mesh, self.shape)
        return fourier.forward(product)[self.index] * product.size
