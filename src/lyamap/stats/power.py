"""Power spectra: multipoles, wedges in mu, and the 1D spectrum along the line of sight."""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import Box, dimensions
from lyamap.core.errors import InputError, choose, require_positive
from lyamap.core.grid import Grid, main_field, on_common_volume
from lyamap.numerics import fourier
from lyamap.numerics.threads import compiled, in_threads
from lyamap.stats.binned import Binned
from lyamap.stats.window import Window

WINDOWS = {"none": 0, "ngp": 1, "cic": 2, "tsc": 3}
ROUNDING = 2e-7  # a mode this little below an edge is on it, and belongs to the bin above
PARTS = 8  # sums are split the same way for any number of threads


@dataclass(frozen=True, eq=False, repr=False)
class Multipoles(Binned):
    """Legendre multipoles in (Mpc/h)^3, in bins of mean wavenumber `k` in h/Mpc.

    `modes` counts both k and -k.
    """

    k: FloatArray
    modes: IntArray
    monopole: FloatArray
    quadrupole: FloatArray
    hexadecapole: FloatArray


@dataclass(frozen=True, eq=False, repr=False)
class Wedges(Binned):
    """P(k, mu) in (Mpc/h)^3, and each bin's mean `k` in h/Mpc and `mu`, as (k bins, mu bins)."""

    k: FloatArray
    mu: FloatArray
    modes: IntArray
    power: FloatArray


@dataclass(frozen=True, eq=False, repr=False)
class Power1D(Binned):
    """The mean power of the skewers in Mpc/h, against the wavenumber `k` along them in h/Mpc."""

    k: FloatArray
    modes: IntArray
    power: FloatArray


