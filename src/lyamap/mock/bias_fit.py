"""Fit a bias step to the references, with a network or with Hydro-BAM's isotropic kernel."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.mock.bias import BiasStep, Convolved, Neighbourhood, Predicted, Source
from lyamap.mock.conditional import Conditional, bin_counts, bin_index, rank_edges
from lyamap.mock.network import FEATURES, fit_network
from lyamap.mock.recipes import Recipe
from lyamap.mock.redshift_space import fit_shift
from lyamap.mock.scatter import Binned, fit_correlation
from lyamap.mock.training_box import Scale, TrainingBox, power_of
from lyamap.mock.transfer import fit_final_transfer
from lyamap.numerics import fourier
from lyamap.numerics.filters import REACH, CompactFilter
from lyamap.stats.power import Wedges
from lyamap.stats.response import SHELLS, Response, monopole_error

NETWORK_CELLS = 600_000
EDGE_CELLS = 200_000
MOST_ITERATIONS = 40
PATIENCE, LEAST_GAIN = (
    3,
    0.02,
)  # stop after this many iterations that each cut the best error by less than this
LARGEST_GAIN = 4.0


def fit_bias_step(
    recipe: Recipe,
    truths: Sequence[TrainingBox],
    mocks: Sequence[TrainingBox],
    rng: np.random.Generator,
) -> tuple[BiasStep, list[FloatArray]]:
    """The fitted step, and what it paints on each of `mocks`, whose canvases hold the earlier steps' fields."""
    training = TrainingTarget(recipe.target, truths if recipe.from_true_inputs else mocks)
    shifts = {name: fit_shift(training.boxes, name, recipe.target) for name in recipe.shifted}
    sources = tuple(Source(name, shifts.get(name), sigma) for name, sigma in recipe.inputs)
    scales = tuple(
        Scale.of(source.name, training.boxes[0].canvas.fields[source.name]) for source in sources
    )

    properties: Convolved | Predicted
    if recipe.network:
        properties, errors = (
            _fit_prediction(training, Neighbourhood(sources, scales), rng),
            np.array([]),
        )
    else:
        properties, errors = _fit_kernel(
            training,
            Convolved(sources, Response.flat().filter(), recipe.invariants, scales[0]),
            rng,
        )
    conditional, indices = training.tabulate(training.values(properties), properties.shares)
    painted = (
        [bin_index(properties(mock.canvas), conditional.edges, mock.canvas.shape) for mock in mocks]
        if recipe.from_true_inputs
        else indices
    )
    correlation = None
    if recipe.correlated:
        correlation = fit_correlation(
            recipe.target, conditional, Binned(training.boxes, indices), Binned(mocks, painted)
        )

    drawn = Binned(mocks, painted).draws(recipe.target, conditional, correlation)
    final_transfer, error = fit_final_transfer(mocks, recipe.target, drawn, training.scale)
    filled = np.count_nonzero(np.bincount(training.fitted(indices)))
    step = BiasStep(
        recipe.target,
        properties,
        conditional,
        final_transfer,
        np.append(errors, error),
        training.cells / filled,
        correlation,
    )
    return step, [final_transfer(field) for field in drawn]


class TrainingTarget:
    """One target's true values in the boxes, sorted once so that its table can be measured again and again."""

    def __init__(self, target: str, boxes: Sequence[TrainingBox]) -> None:
        self.target, self.boxes = target, boxes
        truths = [box.truth.fields[target] for box in boxes]
        self.scale = Scale.of(target, truths[0])
        self.scaled = [self.scale(truth) for truth in truths]
        values = self.fitted(truths)
        self._order = np.argsort(values)
        self._values = values[self._order]
        distinct = {
            id(box.truth): truth[box.fitted].size for box, truth in zip(boxes, truths, strict=True)
        }
        self.cells = sum(distinct.values())

    def fitted(self, fields: Iterable[Any], stride: int = 1) -> Any:
        """The fitted cells of one field for each box, as one flat array."""
        parts = [field[box.fitted] for box, field in zip(self.boxes, fields, strict=True)]
        return np.concatenate([part.ravel()[::stride] for part in parts])

    def values(self, properties: Convolved | Predicted) -> list[list[FloatArray]]:
        """Each box's properties."""
        return [list(properties(box.canvas)) for box in self.boxes]

    def tabulate(
        self, values: Sequence[Sequence[FloatArray]], shares: Sequence[float]
    ) -> tuple[Conditional, list[IntArray]]:
        """The table for each box's property `values`, and each box's bins."""
        stride = len(self._values) // EDGE_CELLS | 1
        edges = [
            rank_edges(self.fitted(fields, stride), bins)
            for fields, bins in zip(
                zip(*values, strict=True), bin_counts(shares, self.cells), strict=True
            )
        ]
        indices = [bin_index(own, edges, own[0].shape) for own in values]
        return Conditional.measure(edges, self.fitted(indices)[self._order], self._values), indices


