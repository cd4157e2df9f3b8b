"""The correlation function along and across the line of sight."""

from dataclasses import dataclass

import numpy as np
from scipy.fft import next_fast_len

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import Box
from lyamap.core.errors import require_positive
from lyamap.numerics import fourier
from lyamap.stats.binned import Binned
from lyamap.stats.power import PowerSpectrum
from lyamap.stats.window import Window

FEWEST_PAIRS = 1e-4  # of those at zero lag; fewer are rounding errors


@dataclass(frozen=True, eq=False, repr=False)
class CorrelationFunction(Binned):
    """`xi` against the separations `r_par` (rows) and `r_perp` (columns), in Mpc/h.

    `lags` counts the transverse offsets in each bin.
    """

    r_par: FloatArray
    r_perp: FloatArray
    lags: IntArray
    xi: FloatArray


def correlation_function(
    spectrum: PowerSpectrum, max_separation: float = 20.0
) -> CorrelationFunction:
    """The correlation function along and across the line of sight.

    It is the mean product of pairs of constrained cells, in bins that are one cell wide.

    Parameters
    ----------
    spectrum
        The auto or cross power of the fields, from `power_spectrum`.
    max_separation
        The largest separation along or across the line of sight in Mpc/h, by default 20.
        Separations also stop at half the box.

    Returns
    -------
    CorrelationFunction
        Arrays with a row for each separation along the line of sight, and a column for each one
        across it: `r_par` and `r_perp` in Mpc/h, the number of transverse `lags` in each bin, and
        `xi`. A bin with no pairs holds NaN.

    Examples
    --------
    >>> import lyamap
    >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> lyamap.correlation_function(lyamap.power_spectrum(grid), max_separation=5)
    <CorrelationFunction of shape (7, 7): r_par, r_perp, lags, xi>
    """
    require_positive("max_separation", max_separation)
    box = spectrum.box
    lags = []
    for cells, cell in zip(box.shape, box.cell_size, strict=True):
        steps = min(cells // 2, int(max_separation / cell + 1e-9))
        lags.append(np.arange(steps + 1) * cell)
    if spectrum.window is None:
        mesh = box
        products = _transform(spectrum.power, box, lags)
        pairs = np.ones_like(products)
    else:
        mesh = _padded_box(box, lags)
        products, pairs = _windowed_pairs(spectrum, spectrum.window, mesh, lags)

    # Average the transverse lags in rings. Each lag also stands for its mirror images.
    along_x, along_y = (fourier.multiplicity(mesh.shape[i])[: len(lags[i])] for i in (0, 1))
    count = np.outer(along_x, along_y).ravel()
    radius = np.hypot.outer(lags[0], lags[1]).ravel()
    width = max(box.cell_size[:2])
    ring = np.rint(radius / width).astype(int)
    rings = slice(int(min(lags[0][-1], lags[1][-1]) / width + 1e-9) + 1)
    total = np.bincount(ring, count)[rings]

    def ring_sums(values: FloatArray) -> FloatArray:
        planes = values.reshape(len(ring), -1).T
        return np.array([np.bincount(ring, count * plane)[rings] for plane in planes])

    weight = ring_sums(pairs)
    xi = np.divide(ring_sums(products), weight, out=np.full(weight.shape, np.nan), where=weight > 0)
    mean_radius = ring_sums(radius)[0] / total
    columns = np.broadcast_arrays(lags[2][:, None], mean_radius, total.astype(np.int64))
    return CorrelationFunction(columns[0], columns[1], columns[2], xi)


def _padded_box(box: Box, lags: list[FloatArray]) -> Box:
    """The mesh to transform on. An open box gains cells, so that no pair can wrap round."""
    shape = box.shape
    if not box.periodic:
        shape = tuple(next_fast_len(shape[axis] + len(lags[axis]), real=True) for axis in range(3))
    return Box(tuple(np.multiply(shape, box.cell_size)), shape)


def _windowed_pairs(
    spectrum: PowerSpectrum, window: Window, mesh: Box, lags: list[FloatArray]
) -> tuple[FloatArray, FloatArray]:
    """At each lag, the mean product of the windowed fields and that of the window itself."""
    box = spectrum.box
    padding = [(0, wide - cells) for wide, cells in zip(mesh.shape, box.shape, strict=True)]
    fields = [np.pad(one, padding) for one in spectrum.windowed]
    power = PowerSpectrum.of(mesh, fields[0], fields[1] if len(fields) > 1 else None).power
    shot_noise = spectrum.shot_noise * window.moment(2) * box.cells / mesh.cells
    spectrum.correct(power, mesh.shape, shot_noise)
    weights = np.pad(window.weights, padding)
    products = _transform(power, mesh, lags)
    pairs = _transform(PowerSpectrum.of(mesh, weights).power, mesh, lags)
    pairs += weights.mean(dtype=float) ** 2  # a power spectrum leaves out the mean
    pairs[pairs < FEWEST_PAIRS * pairs.max()] = 0
    return products, pairs


def _transform(power: FloatArray, box: Box, lags: list[FloatArray]) -> FloatArray:
    """The mean product of two cells at each of these lags along x, y and z."""
    for axis, cells in enumerate(box.shape):
        waves = np.cos(np.outer(box.wavenumbers(axis), lags[axis]))
        power = np.tensordot(power, waves * fourier.multiplicity(cells)[:, None], (0, 0))
    return power / box.volume
