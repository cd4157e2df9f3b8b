"""A map's errors, from reconstructing surveys of fields drawn from the prior."""

from collections.abc import Iterator

import numpy as np

from lyamap.core import progress
from lyamap.core.arrays import FloatArray
from lyamap.numerics.separable import gaussian_smoothing
from lyamap.tomography.gaussian_model import ForestModel
from lyamap.tomography.method import Estimator

FALLOFF_WIDTHS = np.array([0.25, 0.5, 1, 1.5, 2.25, 3.5])  # times the smoothing
FALLOFF_DRAWS = 2
AVERAGING = 2.0  # variances are averaged along the line of sight over this many smoothings


def simulated_errors(
    model: ForestModel, estimate: Estimator, count: int, rng: np.random.Generator, task: str
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """For each of `count` simulated surveys, the truth minus its map, and that map."""
    for done in range(count):
        progress.report(task, done / count)
        with progress.silenced():
            truth, delta = model.simulate(rng)
            found = estimate(delta)[0]
        yield truth - found, found
    progress.report(task, 1)


def error_maps(
    model: ForestModel,
    estimate: Estimator,
    sigma: float,
    draws: int,
    optimal: bool,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The standard deviations of the map and of the map smoothed by `sigma` Mpc/h, and a falloff.

    The falloff has rows of a smoothing in Mpc/h, and the typical error there over that at `sigma`.
    `optimal` says that the estimator is the model's posterior mean.
    """
    box = model.box
    smooth = gaussian_smoothing(box, sigma)
    widths = sigma * FALLOFF_WIDTHS
    falloff = np.zeros(len(widths))
    # Each holds a sum of squares over the draws, before and after smoothing.
    missed, explained = np.zeros((2, 2, *box.shape), np.float32)

    def add_squares(total: FloatArray, field: FloatArray) -> None:
        total[0] += field**2
        total[1] += smooth(field) ** 2

    surveys = simulated_errors(model, estimate, draws, rng, "Estimating errors")
    for draw, (error, found) in enumerate(surveys):
        add_squares(missed, error)
        if optimal:
            add_squares(explained, found)
        if draw < FALLOFF_DRAWS:
            squares = [np.mean(gaussian_smoothing(box, width)(error) ** 2) for width in widths]
            falloff += [square / min(draws, FALLOFF_DRAWS) for square in squares]

    average = gaussian_smoothing(box, (0, 0, AVERAGING * sigma))
    deviations = []
    for errors, maps, width in zip(missed, explained, (0, sigma), strict=True):
        variance = average(errors) / draws
        if optimal:
            # What is missed and what is explained add up to the prior's variance. That is known
            # far better, so the draws need only give the share that is missed.
            variance = (
                _separable_fit(errors + maps) / draws * average(errors) / average(errors + maps)
            )
        deviations.append(np.sqrt(variance + model.unresolved_variance(width)))
    falloff += [model.unresolved_variance(width) for width in widths]
    relative = np.sqrt(falloff / falloff[FALLOFF_WIDTHS == 1])
    return deviations[0], deviations[1], np.column_stack([widths, relative])


def _separable_fit(values: FloatArray) -> FloatArray:
    """The product of one function of each axis that has the same means over planes."""
    x, y, z = (
        values.mean(others, float, keepdims=True).astype(np.float32)
        for others in ((1, 2), (0, 2), (0, 1))
    )
    return x * (y / y.mean()) * (z / z.mean())
