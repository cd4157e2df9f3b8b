"""Fit the correlation between neighbouring cells' draws.

The PDF fixes a field's variance. White noise would therefore take power from the large scales for
good, and would leave mocks more like each other on those scales than they are like the truth.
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
FLOOR_RANK = 0.9  # scatter is matched on a scale that favours dense gas, which does the absorbing


@dataclass(frozen=True, eq=False)
class Binned:
    """Training boxes, with the bin of each of their cells."""

    boxes: Sequence[TrainingBox]
    indices: Sequence[IntArray]

    def draws(
        self, target: str, conditional: Conditional, correlation: CompactFilter | None
    ) -> list[FloatArray]:
        """One draw of the target on each training box."""
        pairs = zip(self.boxes, self.indices, strict=True)
        return [
            conditional.draw(index, box.canvas.noise(target, correlation)) for box, index in pairs
        ]

    def truths(self, target: str) -> list[FloatArray]:
        """The true field of each training box."""
        return [box.truth.fields[target] for box in self.boxes]


def fit_correlation(
    target: str, conditional: Conditional, own: Binned, mocks: Binned
) -> CompactFilter:
    """The noise filter for which two mocks differ as much from each other as from the truth.

    The filter first matches this step's `own` scatter about the conditional mean. The `mocks`, at
    least two for each truth, then show how much more is needed to make up for the scatter that the
    earlier steps fail to hand on.
    """
    scale = Scale.of(target, own.truths(target)[0], FLOOR_RANK)
    means = conditional.means(scale(conditional.values))
    expected = [means[index] for index in own.indices]
    true = _power_between(own.boxes, map(scale, own.truths(target)), expected)
    response = Response.flat()
    for _ in range(OWN_ROUNDS):
        drawn = own.draws(target, conditional, response.filter().with_unit_variance())
        found = _power_between(own.boxes, map(scale, drawn), expected)
        response = response.improved(found, true, STIFFNESS, true.modes)

    truths = [scale(truth) for truth in mocks.truths(target)]
    # These mocks have the same truth as the one before them.
    boxes = mocks.boxes
    twins = [n for n in range(1, len(boxes)) if boxes[n].truth is boxes[n - 1].truth]
    for _ in range(TOTAL_ROUNDS):
        correlation = response.filter().with_unit_variance()
        drawn = [scale(field) for field in mocks.draws(target, conditional, correlation)]
        apart = _power_between(
            [boxes[n] for n in twins], [drawn[n] for n in twins], [drawn[n - 1] for n in twins]
        )
        from_truth = _power_between(boxes, drawn, truths)
        # Half of a mock's distance from the truth is its own scatter. So the ratio of the two
        # distances shows only half of the shortfall, and is applied twice.
        wanted = replace(from_truth, power=from_truth.power**2 / apart.power)
        response = response.improved(apart, wanted, STIFFNESS, from_truth.modes)
    return response.filter().with_unit_variance()


def _power_between(
    boxes: Sequence[TrainingBox], first: Iterable[FloatArray], second: Iterable[FloatArray]
) -> Wedges:
    return power_of(boxes, map(np.subtract, first, second, strict=True))
