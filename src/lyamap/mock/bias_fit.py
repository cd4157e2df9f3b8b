"""Fit a bias step to the references, with a network or with Hydro-BAM's isotropic kernel."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.mock.bias import BiasStep, Convolved, Neighbourhood, Predicted, Source
from lyamap.mock.conditional import Conditional, bin_counts, bin_index, rank_edges
from lyamap.mock.features import features_of, redundant_features
from lyamap.mock.network_fit import fit_network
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
PATIENCE = 3  # the kernel's fit stops after this many iterations in a row that gain too little
LEAST_GAIN = 0.02  # the share by which an iteration must cut the best error
LARGEST_GAIN = 4.0


def fit_bias_step(
    recipe: Recipe,
    truths: Sequence[TrainingBox],
    mocks: Sequence[TrainingBox],
    rng: np.random.Generator,
    like: BiasStep | None = None,
) -> tuple[BiasStep, list[FloatArray]]:
    """The fitted step, and the field that it paints on each of the `mocks`.

    The canvases of `truths` hold the references' own fields. Those of `mocks` hold the fields that
    the earlier steps painted. The step shares its network and its number of bins with one that it
    is `like`, from another redshift, so that the two can be blended.
    """
    training = TrainingTarget(recipe.target, truths if recipe.from_true_inputs else mocks, like)
    shifts = {name: fit_shift(training.boxes, name, recipe.target) for name in recipe.shifted}
    sources = tuple(Source(name, shifts.get(name), sigma) for name, sigma in recipe.inputs)
    fields = training.boxes[0].canvas.fields
    scales = tuple(Scale.of(source.name, fields[source.name]) for source in sources)

    properties: Convolved | Predicted
    if like and isinstance(like.properties, Predicted):
        properties = replace(
            like.properties, inputs=replace(like.properties.inputs, sources=sources)
        )
        errors = np.array([])
    elif recipe.units:
        properties = _fit_prediction(training, Neighbourhood(sources, scales), recipe.units, rng)
        errors = np.array([])
    else:
        unfiltered = Convolved(sources, Response.flat().filter(), recipe.invariants, scales[0])
        properties, errors = _fit_kernel(training, unfiltered, rng)

    conditional, indices = training.tabulate(training.values(properties), properties.shares)
    mock_indices = indices
    if recipe.from_true_inputs:
        mock_indices = [
            conditional.bins.index(properties(mock.canvas), mock.canvas.shape) for mock in mocks
        ]
    binned_mocks = Binned(mocks, mock_indices)
    correlation = None
    if recipe.correlated:
        binned_training = Binned(training.boxes, indices)
        correlation = fit_correlation(recipe.target, conditional, binned_training, binned_mocks)

    drawn = binned_mocks.draws(recipe.target, conditional, correlation)
    final_transfer, error = fit_final_transfer(mocks, recipe.target, drawn, training.scale)
    errors = np.append(errors, error)
    cells_per_bin = training.cells / np.count_nonzero(np.bincount(training.fitted(indices)))
    step = BiasStep(
        recipe.target, properties, conditional, final_transfer, errors, cells_per_bin, correlation
    )
    return step, [final_transfer(field) for field in drawn]


class TrainingTarget:
    """One target's true values in the training boxes, sorted once for many tables."""

    def __init__(
        self, target: str, boxes: Sequence[TrainingBox], like: BiasStep | None = None
    ) -> None:
        self.target, self.boxes = target, boxes
        self._bins = [len(inner) + 1 for inner in like.conditional.edges] if like else []
        truths = [box.truth.fields[target] for box in boxes]
        self.scale = Scale.of(target, truths[0])
        self.scaled = [self.scale(truth) for truth in truths]
        values = self.fitted(truths)
        self._order = np.argsort(values)
        self._values = values[self._order]
        # Several mocks may share one truth, whose cells count only once.
        distinct = {id(box.truth): box.truth.fields[target][box.fitted].size for box in boxes}
        self.cells = sum(distinct.values())

    def fitted(self, fields: Iterable[Any], stride: int = 1) -> Any:
        """The fitted cells of one field for each training box, as one flat array."""
        parts = [field[box.fitted] for box, field in zip(self.boxes, fields, strict=True)]
        return np.concatenate([part.ravel()[::stride] for part in parts])

    def values(self, properties: Convolved | Predicted) -> list[list[FloatArray]]:
        """The properties of the cells in each training box."""
        return [list(properties(box.canvas)) for box in self.boxes]

    def tabulate(
        self, values: Sequence[Sequence[FloatArray]], shares: Sequence[float]
    ) -> tuple[Conditional, list[IntArray]]:
        """P(target | properties) for each training box's `values`, and the bin of every cell."""
        stride = len(self._values) // EDGE_CELLS | 1
        edges = []
        counts = self._bins or bin_counts(shares, self.cells)
        for fields, bins in zip(zip(*values, strict=True), counts, strict=True):
            inner = rank_edges(self.fitted(fields, stride), bins)
            edges.append(inner if self._bins else np.unique(inner))
        indices = [bin_index(fields, edges, fields[0].shape) for fields in values]
        return Conditional.measure(edges, self.fitted(indices)[self._order], self._values), indices


