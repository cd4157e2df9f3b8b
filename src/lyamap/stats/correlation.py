"""The correlation function along and across the line of sight."""

from dataclasses import dataclass

import numpy as np
from scipy.fft import next_fast_len

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import Box
from lyamap.core.errors import require_positive
from lyamap.numerics import fourier
from lyamap.stats.power import PowerSpectrum

FEWEST_PAIRS = 1e-4  # of those at zero lag; fewer are rounding errors


@dataclass(frozen=True, eq=False)
class CorrelationFunction:
    """`xi` as an array of (`r_par`, `r_perp`), in Mpc/h. `lags` counts the transverse offsets in each bin."""

    r_par: FloatArray
    r_perp: FloatArray
    lags: IntArray
    xi: FloatArray


def correlation_function(
    spectrum: PowerSpectrum, max_separation: float = 20.0
) -> CorrelationFunction:
    """The mean product of pairs of constrained cells, out to `max_separation` Mpc/h or half the box.

    Bins are one cell wide, and hold NaN if they have no pairs.
    """
    require_positive("max_separation", max_separation)
    box = spectrum.box
    reach = [
        min(cells // 2, int(max_separation / cell + 1e-9))
        for cells, cell in zip(box.shape, box.cell_size, strict=True)
    ]
    lags = [np.arange(steps + 1) * cell for steps, cell in zip(reach, box.cell_size, strict=True)]
    if spectrum.window is None:
        mesh = box
        products, pairs = _transform(spectrum.power, box, lags), np.ones([len(lag) for lag in lags])
    else:
        # Zeros between the faces keep any pair from wrapping round.
        padding = [0 if box.periodic else steps + 1 for steps in reach]
        shape = tuple(
            next_fast_len(n + more, real=True) if more else n
            for n, more in zip(box.shape, padding, strict=True)
        )
        mesh = Box(tuple(np.multiply(shape, box.cell_size)), shape)
        widths = [(0, wide - cells) for wide, cells in zip(shape, box.shape, strict=True)]
        padded = [np.pad(one, widths) for one in spectrum.windowed]
        power = PowerSpectrum.of(mesh, padded[0], padded[1] if len(padded) > 1 else None).power
        spectrum.correct(
            power, shape, spectrum.shot_noise * spectrum.window.moment(2) * box.cells / mesh.cells
        )
        weights = np.pad(spectrum.window.weights, widths)
        products = _transform(power, mesh, lags)
        pairs = (
            _transform(PowerSpectrum.of(mesh, weights).power, mesh, lags)
            + weights.mean(dtype=float) ** 2
        )
        pairs[pairs < FEWEST_PAIRS * pairs.max()] = 0
    count = np.outer(
        *(fourier.multiplicity(mesh.shape[axis])[: len(lags[axis])] for axis in (0, 1))
    ).ravel()
    radius, width = np.hypot.outer(lags[0], lags[1]).ravel(), max(box.cell_size[:2])
    ring = np.rint(radius / width).astype(int)
    rings = slice(int(min(lags[0][-1], lags[1][-1]) / width + 1e-9) + 1)
    total = np.bincount(ring, count)[rings]

    def ring_sums(values: FloatArray) -> FloatArray:
        return np.array(
            [np.bincount(ring, count * row)[rings] for row in values.reshape(len(ring), -1).T]
        )

    weight = ring_sums(pairs)
    xi = np.divide(ring_sums(products), weight, out=np.full(weight.shape, np.nan), where=weight > 0)
    r_par, r_perp, counts = np.broadcast_arrays(
        lags[2][:, None], ring_sums(radius)[0] / total, total.astype(np.int64)
    )
    return CorrelationFunction(r_par, r_perp, counts, xi)


def _transform(power: FloatArray, box: Box, lags: list[FloatArray]) -> FloatArray:
    """The mean product of two cells at each of these lags along x, y and z."""
    for axis, cells in enumerate(box.shape):
        waves = np.cos(np.outer(box.wavenumbers(axis), lags[axis]))
        power = np.tensordot(power, waves * fourier.multiplicity(cells)[:, None], (0, 0))
    return power / box.volume
