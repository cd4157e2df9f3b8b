"""The bispectrum, from products of fields that are filtered to shells in k.

The products are taken on the coarsest mesh that holds them without aliasing.
"""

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
from lyamap.stats.binned import Binned
from lyamap.stats.power import ROUNDING
from lyamap.stats.window import Window


@dataclass(frozen=True, eq=False, repr=False)
class Bispectrum(Binned):
    """The `bispectrum` B in (Mpc/h)^6, for triangles with the sides `k1`, `k2`, `k3` in h/Mpc.

    `reduced` is B / (P1 P2 + P2 P3 + P3 P1). `angle` is between the vectors k1 and k2, in degrees.
    `triangles` counts the closed triples of modes; where there are none, the results are NaN.
    """

    k1: FloatArray
    k2: FloatArray
    k3: FloatArray
    angle: FloatArray
    triangles: IntArray
    bispectrum: FloatArray
    reduced: FloatArray


def triangles_by_angle(k1: float, k2: float, angles: int | ArrayLike = 20) -> FloatArray:
    """The sides of triangles that share two sides and differ in the angle between them.

    Parameters
    ----------
    k1
        The first side, in h/Mpc.
    k2
        The second side, in h/Mpc.
    angles
        The angles between the vectors k1 and k2 in degrees, or a number of angles to space evenly
        from 0 to 180. By default there are 20.

    Returns
    -------
    ndarray
        One row of (k1, k2, k3) for each angle, in h/Mpc, as `bispectrum` takes them.

    Examples
    --------
    >>> import lyamap
    >>> lyamap.triangles_by_angle(0.3, 0.4, [0, 90, 180])
    array([[0.3, 0.4, 0.7],
           [0.3, 0.4, 0.5],
           [0.3, 0.4, 0.1]])
    """
    theta = np.radians(np.linspace(0, 180, angles) if isinstance(angles, int) else np.ravel(angles))
    k3 = np.hypot(k2 * np.sin(theta), k1 + k2 * np.cos(theta))
    return np.column_stack(np.broadcast_arrays(k1, k2, k3))


def bispectrum(
    grid: Grid, sides: ArrayLike, field: str | None = None, *, half_width: float | None = None
) -> Bispectrum:
    """The bispectrum of a field's contrast.

    Parameters
    ----------
    grid
        The grid that holds the field.
    sides
        One row of (k1, k2, k3) for each triangle, in h/Mpc up to the Nyquist wavenumber.
        `triangles_by_angle` makes such rows.
    field
        The name of the field. By default it is the flux, or else the grid's main field.
    half_width
        Each side stands for a shell of modes that reaches this far either way, in h/Mpc. By default
        it is the fundamental wavenumber of the box's shortest side.

    Returns
    -------
    Bispectrum
        For each triangle: `k1`, `k2` and `k3`, the `angle` between k1 and k2 in degrees, the number
        of closed `triangles` of modes, the `bispectrum` B in (Mpc/h)^6, and the `reduced`
        bispectrum B / (P1 P2 + P2 P3 + P3 P1). The last two are NaN where no modes close.

    Examples
    --------
    >>> import lyamap
    >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> lyamap.bispectrum(grid, lyamap.triangles_by_angle(0.5, 1.0, 5))
    <Bispectrum of shape (5,): k1, k2, k3, angle, triangles, bispectrum, reduced>
    """
    field = field or main_field(grid.fields)
    box = grid.box
    half_width = 2 * np.pi / min(box.size) if half_width is None else half_width
    require_positive("half_width", half_width)
    k = np.atleast_2d(np.asarray(sides, float))
    if k.ndim != 2 or k.shape[1] != 3 or k.size == 0 or not np.all((k >= 0) & (k <= box.nyquist)):
        raise InputError(
            f"The triangles have the shape {k.shape} and sides up to {k.max(initial=0):.3g} "
            "h/Mpc.\nGive rows of three sides, from 0 to the Nyquist wavenumber of "
            f"{grid.source}, {box.nyquist:.3g} h/Mpc."
        )
    window = Window.of(grid)
    modes = fourier.forward(window(grid[field]) if window else grid[field])
    shells = _Shells(box, modes, k.max(axis=0) + half_width, half_width)
    del modes  # the shells have copied the few that are needed
    shells.modes /= grid.normalisation(field) * box.cells
    sums = np.empty((len(k), 5))
    for pair in np.unique(k[:, :2], axis=0):
        rows = np.flatnonzero(np.all(k[:, :2] == pair, axis=1))
        sums[rows] = shells.closed_triples(pair[0], pair[1], k[rows, 2])
    if window:
        sums[:, 1] /= window.moment(3)
        sums[:, 2:] /= window.moment(2)
    k1, k2, k3 = k.T
    count, total, p1, p2, p3 = sums.T
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = np.where(count > 0.5, total / count, np.nan)
        cosine = (k3**2 - k1**2 - k2**2) / (2 * k1 * k2)
        angle = np.degrees(np.arccos(np.clip(cosine, -1, 1)))
        reduced = mean / (p1 * p2 + p2 * p3 + p3 * p1)
    triangles = np.rint(count).astype(np.int64)
    return Bispectrum(k1, k2, k3, angle, triangles, mean * box.volume**2, reduced)


