"""A Gaussian model of the forest and of a survey of it, carried by a mesh of splines."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.fft

from lyamap.core.arrays import Array, FloatArray, Namespace
from lyamap.core.box import Box
from lyamap.core.sightlines import Sightlines
from lyamap.numerics.devices import to_host
from lyamap.numerics.fourier import folded
from lyamap.numerics.random import white_noise
from lyamap.numerics.separable import Band, Separable
from lyamap.numerics.threads import thread_count
from lyamap.tomography.pixels import pixel_operator, spline
from lyamap.tomography.prior import ForestSpectrum, finest_ring, mesh_step
from lyamap.tomography.sightline_layer import SightlineLayer
from lyamap.tomography.solvers import Noise

ORDER = 4
SPLINE_REACH = 0.96  # of the Nyquist wavenumber; a cut there keeps as much variance as splines do
COARSENING = 3  # the coarse mesh's step over the fine one's
SPLIT = 0.55  # the wavenumber at which the meshes hand over, in coarse Nyquist wavenumbers
FINE_PADDING = 20  # nodes between the box and its periodic image
COARSE_PADDING = 128.0  # Mpc/h between the same


class ForestModel:
    """Data as the flux contrast seen by the spectrograph, an offset for each sightline, and noise.

    The contrast is a sum of two independent layers. Large scales need wide padding to keep opposite
    faces apart, and get it on a coarse mesh. Small scales need a fine mesh but little padding.
    Structure too fine even for that is not shared between sightlines, so each has its own.
    """

    def __init__(
        self, sightlines: Sightlines, box: Box, spectrum: ForestSpectrum, xp: Namespace = np
    ) -> None:
        self.box, self.spectrum = box, spectrum
        self.step = mesh_step(sightlines)
        coarse_step = COARSENING * self.step

        def coarse_share(k_perp: FloatArray, k_par: FloatArray) -> FloatArray:
            return np.exp(-((np.hypot(k_perp, k_par) * coarse_step / (SPLIT * np.pi)) ** 4))

        def fine_power(k_perp: FloatArray, k_par: FloatArray) -> FloatArray:
            return spectrum(k_perp, k_par) * (1 - coarse_share(k_perp, k_par))

        def coarse_power(k_perp: FloatArray, k_par: FloatArray) -> FloatArray:
            return spectrum(k_perp, k_par) * coarse_share(k_perp, k_par)

        coarse_padding = max(COARSE_PADDING / coarse_step, 12)
        self.layers = [
            Layer(sightlines, box, fine_power, self.step, FINE_PADDING, xp),
            Layer(sightlines, box, coarse_power, coarse_step, coarse_padding, xp),
        ]
        self.own = SightlineLayer(sightlines, partial(spectrum.unshared_power, self.step), xp)
        self.line_power = spectrum.along_sightlines(self.step, sightlines.resolution_sigma)
        self.sigma = sightlines.sigma
        self.noise = Noise(sightlines, self.sigma, xp)

    @staticmethod
    def bytes_for(sightlines: Sightlines, size: tuple[float, ...], pixels: int) -> float:
        """The memory for a part of the survey of this `size` in Mpc/h, with this many pixels."""
        step = mesh_step(sightlines)
        fine_nodes = math.prod(side / step + FINE_PADDING for side in size)
        coarse_nodes = math.prod((side + COARSE_PADDING) / step for side in size) / COARSENING**3
        return 40.0 * (fine_nodes + coarse_nodes) + 500 * pixels

    def covariance(self, values: Array) -> Array:
        """The data's covariance without the white noise, times one value per pixel."""
        own = self.own.covariance(values)
        return sum((layer.covariance(values) for layer in self.layers), own)

    def on_map(self, values: Array) -> Array:
        """The covariance between the map's cells and the data, times one value per pixel."""
        return self.layers[0].on_map(values) + self.layers[1].on_map(values)

    def simulate(self, rng: np.random.Generator) -> tuple[Array, FloatArray]:
        """A random flux contrast in the map's cells, and the deltas that the survey sees in it."""
        (fine, fine_seen), (coarse, coarse_seen) = (layer.simulate(rng) for layer in self.layers)
        noise = self.sigma * rng.standard_normal(len(self.sigma), np.float32)
        return fine + coarse, to_host(fine_seen + coarse_seen + self.own.simulate(rng)) + noise

    def width(self, sigma: float) -> float:
        """The sigma of the Gaussian that acts like a cell and then a smoothing by `sigma` Mpc/h."""
        return math.sqrt(sigma**2 + math.prod(self.box.cell_size) ** (2 / 3) / 12)

    def unresolved_variance(self, sigma: float) -> float:
        """The variance that the meshes leave out of a cell, after smoothing by `sigma` Mpc/h."""
        # The forest's finest structure lies across the line of sight, where the ring is the limit.
        highest = SPLINE_REACH * finest_ring(self.step)
        return self.spectrum.variance_beyond(highest, self.width(sigma))


