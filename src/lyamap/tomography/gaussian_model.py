"""A Gaussian model of the forest and of a survey of it, carried by a mesh of splines."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.fft

from lyamap.core.arrays import Array, FloatArray, Namespace
from lyamap.core.box import Box
from lyamap.core.sightlines import Sightlines
from lyamap.numerics.devices import to_host
from lyamap.numerics.separable import Band, Separable
from lyamap.numerics.threads import thread_count
from lyamap.tomography.pixels import LineOperator, pixel_operator, spline
from lyamap.tomography.prior import ForestSpectrum
from lyamap.tomography.solvers import Noise

ORDER = 4
NODES_PER_SPACING, FINEST_STEP = 3.0, 0.5  # Mpc/h
COARSENING = 3  # the coarse mesh's step over the fine one's
SPLIT = (
    0.55  # the wavenumber at which the meshes hand over, over the coarse one's Nyquist wavenumber
)
FINE_PADDING, COARSE_PADDING = (
    20,
    128.0,
)  # in nodes and in Mpc/h, between the box and its periodic image


class ForestModel:
    """Data = the flux contrast, smoothed by the spectrograph, + one offset for each sightline + white noise.

    The contrast is a sum of two independent layers. Large scales need wide padding to keep opposite faces apart, and
    get it on a coarse mesh; small scales need a fine mesh but little padding. Structure too fine even for that is not
    shared between sightlines, so it is counted as noise.
    """

    def __init__(
        self, sightlines: Sightlines, box: Box, spectrum: ForestSpectrum, xp: Namespace = np
    ) -> None:
        self.box, self.spectrum = box, spectrum
        self.step = _fine_step(sightlines)
        coarse = COARSENING * self.step

        def large_scales(k_perp: FloatArray, k_par: FloatArray) -> FloatArray:
            return np.exp(-((np.hypot(k_perp, k_par) * coarse / (SPLIT * np.pi)) ** 4))

        self.layers = [
            Layer(
                sightlines,
                box,
                lambda *k: spectrum(*k) * (1 - large_scales(*k)),
                self.step,
                FINE_PADDING,
                xp,
            ),
            Layer(
                sightlines,
                box,
                lambda *k: spectrum(*k) * large_scales(*k),
                coarse,
                max(COARSE_PADDING / coarse, 12),
                xp,
            ),
        ]
        self.line, self.lines = sightlines.line, LineOperator(sightlines.line, xp)
        continuum = sightlines.columns.get("continuum_sigma")
        self.continuum = (
            np.zeros(len(self.line))
            if continuum is None
            else np.ravel(continuum)[sightlines.sightline]
        )
        self._continuum_variance = xp.asarray(self.continuum.astype(np.float32) ** 2)
        # The circle with the area of the fine mesh's square of transverse modes.
        fine = spectrum.power_1d_beyond(2 * math.sqrt(np.pi) / self.step, 0.5 / sightlines.spacing)
        self.sigma = np.sqrt(sightlines.sigma**2 + np.float32(fine / sightlines.pixel_length))
        self.noise = Noise(sightlines, self.sigma, xp)

    @staticmethod
    def bytes_for(sightlines: Sightlines, size: tuple[float, ...], pixels: int) -> float:
        """The memory for a part of the survey with this `size` in Mpc/h and this many pixels."""
        step = _fine_step(sightlines)
        fine, coarse = (
            [side / step + FINE_PADDING for side in size],
            [(side + COARSE_PADDING) / step for side in size],
        )
        return 40.0 * (math.prod(fine) + math.prod(coarse) / COARSENING**3) + 400 * pixels

    def covariance(self, values: Array) -> Array:
        """The data's covariance without the white noise, times one value per pixel."""
        offsets = self._continuum_variance * self.lines.totals(values)
        return sum((layer.covariance(values) for layer in self.layers), offsets)

    def on_map(self, values: Array) -> Array:
        """The covariance between the map's cells and the data, times one value per pixel."""
        return self.layers[0].on_map(values) + self.layers[1].on_map(values)

    def simulate(self, rng: np.random.Generator) -> tuple[Array, FloatArray]:
        """A random flux contrast in the map's cells, and the deltas that this survey would measure in it."""
        (fine, fine_seen), (coarse, coarse_seen) = (layer.simulate(rng) for layer in self.layers)
        noise = self.sigma * rng.standard_normal(len(self.sigma), np.float32)
        noise += self.continuum * rng.standard_normal(self.line.max() + 1)[self.line]
        return fine + coarse, to_host(fine_seen + coarse_seen) + noise

    def unresolved_variance(self, sigma: float) -> float:
        """The variance that the meshes leave out of a cell, after Gaussian smoothing by `sigma` Mpc/h."""
        width = math.sqrt(sigma**2 + math.prod(self.box.cell_size) ** (2 / 3) / 12)
        return self.spectrum.variance_beyond((6 * np.pi**2) ** (1 / 3) / self.step, width)


