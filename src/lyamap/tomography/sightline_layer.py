"""What each sightline has of its own: fine structure, metals, and the error of its continuum."""

from collections.abc import Callable

import numpy as np
import scipy.fft

from lyamap.core.arrays import Array, FloatArray, Namespace
from lyamap.core.sightlines import Sightlines
from lyamap.numerics.threads import thread_count
from lyamap.tomography.pixels import LineOperator

FINEST_STEP = 0.25  # Mpc/h
PADDING = 12.0  # Mpc/h between a sightline and its periodic image
WANDER_LENGTH = 50.0  # Mpc/h, the Gaussian correlation length of a continuum's slow errors
NODES_PER_PIXEL = 8  # at most, however uneven the sightlines' lengths
TABLE = 96  # the wavenumbers at which the power is worked out


class SightlineLayer:
    """An independent Gaussian field on each sightline, with a 1D `power(k)` in Mpc/h.

    It lives on nodes about a pixel apart, and each pixel takes the nearest. A sightline's
    `continuum_sigma` adds an offset, and its `continuum_wander` adds a slow wave of that rms.
    """

    def __init__(
        self, sightlines: Sightlines, power: Callable[[FloatArray], FloatArray], xp: Namespace
    ) -> None:
        line, count = sightlines.line, sightlines.count
        start, end = sightlines.ends[:, 0], sightlines.ends[:, 1]
        length = np.linalg.norm(end - start, axis=1)
        stretch = length / np.maximum(abs(end - start)[:, 2], 1e-3 * length + 1e-30)
        along = abs(sightlines.position[:, 2] - start[line, 2]) * stretch[line]
        offset = by_line(sightlines, "continuum_sigma")
        wander = by_line(sightlines, "continuum_wander")
        span = float(along.max()) + (2 * WANDER_LENGTH if wander.any() else PADDING)
        most = NODES_PER_PIXEL * len(line) / count + 64
        step = max(sightlines.pixel_length, FINEST_STEP, span / most)
        self.shape = count, scipy.fft.next_fast_len(int(span / step) + 2, real=True)
        node = line * self.shape[1] + np.rint(along / step).astype(np.int64)
        self.xp, self._nodes = xp, LineOperator(node, xp)

        k = 2 * np.pi * np.fft.rfftfreq(self.shape[1], step)
        table = np.append(0, np.geomspace(1e-2, 2 * np.pi / step, TABLE))
        seen = power(table) * np.exp(-((table * sightlines.resolution_sigma) ** 2))
        aliased = np.interp(k, table, seen) + np.interp(2 * np.pi / step - k, table, seen)
        variance = np.tile((aliased / step).astype(np.float32), (count, 1))
        variance[:, 0] += self.shape[1] * offset**2
        if wander.any():
            slow = np.sqrt(2 * np.pi) * WANDER_LENGTH * np.exp(-0.5 * (k * WANDER_LENGTH) ** 2)
            variance += np.outer(wander**2, slow / step)
        self._variance = xp.asarray(variance)

    def covariance(self, values: Array) -> Array:
        """The covariance between pixels, times one value per pixel."""
        mesh = self._nodes.sums(values, self.shape[0] * self.shape[1])
        return self._filtered(self.xp.reshape(mesh, self.shape), self._variance)

    def simulate(self, rng: np.random.Generator) -> Array:
        """One random field, at the pixels."""
        noise = self.xp.asarray(rng.standard_normal(self.shape, np.float32))
        return self._filtered(noise, self.xp.sqrt(self._variance))

    def _filtered(self, mesh: Array, gain: Array) -> Array:
        fft = scipy.fft if self.xp is np else self.xp.fft
        with scipy.fft.set_workers(thread_count()):
            mesh = fft.irfft(fft.rfft(mesh) * gain, n=self.shape[1])
        return self._nodes.spread(self.xp.reshape(mesh, (-1,)))


def by_line(sightlines: Sightlines, name: str) -> FloatArray:
    """A column's value for each sightline that has pixels, or 0 if there is no such column."""
    if name not in sightlines.columns:
        return np.zeros(sightlines.count)
    return np.ravel(sightlines.columns[name])[sightlines.indices].astype(float)