def _fit_prediction(
    training: TrainingTarget, inputs: Neighbourhood, rng: np.random.Generator
) -> Predicted:
    features, targets = [], []
    for box, truth in zip(training.boxes, training.scaled, strict=True):
        x, y = box.columns(NETWORK_CELLS // len(training.boxes))
        block = np.empty((FEATURES * len(inputs.sources), len(x), truth.shape[2]), np.float32)
        inputs.fill(inputs(box.canvas), x, y, block.reshape(len(block), -1))
        depth = box.trusted[2]
        features.append(block[..., depth].reshape(len(block), -1))
        targets.append(truth[x, y, depth].ravel())
    return Predicted(inputs, fit_network(np.hstack(features), np.concatenate(targets), rng))


def _fit_kernel(
    training: TrainingTarget, properties: Convolved, rng: np.random.Generator
) -> tuple[Convolved, FloatArray]:
    """Learn the kernel, starting from properties whose kernel is 1."""
    values = training.values(properties)
    modes = [fourier.forward(own[0]) for own in values]
    noise = [box.canvas.noise(f"fit {training.target}") for box in training.boxes]
    unconvolved, shells = slice(1, len(properties.sources)), SHELLS[: REACH + 1]

    def mock_power(kernel: CompactFilter) -> Wedges:
        convolved = [
            kernel.from_modes(own, normal.shape) for own, normal in zip(modes, noise, strict=True)
        ]
        trial = [
            [field, *own[unconvolved], *properties.shapes(field)]
            for field, own in zip(convolved, values, strict=True)
        ]
        conditional, indices = training.tabulate(trial, properties.shares)
        drawn = (
            conditional.draw(index, normal.copy())
            for index, normal in zip(indices, noise, strict=True)
        )
        return power_of(training.boxes, map(training.scale, drawn), shells, 1)

    kernel, errors = learn_kernel(
        mock_power, power_of(training.boxes, training.scaled, shells, 1), rng
    )
    return replace(properties, kernel=kernel), errors


def accepted(
    old: FloatArray, new: FloatArray, truth: Wedges, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """The paper's rule: keep a shell's update with probability min(1, exp(-(chi2_new - chi2_old) / 2))."""
    variance = 2 * truth.power**2 / truth.modes
    change = ((truth.power - new) ** 2 - (truth.power - old) ** 2) / variance
    return rng.random(len(change)) < np.exp(-np.maximum(change, 0) / 2)


def learn_kernel(
    mock_power: Callable[[CompactFilter], Wedges], truth: Wedges, rng: np.random.Generator
) -> tuple[CompactFilter, FloatArray]:
    """The kernel for which `mock_power(kernel)` comes nearest to the truth, and each iteration's monopole error."""

    def kernel(gains: FloatArray) -> CompactFilter:
        return CompactFilter.of(lambda k, mu: np.interp(k, truth.k, gains))

    gains, stride = np.ones(len(truth.k)), np.full(len(truth.k), 0.5)
    power, proposal, best, errors, stalled = truth.power, gains, gains, list[float](), 0
    while stalled < PATIENCE and len(errors) < MOST_ITERATIONS:
        found = mock_power(kernel(proposal))
        error, least = monopole_error(found, truth), min(errors, default=np.inf)
        best, stalled = (
            proposal if error < least else best,
            0 if error < (1 - LEAST_GAIN) * least else stalled + 1,
        )
        keep = accepted(power, found.power, truth, rng) if errors else True
        errors.append(error)
        gains, power = np.where(keep, proposal, gains), np.where(keep, found.power, power)
        stride = np.where(
            keep, stride, stride / 2
        )  # or a rejected shell would be offered the same update again
        proposal = gains * (truth.power / power) ** stride
        # Binning by rank ignores the kernel's overall scale, so that is fixed on the largest scale.
        gains, proposal = (
            gains / proposal[0],
            np.clip(proposal / proposal[0], 1 / LARGEST_GAIN, LARGEST_GAIN),
        )
    return kernel(best), np.array(errors)
