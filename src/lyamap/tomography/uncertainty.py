"""A map's errors: a closed form, calibrated by mapping surveys of fields drawn from the prior."""

import math
from collections.abc import Iterator

import numpy as np

from lyamap.core import progress
from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.sightlines import Sightlines
from lyamap.numerics.separable import gaussian_smoothing, resampling
from lyamap.tomography.error_calibration import calibrated
from lyamap.tomography.gaussian_model import ForestModel
from lyamap.tomography.local_errors import local_variance
from lyamap.tomography.method import Estimator

FALLOFF_WIDTHS = np.array([0.25, 0.5, 1, 1.5, 2.25, 3.5])  # times the smoothing
FALLOFF_DRAWS = 2
FEWEST_DRAWS, SUBOPTIMAL_DRAWS, MOST_DRAWS = 6, 32, 48  # by default
CUBES_DRAWN = 700_000  # by default the draws hold this many cubes with the smoothing as their side


def default_draws(box: Box, sigma: float, optimal: bool) -> int:
    """A large volume needs few draws, since all its parts calibrate the same few numbers.

    A method that is not `optimal` departs from the closed form in ways that only draws can show.
    """
    pairs = math.ceil(CUBES_DRAWN * sigma**3 / box.volume / 2)
    return min(max(2 * pairs, FEWEST_DRAWS if optimal else SUBOPTIMAL_DRAWS), MOST_DRAWS)


def simulated_errors(
    model: ForestModel, estimate: Estimator, count: int, rng: np.random.Generator, task: str
) -> Iterator[FloatArray]:
    """For each of `count` simulated surveys, the truth minus its map."""
    for done in range(count):
        progress.report(task, done / count)
        with progress.silenced():
            truth, delta = model.simulate(rng)
            found = estimate(delta)[0]
        yield truth - found
    progress.report(task, 1)


def error_maps(
    sightlines: Sightlines,
    model: ForestModel,
    estimate: Estimator,
    sigma: float,
    draws: int,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The standard deviations of the map and of the map smoothed by `sigma` Mpc/h, and a falloff.

    The falloff has rows of a smoothing in Mpc/h, and the typical error there over that at `sigma`.
    """
    box = model.box
    meshes = box.coarsened(model.step), box.coarsened(max(sigma, model.step) / 2)
    average = resampling(box, meshes[0])
    smooth = gaussian_smoothing(box, sigma, onto=meshes[1])
    widths = sigma * FALLOFF_WIDTHS
    smoothings = [gaussian_smoothing(box, one, onto=box.coarsened(one)) for one in widths]
    falloff = np.zeros(len(widths))
    counts = [len(half) for half in np.array_split(range(draws), min(draws, 2))]
    squares = [[np.zeros(mesh.shape, np.float32) for _ in counts] for mesh in meshes]
    for draw, error in enumerate(
        simulated_errors(model, estimate, draws, rng, "Estimating errors")
    ):
        half = draw % 2
        squares[0][half] += average(error**2) / counts[half]
        squares[1][half] += smooth(error) ** 2 / counts[half]
        if draw < FALLOFF_DRAWS:
            falloff += [np.mean(one(error) ** 2) / min(draws, FALLOFF_DRAWS) for one in smoothings]

    deviations = []
    for mesh, halves, smoothing in zip(meshes, squares, (0, sigma), strict=True):
        # A Gaussian that is wider than the box only takes the box's mean.
        width = min(model.width(smoothing), box.volume ** (1 / 3) / 3.5)
        missed, prior = local_variance(sightlines, mesh, model.spectrum, width)
        variance = calibrated(missed, prior, halves, draws, mesh, width, sightlines.spacing)
        deviation = np.sqrt(variance + np.float32(model.unresolved_variance(smoothing)))
        deviations.append(resampling(mesh, box)(deviation))
    falloff += [model.unresolved_variance(width) for width in widths]
    relative = np.sqrt(falloff / falloff[FALLOFF_WIDTHS == 1])
    return deviations[0], deviations[1], np.column_stack([widths, relative])