@dataclass(frozen=True, eq=False)
class PowerSpectrum:
    """The power in (Mpc/h)^3 of each mode with kx, ky, kz >= 0, ready to be binned.

    Bins include their lower edge, and k = 0 is left out. A bin with no modes holds NaN. An open or
    partly constrained grid is seen through a `window`, and its `windowed` fields are kept for the
    correlation function.
    """

    box: Box
    power: FloatArray = field(repr=False)
    window: Window | None = field(default=None, repr=False)
    windowed: tuple[FloatArray, ...] = field(default=(), repr=False)
    assignment: int = 0  # the order of the mass assignment that was divided out
    shot_noise: float = 0.0

    @classmethod
    def of(
        cls,
        box: Box,
        values: FloatArray,
        other: FloatArray | None = None,
        unit: float = 1.0,
        window: Window | None = None,
    ) -> PowerSpectrum:
        """The auto or cross power of arrays, over `unit`, in the volume that a `window` picks."""
        fields: tuple[FloatArray, ...] = (values,) if other is None else (values, other)
        if window:
            fields = tuple(window(one) / np.float32(math.sqrt(unit)) for one in fields)
            unit = window.moment(2)
        modes = [fourier.forward(one) for one in fields]
        power = fourier.folded_product(modes[0], modes[-1], box.volume / box.cells**2 / unit)
        power[0, 0, 0] = 0
        return cls(box, power, window, fields if window else ())

    def correct(self, power: FloatArray, shape: tuple[int, ...], shot_noise: float) -> None:
        """Take shot noise, and then the mass assignment, out of power on a mesh of these cells."""
        angles = np.ix_(*(np.pi * np.arange(cells // 2 + 1) / cells for cells in shape))
        if shot_noise:
            aliases = (_aliased_noise(np.sin(angle) ** 2, self.assignment) for angle in angles)
            power -= shot_noise * math.prod(aliases)
        if self.assignment:
            for angle in angles:
                power /= np.sinc(angle / np.pi) ** (2 * self.assignment)

    def multipoles(self, edges: ArrayLike | None = None) -> Multipoles:
        """The monopole, quadrupole and hexadecapole about the line of sight.

        Parameters
        ----------
        edges
            The edges of the bins of k, in h/Mpc. A bin includes its lower edge. By default the bins
            are one fundamental wide, and run to the Nyquist wavenumber.

        Returns
        -------
        Multipoles
            Each bin's mean `k` in h/Mpc, its number of `modes` (both k and -k count), and its
            `monopole`, `quadrupole` and `hexadecapole` in (Mpc/h)^3. An empty bin holds NaN.

        Examples
        --------
        >>> import lyamap
        >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
        >>> lyamap.power_spectrum(grid).multipoles([0.2, 0.5, 1.0]).k.round(2)
        array([0.36, 0.78])
        """
        modes, (k, _, power, power_mu2, power_mu4) = self._means(edges, 1)
        quadrupole = 5 * (3 * power_mu2 - power) / 2
        hexadecapole = 9 * (35 * power_mu4 - 30 * power_mu2 + 3 * power) / 8
        return Multipoles(k[:, 0], modes[:, 0], power[:, 0], quadrupole[:, 0], hexadecapole[:, 0])

    def wedges(self, edges: ArrayLike | None = None, mu_bins: int = 4) -> Wedges:
        """P(k, mu), where mu is the cosine of the angle between k and the line of sight.

        Parameters
        ----------
        edges
            The edges of the bins of k in h/Mpc, as in `multipoles`.
        mu_bins
            The number of equal bins of |mu| from 0 to 1, by default 4.

        Returns
        -------
        Wedges
            Arrays of (k bins, mu bins): each bin's mean `k` in h/Mpc and mean `mu`, its number of
            `modes`, and its `power` in (Mpc/h)^3. An empty bin holds NaN.

        Examples
        --------
        >>> import lyamap
        >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
        >>> lyamap.power_spectrum(grid).wedges(mu_bins=3)
        <Wedges of shape (16, 3): k, mu, modes, power>
        """
        require_positive("mu_bins", mu_bins)
        modes, (k, mu, power, _, _) = self._means(edges, mu_bins)
        return Wedges(k, mu, modes, power)

    def power_1d(self, edges: ArrayLike | None = None) -> Power1D:
        """The 1D power along the line of sight, averaged over all the skewers of the box.

        Parameters
        ----------
        edges
            The edges of bins of the wavenumber along the line of sight, in h/Mpc. By default each
            of the mesh's wavenumbers above 0 is given by itself.

        Returns
        -------
        Power1D
            The wavenumber `k` in h/Mpc, the number of `modes`, and the `power` in Mpc/h. An empty
            bin holds NaN.

        Examples
        --------
        >>> import lyamap
        >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
        >>> lyamap.power_spectrum(grid).power_1d()
        <Power1D of shape (16,): k, modes, power>
        """
        x, y, z = (fourier.multiplicity(cells) for cells in self.box.shape)
        area = self.box.size[0] * self.box.size[1]
        power = np.einsum("ijk,i,j->k", self.power, x, y)[1:] / area
        k = self.box.wavenumbers(2)[1:]
        modes = z[1:] * self.box.shape[0] * self.box.shape[1]
        if edges is not None:
            limits = _checked(edges) * (1 - ROUNDING)
            sums = [np.histogram(k, limits, weights=modes * value)[0] for value in (k, power)]
            modes = np.histogram(k, limits, weights=modes)[0]
            k, power = _ratio(np.array(sums), modes)
        return Power1D(k, modes.astype(np.int64), power)

    def _means(self, edges: ArrayLike | None, mu_bins: int) -> tuple[IntArray, FloatArray]:
        """Each bin's count of modes, and its means of k, mu, P, P mu^2 and P mu^4."""
        limits = (default_edges(self.box) if edges is None else _checked(edges)) * (1 - ROUNDING)
        x, y, z = (
            np.stack([self.box.wavenumbers(axis), fourier.multiplicity(cells)])
            for axis, cells in enumerate(self.box.shape)
        )

        def bin_planes(span: tuple[int, int]) -> FloatArray:
            return _bin(*span, self.power, x, y, z, limits, mu_bins)

        bounds = np.linspace(0, len(self.power), PARTS + 1).astype(int)
        parts = in_threads(bin_planes, pairwise(bounds))
        modes, *sums = np.moveaxis(np.sum(parts, axis=0), -1, 0)
        return modes.astype(np.int64), _ratio(np.array(sums), modes)


def power_spectrum(
    grid: Grid,
    field: str | None = None,
    *,
    other: Grid | None = None,
    other_field: str | None = None,
    window: str = "none",
    shot_noise: float = 0.0,
) -> PowerSpectrum:
    """The power spectrum of a field's contrast, or its cross power with a second field.

    Only constrained cells count, and only a periodic box wraps.

    Parameters
    ----------
    grid
        The grid that holds the field.
    field
        The name of the field. By default it is the flux, or else the grid's main field.
    other
        For a cross power, the grid that holds the second field on the same mesh. By default it is
        `grid` itself.
    other_field
        For a cross power, the name of the second field, by default the same as `field`. With
        neither this nor `other`, the result is the auto power.
    window
        The mass-assignment window to divide out of both fields: "none" (the default), "ngp", "cic"
        or "tsc".
    shot_noise
        The shot noise in (Mpc/h)^3, by default 0. It is subtracted with the aliasing of the
        `window`, before that is divided out.

    Returns
    -------
    PowerSpectrum
        The power of every mode. Bin it with its methods `multipoles`, `wedges` and `power_1d`, or
        give it to `correlation_function`.

    Examples
    --------
    >>> import lyamap
    >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> lyamap.power_spectrum(grid, "dm_density", window="cic").multipoles()
    <Multipoles of shape (16,): k, modes, monopole, quadrupole, hexadecapole>
    """
    order = WINDOWS[choose("window", window, WINDOWS)]
    require_positive("shot_noise", shot_noise, or_zero=True)
    field = field or main_field(grid.fields)
    if other is None and other_field is None:
        unit = grid.normalisation(field) ** 2
        second = None
    else:
        other = other or grid
        other_field = other_field or field
        require_same_mesh(grid, other)
        grid, other = on_common_volume(grid, other)
        unit = grid.normalisation(field) * other.normalisation(other_field)
        second = other[other_field]
    spectrum = PowerSpectrum.of(grid.box, grid[field], second, unit, Window.of(grid))
    spectrum = replace(spectrum, assignment=order, shot_noise=shot_noise)
    spectrum.correct(spectrum.power, grid.box.shape, shot_noise)
    return spectrum


def require_same_mesh(grid: Grid, other: Grid) -> None:
    """Refuse two grids whose cells cannot be compared one by one."""
    same_size = np.allclose(grid.box.size, other.box.size, rtol=1e-4)
    if grid.box.shape != other.box.shape or not same_size:
        raise InputError(
            f"{_mesh_of(grid)}, but {_mesh_of(other)}.\nUse grids with the same box and cells."
        )


def _mesh_of(grid: Grid) -> str:
    box = grid.box
    return f"{grid.source} has {dimensions(box.shape)} cells over {dimensions(box.size)} Mpc/h"


def default_edges(box: Box) -> FloatArray:
    """Edges halfway between multiples of the lowest wavenumber, up to the Nyquist wavenumber."""
    fundamental = 2 * np.pi / max(box.size)
    bins = max(1, math.floor(box.nyquist / fundamental + 1e-9))
    return (np.arange(bins + 1) + 0.5) * fundamental


def _aliased_noise(sine2: FloatArray, order: int) -> FloatArray:
    """The squared window summed over its aliases along one axis (Jing 2005, equation 20)."""
    coefficients = {2: [-2 / 3, 1], 3: [2 / 15, -1, 1]}.get(order, [1])
    return np.polyval(coefficients, sine2)


def _checked(edges: ArrayLike) -> FloatArray:
    limits = np.array(edges, float)
    if limits.ndim != 1 or len(limits) < 2 or not (limits[0] >= 0 and np.all(np.diff(limits) > 0)):
        raise InputError(
            f"The bin edges are {limits.tolist()}. Give two or more rising wavenumbers, from 0 up."
        )
    return limits


def _ratio(sums: FloatArray, modes: FloatArray) -> FloatArray:
    return np.divide(sums, modes, out=np.full(sums.shape, np.nan), where=modes > 0)


@compiled
def _bin(
    start: int,
    stop: int,
    power: FloatArray,
    x: FloatArray,
    y: FloatArray,
    z: FloatArray,
    edges: FloatArray,
    mu_bins: int,
) -> FloatArray:
    """Each bin's sums of 1, k, mu, P, P mu^2 and P mu^4, over the planes from `start` to `stop`.

    `x`, `y` and `z` each hold two rows: an axis's wavenumbers, and their multiplicities.
    """
    sums = np.zeros((len(edges) - 1, mu_bins, 6))
    k, mu = np.empty(z.shape[1]), np.empty(z.shape[1])
    for i in range(start, stop):
        for j in range(y.shape[1]):
            across = x[0, i] ** 2 + y[0, j] ** 2
            for n in range(len(k)):
                k[n] = math.sqrt(across + z[0, n] ** 2)
                mu[n] = z[0, n] / k[n]
            shell = np.searchsorted(edges, k[0], side="right") - 1
            for n in range(int(across == 0), len(k)):
                if k[n] >= edges[-1]:
                    break
                while k[n] >= edges[shell + 1]:
                    shell += 1
                if shell >= 0:
                    count = x[1, i] * y[1, j] * z[1, n]
                    weighted = count * power[i, j, n]
                    mu2 = mu[n] * mu[n]
                    cell = sums[shell, min(int(mu[n] * mu_bins + ROUNDING), mu_bins - 1)]
                    cell[0] += count
                    cell[1] += count * k[n]
                    cell[2] += count * mu[n]
                    cell[3] += weighted
                    cell[4] += weighted * mu2
                    cell[5] += weighted * mu2 * mu2
    return sums