class _Shells:
    """The modes up to the longest side, on a mesh where no three close by wrapping round."""

    def __init__(
        self, box: Box, modes: ComplexArray, longest: FloatArray, half_width: float
    ) -> None:
        self.half_width = half_width
        fundamental = 2 * np.pi / np.array(box.size)
        # The highest index that each of the three sides reaches along each axis.
        reach = np.floor(longest[:, None] / fundamental).astype(int)
        reach = np.minimum(reach, (np.array(box.shape) - 1) // 2)
        kept = reach.max(axis=0)
        fewest_cells = np.maximum(reach.sum(axis=0), 2 * kept) + 1
        self.shape = tuple(next_fast_len(int(cells), real=True) for cells in fewest_cells)
        size = 60 * np.prod(self.shape, dtype=float)
        require_memory("The bispectrum", size, "Use triangles with shorter sides.")

        x = np.arange(-kept[0], kept[0] + 1)
        y = np.arange(-kept[1], kept[1] + 1)
        z = np.arange(kept[2] + 1)
        kx, ky, kz = np.ix_(x * fundamental[0], y * fundamental[1], z * fundamental[2])
        k = np.sqrt(kx**2 + ky**2 + kz**2)
        # Once the modes are sorted by wavenumber, a shell is a slice. The first, k = 0, is dropped.
        i, j, n = np.unravel_index(np.argsort(k, axis=None)[1:], k.shape)
        self.k = k[i, j, n]
        self.index = (x[i], y[j], z[n])
        self.modes = modes[self.index].astype(complex)
        self.multiplicity = np.where(n > 0, 2.0, 1.0)

    def closed_triples(self, k1: float, k2: float, k3: FloatArray) -> FloatArray:
        """Sums over the triples of modes that close, with a row for each third side.

        A row holds the number of triples, the sum of their products, and each side's mean |mode|^2.
        """
        pair_counts = self._convolution(np.ones_like(self.modes), k1, k2)
        pair_products = self._convolution(self.modes, k1, k2)
        count = self.multiplicity * pair_counts.real
        total = self.multiplicity * (pair_products * self.modes.conj()).real
        p1, p2 = self._power(k1), self._power(k2)
        rows = []
        for k in k3:
            shell = self._shell(k)
            rows.append((count[shell].sum(), total[shell].sum(), p1, p2, self._power(k)))
        return np.array(rows)

    def _shell(self, k: float) -> slice:
        edges = np.array([k - self.half_width, k + self.half_width]) * (1 - ROUNDING)
        return slice(*np.searchsorted(self.k, edges))

    def _power(self, k: float) -> float:
        shell = self._shell(k)
        weights = self.multiplicity[shell]
        if len(weights) == 0:
            return np.nan
        return float(np.sum(weights * abs(self.modes[shell]) ** 2) / weights.sum())

    def _convolution(self, values: ComplexArray, k1: float, k2: float) -> ComplexArray:
        """For each mode k, the sum of values[a] values[b] over a + b = k, in the two shells."""
        product = np.ones(self.shape)
        for shell in map(self._shell, (k1, k2)):
            mesh = np.zeros((*self.shape[:2], self.shape[2] // 2 + 1), complex)
            mesh[tuple(index[shell] for index in self.index)] = values[shell]
            product *= fourier.inverse(mesh, self.shape)
        return fourier.forward(product)[self.index] * product.size
