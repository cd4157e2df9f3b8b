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
STEADYING = 2.0  # variances are averaged along the line of sight over this many smoothings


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
    """The standard deviation of each cell, and of the map smoothed by `sigma` Mpc/h, and how it falls with smoothing.

    The last has rows of a smoothing in Mpc/h and the typical error there over that at `sigma`. `optimal` says that
    the estimator is the model's posterior mean.
    """
    box, widths = model.box, sigma * FALLOFF_WIDTHS
    smooth, falloff = gaussian_smoothing(box, sigma), np.zeros(len(widths))
    missed, explained = np.zeros((2, 2, *box.shape), np.float32)
    for draw, (error, found) in enumerate(
        simulated_errors(model, estimate, draws, rng, "Estimating errors")
    ):
        for total, field in ((missed, error), (explained, found))[: 1 + optimal]:
            total[0] += field**2
            total[1] += smooth(field) ** 2
        if draw < FALLOFF_DRAWS:
            falloff += [
                np.mean(gaussian_smoothing(box, width)(error) ** 2) / min(draws, FALLOFF_DRAWS)
                for width in widths
            ]

    steady, deviations = gaussian_smoothing(box, (0, 0, STEADYING * sigma)), []
    for own, rest, width in zip(missed, explained, (0, sigma), strict=True):
        variance = steady(own) / draws
        if optimal:
            # What is missed and what is explained add up to the prior's variance, which is known far better.
            variance = _separable_fit(own + rest) / draws * steady(own) / steady(own + rest)
        deviations.append(np.sqrt(variance + model.unresolved_variance(width)))
    falloff += [model.unresolved_variance(width) for width in widths]
    return (
        deviations[0],
        deviations[1],
        np.column_stack([widths, np.sqrt(falloff / falloff[FALLOFF_WIDTHS == 1])]),
    )


def _separable_fit(values: FloatArray) -> FloatArray:
    """The product of one function of each axis that has the same means over planes."""
    x, y, z = (
        values.mean(others, float, keepdims=True).astype(np.float32)
        for others in ((1, 2), (0, 2), (0, 1))
    )
    return x * (y / y.mean()) * (z / z.mean())
