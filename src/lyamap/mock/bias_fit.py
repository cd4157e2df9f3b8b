"""Fit a bias step to the references."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.mock.bias import BiasStep
from lyamap.mock.conditional import Conditional, bin_counts, bin_index, rank_edges
from lyamap.mock.example import Example, power_of
from lyamap.mock.features import FEATURES
from lyamap.mock.finish import fit_finish
from lyamap.mock.kernel import learn_kernel
from lyamap.mock.network import fit_network
from lyamap.mock.properties import Convolved, Neighbourhood, Predicted, Source
from lyamap.mock.recipes import Recipe
from lyamap.mock.redshift_space import fit_shift
from lyamap.mock.scale import Scale
from lyamap.mock.scatter import Binned, fit_correlation
from lyamap.numerics import fourier
from lyamap.numerics.filters import REACH, CompactFilter
from lyamap.stats.power import Wedges
from lyamap.stats.response import SHELLS, Response

NETWORK_CELLS = 600_000
EDGE_CELLS = 200_000


def fit_bias_step(
    recipe: Recipe, truths: Sequence[Example], mocks: Sequence[Example], rng: np.random.Generator
) -> tuple[BiasStep, list[FloatArray]]:
    """The fitted step, and what it paints on each of `mocks`, whose canvases hold the earlier steps' fields."""
    lesson = Lesson(recipe.target, truths if recipe.from_true_inputs else mocks)
    shifts = {name: fit_shift(lesson.examples, name, recipe.target) for name in recipe.shifted}
    sources = tuple(Source(name, shifts.get(name), sigma) for name, sigma in recipe.inputs)
    scales = tuple(Scale.of(source.name, lesson.examples[0].canvas.fields[source.name]) for source in sources)

    properties: Convolved | Predicted
    if recipe.network:
        properties, errors = _fit_prediction(lesson, Neighbourhood(sources, scales), rng), np.array([])
    else:
        properties, errors = _fit_kernel(
            lesson, Convolved(sources, Response.flat().filter(), recipe.invariants, scales[0]), rng
        )
    conditional, indices = lesson.tabulate(lesson.values(properties), properties.shares)
    painted = (
        [bin_index(properties(mock.canvas), conditional.edges, mock.canvas.shape) for mock in mocks]
        if recipe.from_true_inputs
        else indices
    )
    correlation = None
    if recipe.correlated:
        correlation = fit_correlation(
            recipe.target, conditional, Binned(lesson.examples, indices), Binned(mocks, painted)
        )

    drawn = Binned(mocks, painted).draws(recipe.target, conditional, correlation)
    finish, error = fit_finish(mocks, recipe.target, drawn, lesson.scale)
    filled = np.count_nonzero(np.bincount(lesson.fitted(indices)))
    step = BiasStep(
        recipe.target, properties, conditional, correlation, finish, np.append(errors, error), lesson.cells / filled
    )
    return step, [finish(field) for field in drawn]


class Lesson:
    """One target's true values in the examples, sorted once so that its table can be measured again and again."""

    def __init__(self, target: str, examples: Sequence[Example]) -> None:
        self.target, self.examples = target, examples
        truths = [example.truth.fields[target] for example in examples]
        self.scale = Scale.of(target, truths[0])
        self.scaled = [self.scale(truth) for truth in truths]
        values = self.fitted(truths)
        self._order = np.argsort(values)
        self._values = values[self._order]
        distinct = {
            id(example.truth): truth[example.fitted].size for example, truth in zip(examples, truths, strict=True)
        }
        self.cells = sum(distinct.values())

    def fitted(self, fields: Iterable[Any], stride: int = 1) -> Any:
        """The fitted cells of one field for each example, as one flat array."""
        parts = [field[example.fitted] for example, field in zip(self.examples, fields, strict=True)]
        return np.concatenate([part.ravel()[::stride] for part in parts])

    def values(self, properties: Convolved | Predicted) -> list[list[FloatArray]]:
        """Each example's properties."""
        return [list(properties(example.canvas)) for example in self.examples]

    def tabulate(
        self, values: Sequence[Sequence[FloatArray]], shares: Sequence[float]
    ) -> tuple[Conditional, list[IntArray]]:
        """The table for each example's property `values`, and each example's bins."""
        stride = len(self._values) // EDGE_CELLS | 1
        edges = [
            rank_edges(self.fitted(fields, stride), bins)
            for fields, bins in zip(zip(*values, strict=True), bin_counts(shares, self.cells), strict=True)
        ]
        indices = [bin_index(own, edges, own[0].shape) for own in values]
        return Conditional.measure(edges, self.fitted(indices)[self._order], self._values), indices


def _fit_prediction(lesson: Lesson, inputs: Neighbourhood, rng: np.random.Generator) -> Predicted:
    features, targets = [], []
    for example, truth in zip(lesson.examples, lesson.scaled, strict=True):
        x, y = example.columns(NETWORK_CELLS // len(lesson.examples))
        block = np.empty((FEATURES * len(inputs.sources), len(x), truth.shape[2]), np.float32)
        inputs.fill(inputs(example.canvas), x, y, block.reshape(len(block), -1))
        depth = example.trusted[2]
        features.append(block[..., depth].reshape(len(block), -1))
        targets.append(truth[x, y, depth].ravel())
    return Predicted(inputs, fit_network(np.hstack(features), np.concatenate(targets), rng))


def _fit_kernel(lesson: Lesson, properties: Convolved, rng: np.random.Generator) -> tuple[Convolved, FloatArray]:
    """Learn the kernel, starting from properties whose kernel is 1."""
    values = lesson.values(properties)
    modes = [fourier.forward(own[0]) for own in values]
    noise = [example.canvas.noise(f"fit {lesson.target}") for example in lesson.examples]
    unconvolved, shells = slice(1, len(properties.sources)), SHELLS[: REACH + 1]

    def mock_power(kernel: CompactFilter) -> Wedges:
        convolved = [kernel.from_modes(own, normal.shape) for own, normal in zip(modes, noise, strict=True)]
        trial = [
            [field, *own[unconvolved], *properties.shapes(field)] for field, own in zip(convolved, values, strict=True)
        ]
        conditional, indices = lesson.tabulate(trial, properties.shares)
        drawn = (conditional.draw(index, normal.copy()) for index, normal in zip(indices, noise, strict=True))
        return power_of(lesson.examples, map(lesson.scale, drawn), shells, 1)

    kernel, errors = learn_kernel(mock_power, power_of(lesson.examples, lesson.scaled, shells, 1), rng)
    return replace(properties, kernel=kernel), errors