class Layer:
    """A Gaussian field with the spectrum `power(k_perp, k_par)`, as cubic splines on nodes `step` Mpc/h apart."""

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
        self.xp, self.shape = xp, tuple(int(span) + ORDER for span in spans)
        self.padded = tuple(
            scipy.fft.next_fast_len(int(span + padding), real=True) for span in spans
        )
        self.pixels = pixel_operator(sightlines.position / step - first, self.shape, ORDER, xp)
        self.to_map = Separable(
            [_spline_band(box.centres(n) / step - first[n], self.shape[n]) for n in range(3)], xp
        )

        frequency = np.ix_(*(np.fft.rfftfreq(nodes) for nodes in self.padded))
        x, y, z = (2 * np.pi * f / step for f in frequency)
        # The spline's least-squares fit to a wave has this amplitude.
        fit = math.prod(
            np.sinc(f) ** ORDER / sum(np.sinc(f + n) ** (2 * ORDER) for n in range(-3, 4))
            for f in frequency
        )
        density = power(np.hypot(x, y), z)
        # The mean stands for all waves longer than the mesh. Without them distant places would be anticorrelated.
        density[0, 0, 0] = power(np.hypot(x[1, 0], y[0, 1]) / 4, z[0, 0, 1:2] / 4)[0]
        root = np.sqrt(density / step**3) * fit
        resolution = np.exp(-0.5 * (z * sightlines.resolution_sigma) ** 2)
        cell_window = math.prod(
            np.sinc(f * cell / step) for f, cell in zip(frequency, box.cell_size, strict=True)
        )
        unfold = np.ix_(
            *(np.minimum(np.arange(nodes), nodes - np.arange(nodes)) for nodes in self.padded[:2])
        )
        # The gains that turn white noise on the nodes into the field that the pixels see, and that the cells hold.
        self._seen, self._held = (
            xp.asarray((root * gain).astype(np.float32)[unfold])
            for gain in (resolution, cell_window)
        )
        self._seen_twice = self._seen**2

    def covariance(self, values: Array) -> Array:
        """The covariance between pixels, times one value per pixel."""
        return self.pixels.gather(
            self._from_modes(self._modes(self.pixels.scatter(values)) * self._seen_twice)
        )

    def on_map(self, values: Array) -> Array:
        """The covariance between the map's cells and the pixels, times one value per pixel."""
        return self.to_map(
            self._from_modes(self._modes(self.pixels.scatter(values)) * (self._seen * self._held))
        )

    def simulate(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """One random field, in the map's cells and at the pixels."""
        modes = self._modes(self.xp.asarray(rng.standard_normal(self.padded, np.float32)))
        return self.to_map(self._from_modes(modes * self._held)), self.pixels.gather(
            self._from_modes(modes * self._seen)
        )

    def _transform(self, name: str, values: Array, axis: int) -> Array:
        library, options = (
            (scipy.fft, {"workers": thread_count()})
            if self.xp is np
            else (self.xp.fft, dict[str, Any]())
        )
        return getattr(library, name)(values, n=self.padded[axis], axis=axis, **options)

    def _modes(self, mesh: Array) -> Array:
        """One axis at a time, so that the padding's zeros are transformed as little as can be."""
        return self._transform(
            "fft", self._transform("fft", self._transform("rfft", mesh, 2), 1), 0
        )

    def _from_modes(self, modes: Array) -> Array:
        nx, ny, nz = self.shape
        columns = self._transform("ifft", self._transform("ifft", modes, 0)[:nx, ...], 1)[:, :ny, :]
        return self._transform("irfft", columns, 2)[..., :nz]


def _fine_step(sightlines: Sightlines) -> float:
    return max(sightlines.spacing / NODES_PER_SPACING, FINEST_STEP)


def _spline_band(at: FloatArray, nodes: int) -> Band:
    first, weights = spline(at, nodes, ORDER)
    return Band(first[:, None] + np.arange(ORDER), weights)
