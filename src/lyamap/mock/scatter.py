"""Fit the correlation between neighbouring cells' draws.

The PDF fixes a field's variance, so white noise would take power from the large scales for good, and would leave
mocks more like each other there than they are like the truth.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.mock.conditional import Conditional
from lyamap.mock.training_box import Scale, TrainingBox, power_of
from lyamap.numerics.filters import CompactFilter
from lyamap.stats.power import Wedges
from lyamap.stats.response import Response

OWN_ROUNDS, TOTAL_ROUNDS = 2, 3
STIFFNESS = 3.0
FLOOR_RANK = (
    0.9  # scatter is matched on a scale that favours the dense gas, which does the absorbing
)


@dataclass(frozen=True, eq=False)
class Binned:
    """Training boxes, with the bin of each of their cells."""

    boxes: Sequence[TrainingBox]
    indices: Sequence[IntArray]

    def draws(
        self, target: str, conditional: Conditional, correlation: CompactFilter | None
    ) -> list[FloatArray]:
        """One draw of the target on each box."""
        pairs = zip(self.boxes, self.indices, strict=True)
        return [
            conditional.draw(index, box.canvas.noise(target, correlation)) for box, index in pairs
        ]

    def truths(self, target: str) -> list[FloatArray]:
        """Each box's true field."""
        return [box.truth.fields[target] for box in self.boxes]


def fit_correlation(
    target: str, conditional: Conditional, own: Binned, mocks: Binned
) -> CompactFilter:
    """The noise filter for which two mocks differ from each other as much as each does from the truth.

    It first matches this step's `own` scatter about the conditional mean. The `mocks`, at least two for each truth,
    then add what the earlier steps' noise fails to hand on.
    """
    scale = Scale.of(target, own.truths(target)[0], FLOOR_RANK)
    means = conditional.means(scale(conditional.values[None, None]))
    expected = [means[index] for index in own.indices]
    true, response = (
        _power_between(own.boxes, map(scale, own.truths(target)), expected),
        Response.flat(),
    )
    for _ in range(OWN_ROUNDS):
        drawn = own.draws(target, conditional, response.filter().with_unit_variance())
        response = response.improved(
            _power_between(own.boxes, map(scale, drawn), expected), true, STIFFNESS, true.modes
        )

    truths = [scale(truth) for truth in mocks.truths(target)]
    for _ in range(TOTAL_ROUNDS):
        drawn = [
            scale(field)
            for field in mocks.draws(target, conditional, response.filter().with_unit_variance())
        ]
        twins = [
            n for n in range(1, len(drawn)) if mocks.boxes[n].truth is mocks.boxes[n - 1].truth
        ]
        apart = _power_between(
            [mocks.boxes[n] for n in twins],
            [drawn[n] for n in twins],
            [drawn[n - 1] for n in twins],
        )
        off = _power_between(mocks.boxes, drawn, truths)
        # Half of the distance from the truth is the mock's own scatter, so the ratio shows half of the shortfall.
        response = response.improved(
            apart, replace(off, power=off.power**2 / apart.power), STIFFNESS, off.modes
        )
    return response.filter().with_unit_variance()


def _power_between(
    boxes: Sequence[TrainingBox], first: Iterable[FloatArray], second: Iterable[FloatArray]
) -> Wedges:
    return power_of(boxes, map(np.subtract, first, second))
