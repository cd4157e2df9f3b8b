"""Choose a method's settings by how well its maps predict whole sightlines that were left out."""

import functools
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from lyamap.core import progress
from lyamap.core.box import Box
from lyamap.core.errors import InputError
from lyamap.core.sightlines import Sightlines
from lyamap.tomography.method import Method
from lyamap.tomography.pixels import PixelOperator
from lyamap.tomography.solvers import Noise

FOLDS, FEWEST_SIGHTLINES = 5, 20
MOST_PIXELS = 150_000  # larger surveys are tuned on their middle
FACTORS = (2.0, 2**0.5)  # by which a setting is changed, first coarsely and then finely
MOST_STEPS = 3  # for each factor and direction
LEAST_GAIN = 1.0  # in chi-squared; a smaller one does not move a setting from its default
SIGNAL_VARIANCE = 0.03  # added to the noise in the score, so that the best sightlines do not rule


def tuned(
    method: Method, sightlines: Sightlines, fixed: Collection[str], rng: np.random.Generator
) -> Method:
    """The method with each tunable setting that is not `fixed` moved while the score falls."""
    part = _middle(sightlines)
    if part.count < FEWEST_SIGHTLINES:
        raise InputError(
            f"{sightlines.source} has {part.count} sightlines; tuning needs {FEWEST_SIGHTLINES}. "
            "Leave out `tune`."
        )
    fold = (rng.permutation(part.count) % FOLDS)[part.line]
    splits = [(part.select(fold != n), part.select(fold == n)) for n in range(FOLDS)]
    box = Box.covering(part.box_size, min(part.spacing / 2.5, min(part.box_size) / 2))

    @functools.cache
    def score(trial: Method) -> float:
        try:
            trial.settled(sightlines)
        except InputError:
            return np.inf
        with progress.silenced():
            return sum(prediction_error(trial, kept, left_out, box) for kept, left_out in splits)

    searches = [(factor, name) for factor in FACTORS for name in method.TUNED if name not in fixed]
    for done, (factor, name) in enumerate(searches):
        progress.report("Tuning", done / len(searches))
        for change in (factor, 1 / factor):
            for _ in range(MOST_STEPS):
                value = getattr(method.settled(sightlines), name)
                trial = replace(method, **{name: value * change})
                if score(trial) > score(method) - LEAST_GAIN:
                    break
                method = trial
    progress.report("Tuning", 1)
    return method


def prediction_error(method: Method, kept: Sightlines, left_out: Sightlines, box: Box) -> float:
    """The chi-squared of the sightlines `left_out` about a map of those `kept`."""
    flux_map = method.estimator(kept, box, np)(kept.delta)[0]
    predicted = PixelOperator(box.in_cells(left_out.position), box.shape, 2).gather(flux_map)
    noise = Noise(left_out, np.sqrt(left_out.sigma**2 + SIGNAL_VARIANCE))
    misfit = noise.whiten(left_out.delta - predicted)
    return float(np.sum(misfit**2, dtype=float))


def _middle(sightlines: Sightlines) -> Sightlines:
    """The survey, cut to a cube about its median position if it has too many pixels."""
    if len(sightlines.delta) <= MOST_PIXELS:
        return sightlines
    distance = abs(sightlines.position - np.median(sightlines.position, axis=0)).max(axis=1)
    part = sightlines.select(distance <= np.partition(distance, MOST_PIXELS)[MOST_PIXELS])
    position = part.position - part.position.min(axis=0)
    size = np.maximum(position.max(axis=0), sightlines.spacing)
    return replace(part, position=position, box_size=tuple(size), frame=None)
