"""The noise that the pixels themselves show, in high-order differences along each sightline.

Noise is white, and a spectrograph leaves the forest almost no power from one pixel to the next. So
the fourth difference of five neighbours measures their noise, plus a small `leak` of the forest.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.forests import Forests
from lyamap.forest.fits import pixel_variance

ORDER = 4
FEWEST_PIXELS = 200
MOST_PIXELS = 50_000  # of a larger file, whole forests that hold about this many are measured
OUTLIER = 12.0  # times its expected value, at which a squared difference is capped
INDEPENDENT = 0.36  # the information in overlapping differences, over that in separate ones
KNOT_SPACING = 0.05  # in redshift
KNOT_FREEDOM = 0.2  # the share by which the weights' term may depart from the forest's variance law
LEAST_NOISE = 0.1  # of that term, where subtracting it leaves nothing and the scatter is unknown


@dataclass(frozen=True, eq=False)
class Scatter:
    """The scatter at each place where five pixels in a row have data.

    `square` is their squared fourth difference, `stated` their stated variance, and `typical` the
    mean square in their forest, the `line`. `leak` is the forest's own part of a square. All are in
    units of the forest's variance.
    """

    line: IntArray
    redshift: FloatArray
    square: FloatArray
    stated: FloatArray
    typical: FloatArray
    leak: float

    @classmethod
    def of(cls, forests: Forests) -> Scatter | None:
        """The scatter of forests whose pixels all have data, if there are enough of them."""
        stride = len(forests.line) // MOST_PIXELS + 1
        some = np.flatnonzero(forests.line % stride == 0)
        some = some[np.lexsort((forests.redshift[some], forests.line[some]))]
        line, redshift = forests.line[some], forests.redshift[some]
        whole = np.flatnonzero(line[ORDER:] == line[:-ORDER])
        if len(whole) < FEWEST_PIXELS:
            return None
        delta = forests.delta[some] / np.sqrt(pixel_variance(redshift))
        variance = forests.sigma[some].astype(float) ** 2 / pixel_variance(redshift)
        squares = {order: _difference(delta, order)[whole] ** 2 for order in (0, 1, 2, ORDER)}
        stated = np.convolve(variance, _stencil(ORDER) ** 2, "valid")[whole]
        line = line[whole]
        typical = _forest_means(line, squares[ORDER], stated)
        leak = _leak(squares, typical)
        return cls(line, redshift[whole + ORDER // 2], squares[ORDER], stated, typical, leak)

    @property
    def ratio(self) -> float:
        """The pixels' scatter over that which their stated noise implies."""
        ratios = self.square / (self.stated + self.leak)
        cap = OUTLIER * np.median(ratios) / 0.455  # the median of a squared normal
        return math.sqrt(np.minimum(ratios, cap).mean())


def noise_from_weights(forests: Forests) -> Forests:
    """Forests whose `sigma`^2 was 1 / WEIGHT, with the forest's own variance taken out of it.

    A pipeline may multiply that term by any factor, and does not record it, so it is fitted.
    """
    total = forests.sigma.astype(float) ** 2
    variance = pixel_variance(forests.redshift)
    scatter = Scatter.of(forests)
    fit = None if scatter is None else _fit_factor(scatter)
    if scatter is None or fit is None:
        noise = np.maximum(total - variance, LEAST_NOISE * total)
        rule = "sigma^2 = 1 / WEIGHT - the forest's variance"
        return replace(forests, sigma=np.sqrt(noise, dtype=np.float32), noise_rule=rule)
    factor, knots, values = fit
    term = np.interp(forests.redshift, knots, values) * variance
    # Where the two nearly cancel, the forest's own scatter says more than their difference.
    shown = np.full(forests.count, np.inf)
    shown[scatter.line] = 0.7 * np.maximum(scatter.typical - scatter.leak, 0.02)
    least = np.minimum(shown[forests.line] * variance, LEAST_NOISE * total)
    return replace(
        forests,
        sigma=np.sqrt(np.maximum(total - term, least), dtype=np.float32),
        noise_rule="sigma^2 = 1 / WEIGHT - a fitted multiple of the forest's variance",
        variance_factor=factor,
    )


def _fit_factor(scatter: Scatter) -> tuple[float, FloatArray, FloatArray] | None:
    """The factor overall, and at knots of redshift. There is none if the data agree with 1."""
    excess = scatter.stated + scatter.leak
    knot = np.rint(scatter.redshift / KNOT_SPACING).astype(int)
    knots = np.arange(knot.min(), knot.max() + 1) * KNOT_SPACING
    knot -= knot.min()
    expected = scatter.typical
    for _ in range(4):
        cap = OUTLIER * np.maximum(expected, scatter.typical)
        measured = excess - np.minimum(scatter.square, cap)
        weight = INDEPENDENT / (2 * expected**2)
        factor = float(np.average(measured, weights=weight))
        prior = (KNOT_FREEDOM * max(factor, 1)) ** -2
        sums = np.bincount(knot, weight * measured) + prior * factor
        values = (sums / (np.bincount(knot, weight) + prior)).clip(0)
        fitted = excess - np.interp(scatter.redshift, knots, values)
        expected = np.maximum(fitted, scatter.typical / 2)
    error = math.sqrt(1 / weight.sum() + (0.03 + scatter.leak / 10) ** 2)
    return (max(factor, 0), knots, values) if abs(factor - 1) > 3 * error else None


def _stencil(order: int) -> FloatArray:
    """The weights of a difference that keeps the variance of white noise."""
    weights = np.array([(-1) ** n * math.comb(order, n) for n in range(order + 1)], float)
    return weights / np.linalg.norm(weights)


def _difference(values: FloatArray, order: int) -> FloatArray:
    """Differences of this order, each near the middle of five neighbours."""
    start = (ORDER - order) // 2
    return np.convolve(values, _stencil(order), "valid")[start : start + len(values) - ORDER]


def _forest_means(line: IntArray, square: FloatArray, stated: FloatArray) -> FloatArray:
    """At each place, its forest's mean square, which noisy pixels and outliers do not rule."""
    weight = stated**-2.0
    total = np.bincount(line, weight)[line]
    mean = np.bincount(line, weight * square)[line] / total
    capped = np.minimum(square, OUTLIER * mean)
    return np.maximum(np.bincount(line, weight * capped)[line] / total, 1e-4)


def _leak(squares: dict[int, FloatArray], typical: FloatArray) -> float:
    """The forest's part of a fourth difference, from how the lower orders approach it."""
    weight = (typical + 0.3) ** -2
    cap = OUTLIER * (typical + 2)
    total, first, second, fourth = (
        np.average(np.minimum(values, cap), weights=weight) for values in squares.values()
    )
    correlated = total - fourth
    if correlated < 0.4:  # pixels so wide that most of the forest's variance looks white
        leak = 1 - correlated
    else:
        fall = np.clip((second - fourth) / max(first - second, 1e-9), 0, 0.9)
        leak = min((second - fourth) * fall / (1 - fall), 0.6 * correlated)
    cleanest = float(np.quantile(typical, 0.1))
    return max(0.0, min(float(leak), 1.0, 0.9 * cleanest))