def _fit_prediction(
    training: TrainingTarget, inputs: Neighbourhood, units: int, rng: np.random.Generator
) -> Predicted:
    """Train a network on random columns of the training boxes."""
    features, targets = [], []
    for box, truth in zip(training.boxes, training.scaled, strict=True):
        x, y = box.columns(NETWORK_CELLS // len(training.boxes))
        _, ny, nz = truth.shape
        block = features_of(inputs(box.canvas), x * ny + y).reshape(-1, len(x), nz)
        depth = box.trusted[2]
        features.append(block[..., depth].reshape(len(block), -1))
        targets.append(truth[x, y, depth].ravel())
    ignored = redundant_features([source.sigma for source in inputs.sources])
    network = fit_network(np.hstack(features), np.concatenate(targets), units, rng, ignored)
    return Predicted(inputs, network)


def _fit_kernel(
    training: TrainingTarget, properties: Convolved, rng: np.random.Generator
) -> tuple[Convolved, FloatArray]:
    """Learn the kernel, starting from properties whose kernel is 1."""
    values = training.values(properties)
    modes = [fourier.forward(fields[0]) for fields in values]
    noise = [box.canvas.noise(f"fit {training.target}") for box in training.boxes]
    unconvolved = slice(1, len(properties.sources))
    shells = SHELLS[: REACH + 1]

    def mock_power(kernel: CompactFilter) -> Wedges:
        trial = []
        for source_modes, fields in zip(modes, values, strict=True):
            convolved = kernel.from_modes(source_modes, fields[0].shape)
            trial.append([convolved, *fields[unconvolved], *properties.invariants_of(convolved)])
        conditional, indices = training.tabulate(trial, properties.shares)
        drawn = (
            conditional.draw(index, normal.copy())
            for index, normal in zip(indices, noise, strict=True)
        )
        return power_of(training.boxes, map(training.scale, drawn), shells, 1)

    true_power = power_of(training.boxes, training.scaled, shells, 1)
    kernel, errors = learn_kernel(mock_power, true_power, rng)
    return replace(properties, kernel=kernel), errors


def accepted(
    old: FloatArray, new: FloatArray, truth: Wedges, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """The shells whose update from the `old` power to the `new` one is kept.

    By the paper's rule, each is kept with probability min(1, exp(-(chi2_new - chi2_old) / 2)).
    """
    variance = 2 * truth.power**2 / truth.modes
    change = ((truth.power - new) ** 2 - (truth.power - old) ** 2) / variance
    return rng.random(len(change)) < np.exp(-np.maximum(change, 0) / 2)


def learn_kernel(
    mock_power: Callable[[CompactFilter], Wedges], truth: Wedges, rng: np.random.Generator
) -> tuple[CompactFilter, FloatArray]:
    """The kernel whose `mock_power` is nearest the truth, and each iteration's monopole error."""

    def kernel(gains: FloatArray) -> CompactFilter:
        return CompactFilter.of(lambda k, mu: np.interp(k, truth.k, gains))

    gains = proposal = best = np.ones(len(truth.k))
    exponent = np.full(len(truth.k), 0.5)
    power = truth.power
    errors: list[float] = []
    stalled = 0
    while stalled < PATIENCE and len(errors) < MOST_ITERATIONS:
        found = mock_power(kernel(proposal))
        error = monopole_error(found, truth)
        least = min(errors, default=np.inf)
        stalled = 0 if error < (1 - LEAST_GAIN) * least else stalled + 1
        if error < least:
            best = proposal
        keep = accepted(power, found.power, truth, rng) if errors else True
        errors.append(error)
        gains = np.where(keep, proposal, gains)
        power = np.where(keep, found.power, power)
        # A rejected shell takes a shorter step, or it would be offered the same update again.
        exponent = np.where(keep, exponent, exponent / 2)
        proposal = gains * (truth.power / power) ** exponent
        # Binning by rank ignores the kernel's overall scale, so that is fixed on the largest scale.
        gains = gains / proposal[0]
        proposal = np.clip(proposal / proposal[0], 1 / LARGEST_GAIN, LARGEST_GAIN)
    return kernel(best), np.array(errors)