class Layer:
    """A Gaussian field of spectrum `power(k_perp, k_par)`, as cubic splines `step` Mpc/h apart."""

    def __init__(
        self,
        sightlines: Sightlines,
        box: Box,
        power: Callable[..., FloatArray],
        step: float,
        padding: float,
        xp: Namespace,
    ) -> None:
        first = np.floor(np.divide(box.origin, step)) - 1  # tiles share the whole box's nodes
        spans = np.add(box.origin, box.size) / step - first - 1
        self.xp = xp
        self.shape = tuple(int(span) + ORDER for span in spans)
        self.padded = [scipy.fft.next_fast_len(int(span + padding), real=True) for span in spans]
        self.pixels = pixel_operator(sightlines.position / step - first, self.shape, ORDER, xp)
        bands = [_spline_band(box.centres(n) / step - first[n], self.shape[n]) for n in range(3)]
        self.to_map = Separable(bands, xp)

        frequency = np.ix_(*(np.fft.rfftfreq(nodes) for nodes in self.padded))
        kx, ky, kz = (2 * np.pi * f / step for f in frequency)
        # The spline's least-squares fit to a wave has this amplitude.
        fit = math.prod(
            np.sinc(f) ** ORDER / sum(np.sinc(f + n) ** (2 * ORDER) for n in range(-3, 4))
            for f in frequency
        )
        mode_power = power(np.hypot(kx, ky), kz)
        # The mean stands for all waves longer than the mesh. Without them, distant places would be
        # anticorrelated.
        mode_power[0, 0, 0] = power(np.hypot(kx[1, 0], ky[0, 1]) / 4, kz[0, 0, 1:2] / 4)[0]
        amplitude = np.sqrt(mode_power / step**3) * fit
        resolution = np.exp(-0.5 * (kz * sightlines.resolution_sigma) ** 2)
        cell_window = math.prod(
            np.sinc(f * cell / step) for f, cell in zip(frequency, box.cell_size, strict=True)
        )
        # Along x and y, each negative wavenumber takes the gain of the positive one.
        unfold = np.ix_(*map(folded, self.padded[:2]))
        # These gains turn white noise on the nodes into the field at the pixels and in the cells.
        self._pixel_gain = xp.asarray((amplitude * resolution).astype(np.float32)[unfold])
        self._cell_gain = xp.asarray((amplitude * cell_window).astype(np.float32)[unfold])
        self._pixel_power = self._pixel_gain**2

    def covariance(self, values: Array) -> Array:
        """The covariance between pixels, times one value per pixel."""
        modes = self._modes(self.pixels.scatter(values))
        modes *= self._pixel_power
        return self.pixels.gather(self._from_modes(modes))

    def on_map(self, values: Array) -> Array:
        """The covariance between the map's cells and the pixels, times one value per pixel."""
        modes = self._modes(self.pixels.scatter(values))
        modes *= self._pixel_gain * self._cell_gain
        mesh = self._from_modes(modes)
        del modes
        return self.to_map(mesh)

    def simulate(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """One random field, in the map's cells and at the pixels."""
        noise = white_noise(int(rng.integers(2**63)), [np.arange(nodes) for nodes in self.padded])
        modes = self._modes(self.xp.asarray(noise))
        in_cells = self.to_map(self._from_modes(modes * self._cell_gain))
        at_pixels = self.pixels.gather(self._from_modes(modes * self._pixel_gain))
        return in_cells, at_pixels

    def _transform(self, name: str, values: Array, axis: int) -> Array:
        """One FFT, which may overwrite the values."""
        length = self.padded[axis]
        if self.xp is np:
            transform = getattr(scipy.fft, name)
            return transform(values, length, axis, overwrite_x=True, workers=thread_count())
        return getattr(self.xp.fft, name)(values, n=length, axis=axis)

    def _modes(self, mesh: Array) -> Array:
        """The FFT, one axis at a time so that little of the padding's zeros is transformed."""
        modes = self._transform("rfft", mesh, 2)
        modes = self._transform("fft", modes, 1)
        return self._transform("fft", modes, 0)

    def _from_modes(self, modes: Array) -> Array:
        nx, ny, nz = self.shape
        modes = self._transform("ifft", modes, 0)[:nx, ...]
        modes = self._transform("ifft", modes, 1)[:, :ny, :]
        return self._transform("irfft", modes, 2)[..., :nz]


def _spline_band(at: FloatArray, nodes: int) -> Band:
    first, weights = spline(at, nodes, ORDER)
    return Band(first[:, None] + np.arange(ORDER), weights)
