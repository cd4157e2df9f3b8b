"""The correlation function along and across the line of sight."""

from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.errors import require_positive
from lyamap.numerics import fourier
from lyamap.stats.power import PowerSpectrum


@dataclass(frozen=True, eq=False)
class CorrelationFunction:
    """`xi` as an array of (`r_par`, `r_perp`), in Mpc/h. `lags` counts the transverse offsets in each bin."""

    r_par: FloatArray
    r_perp: FloatArray
    lags: IntArray
    xi: FloatArray


def correlation_function(spectrum: PowerSpectrum, max_separation: float = 20.0) -> CorrelationFunction:
    """The transform of a spectrum, in bins one cell wide, out to `max_separation` Mpc/h or half the box."""
    require_positive("max_separation", max_separation)
    box, xi, lags = spectrum.box, spectrum.power, []
    for axis, (cells, cell) in enumerate(zip(box.shape, box.cell_size, strict=True)):
        lags.append(np.arange(min(cells // 2, int(max_separation / cell)) + 1) * cell)
        xi = np.tensordot(
            xi, np.cos(np.outer(box.wavenumbers(axis), lags[-1])) * fourier.multiplicity(cells)[:, None], (0, 0)
        )
    count = np.outer(*(fourier.multiplicity(box.shape[axis])[: len(lags[axis])] for axis in (0, 1))).ravel()
    radius, width = np.hypot.outer(lags[0], lags[1]).ravel(), max(box.cell_size[:2])
    ring = np.rint(radius / width).astype(int)
    rings = slice(int(min(lags[0][-1], lags[1][-1]) / width + 1e-9) + 1)
    total = np.bincount(ring, count)[rings]
    means = [np.bincount(ring, count * values)[rings] / total for values in (radius, *xi.reshape(len(ring), -1).T)]
    r_par, r_perp, counts = np.broadcast_arrays(lags[2][:, None], means[0], total.astype(np.int64))
    return CorrelationFunction(r_par, r_perp, counts, np.array(means[1:]) / box.volume)
