"""One seed's matter anywhere in the Universe, a tile at a time.

The linear field is the sum of two. The long waves live on one coarse mesh that holds the whole
cone. The rest is white noise keyed on the global cell, through a filter that reaches no further
than a tile's halo, so neighbouring tiles join up.
"""

import functools
from dataclasses import dataclass

import numpy as np

from lyamap.cone.matter import CELL, Matter, density_gain, inverse_laplacian, lattice_laplacian
from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import Box
from lyamap.core.cosmology import Cosmology
from lyamap.forest import fits
from lyamap.numerics import fourier
from lyamap.numerics.random import AXIS_BITS, stream_key, white_noise
from lyamap.simulation.lagrangian import drawn_modes, squared_wavenumbers
from lyamap.simulation.linear_spectrum import Spectrum

CORE, MARGIN, HALO = 168, 24, 44  # cells: a tile's own, those kept about it, and those filtered
SIDE = CORE * CELL  # Mpc/h
LONG_WAVES = 0.03  # h/Mpc, where the coarse mesh hands over
LONG_CELL, LONG_CELLS = 40.0, 256  # Mpc/h, and along a side
SPLINE_ORDER = 6
FURTHEST_REDSHIFT = 4.5
BYTES = 0.9e9  # to make one tile


@functools.cache
def planck_spectrum() -> Spectrum:
    """Today's linear power that grows into the Planck cosmology's at the forest's redshifts."""
    k = np.geomspace(1e-4, 100, 600)
    power = fits.matter_power(k, fits.PIVOT) / fits.PLANCK.growth_factor(fits.PIVOT) ** 2
    return Spectrum(k, power, "Planck 2018")


def tile_of(position: FloatArray) -> IntArray:
    """The indices of the tiles that hold places in Mpc/h. The observer is amid tile (0, 0, 0)."""
    return np.floor((position - tile_corner(np.zeros(3, int))) / SIDE).astype(np.int64)


def tile_corner(index: IntArray) -> FloatArray:
    """The lowest corner of a tile's own volume, half a cell before its first node."""
    return (first_node(index) - 0.5) * CELL


def first_node(index: IntArray) -> IntArray:
    """The global indices of a tile's first own node."""
    return CORE * index - CORE // 2


@dataclass(frozen=True, eq=False)
class Universe:
    """A `cosmology`, today's linear `spectrum` in it, and a `seed`."""

    cosmology: Cosmology
    spectrum: Spectrum
    seed: int

    def __reduce__(self) -> tuple[type, tuple[Cosmology, Spectrum, int]]:
        """A worker makes the cached meshes again, which is quicker than sending them."""
        return Universe, (self.cosmology, self.spectrum, self.seed)

    def tile(self, index: IntArray) -> Matter:
        """The matter in a tile and its margin."""
        cells = [first - HALO + np.arange(CORE + 2 * HALO) for first in first_node(index)]
        key = stream_key(self.seed, "short waves")
        modes = fourier.forward(white_noise(key, [axis % 2**AXIS_BITS for axis in cells]))
        fourier.multiply(modes, self._short_gain, modes)
        kept = slice(HALO - MARGIN, MARGIN - HALO)
        short = fourier.inverse(modes, _FILTERED.shape)[kept, kept, kept]
        del modes
        places = [CELL * axis[kept] for axis in cells]
        potential = self._long_potential(places)
        potential += short
        del short
        origin = tuple(float(axis[0]) for axis in places)
        lattice = Box((CELL * len(potential),) * 3, potential.shape, periodic=False, origin=origin)
        return Matter.of_potential(lattice, potential)

    @functools.cached_property
    def smooth_sigma(self) -> float:
        """The rms of the smoothed density at the nodes, today."""
        laplacian = lattice_laplacian(_FILTERED)
        gain = density_gain(_FILTERED) * (1 - laplacian * CELL**2 / 7)
        k = np.sqrt(squared_wavenumbers(_FILTERED))
        k[0, 0, 0] = 1e-4
        count = fourier.multiplicity(_FILTERED.shape[0])
        total = np.einsum("ijk,i,j,k", self.spectrum(k) * gain**2, count, count, count)
        return float(np.sqrt(total / _FILTERED.volume))

    @functools.cached_property
    def _short_gain(self) -> FloatArray:
        """From white noise to the potential."""
        k = np.sqrt(squared_wavenumbers(_FILTERED))
        k[0, 0, 0] = 1
        amplitude = np.sqrt(self.spectrum(k) / CELL**3) * _short_share(k)
        gain = amplitude * density_gain(_FILTERED) * inverse_laplacian(_FILTERED)
        return gain.astype(np.float32)

    @functools.cached_property
    def _long_mesh(self) -> tuple[float, FloatArray]:
        """The cell size and the spline coefficients of the long waves' potential."""
        diameter = 2 * float(self.cosmology.distance(FURTHEST_REDSHIFT))
        cell = max(LONG_CELL, diameter / LONG_CELLS)
        lattice = Box((cell * LONG_CELLS,) * 3, (LONG_CELLS,) * 3)

        def power(k: FloatArray) -> FloatArray:
            return self.spectrum(k) * (1 - _short_share(k) ** 2) / k**4

        modes = drawn_modes(lattice, power, stream_key(self.seed, "long waves"), fixed=False)
        window = np.sinc(np.fft.rfftfreq(LONG_CELLS)).astype(np.float32) ** SPLINE_ORDER
        fourier.multiply(modes, 1 / (window[:, None, None] * window[:, None] * window), modes)
        return cell, fourier.inverse(modes, lattice.shape)

    def _long_potential(self, places: list[FloatArray]) -> FloatArray:
        """The long waves' potential on the mesh with these coordinates in Mpc/h."""
        from scipy.interpolate import BSpline

        cell, mesh = self._long_mesh
        spline = BSpline.basis_element(np.arange(SPLINE_ORDER + 1) - SPLINE_ORDER / 2, False)
        nodes, weights = [], []
        for at in (axis / cell for axis in places):
            near = np.arange(int(at[0]) - SPLINE_ORDER // 2, int(at[-1]) + SPLINE_ORDER // 2 + 1)
            nodes.append(near % LONG_CELLS)
            weights.append(np.nan_to_num(spline(at[:, None] - near)).astype(np.float32))
        x, y, z = weights
        return (y @ np.tensordot(x, mesh[np.ix_(*nodes)], 1)) @ z.T


_FILTERED = Box((CELL * (CORE + 2 * HALO),) * 3, (CORE + 2 * HALO,) * 3)


def _short_share(k: FloatArray) -> FloatArray:
    """The share of a wave's amplitude that the tiles make."""
    return -np.expm1(-((k / LONG_WAVES) ** 2))
