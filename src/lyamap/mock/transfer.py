"""The end of a bias step: a filter that restores the true power, then a map to the true PDF."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.errors import InputError
from lyamap.mock.training_box import Scale, TrainingBox, power_of
from lyamap.numerics import fourier
from lyamap.numerics.blocks import BLOCK
from lyamap.numerics.filters import CompactFilter
from lyamap.numerics.threads import compiled, over_range
from lyamap.stats.power import Wedges
from lyamap.stats.response import SHELLS, Response, monopole_error

ROUNDS = 4
STIFFNESS = 20.0
SPAN = 1.0
RANKS = ndtr(np.linspace(-5.5, 5.5, 1001))
TABLE_SIZE = 8192


@dataclass(frozen=True, eq=False)
class MonotoneMap:
    """Linear interpolation in a `table` whose entries are evenly spaced from `lowest` to `highest`.

    The map is flat beyond those ends.
    """

    lowest: float
    highest: float
    table: FloatArray

    def __post_init__(self) -> None:
        if not (self.lowest < self.highest and self.table.ndim == 1 and len(self.table) > 1):
            raise InputError("A PDF map is empty. Train the model again.")

    @classmethod
    def between(cls, found: FloatArray, true: FloatArray) -> MonotoneMap:
        """The map that takes one set of quantiles to another."""
        highest = max(float(found[-1]), float(found[0]) + 1e-6)
        table = np.interp(np.linspace(found[0], highest, TABLE_SIZE), found, true)
        return cls(float(found[0]), highest, table.astype(np.float32))

    def __call__(self, field: FloatArray) -> FloatArray:
        """Map the field in place."""
        per_unit = np.float32((len(self.table) - 1) / (self.highest - self.lowest))
        rises = np.diff(self.table, append=self.table[-1])
        lines = np.column_stack([self.table, rises]).astype(np.float32).view(np.uint64).ravel()
        over_range(_look_up, field.size, np.float32(self.lowest), per_unit, lines, field.ravel())
        return field


@compiled
def _look_up(
    start: int, stop: int, lowest: float, per_unit: float, lines: IntArray, field: FloatArray
) -> None:
    """Each of the `lines` packs an entry with the rise to the next, so one read finds both.

    The arithmetic has loops of its own, so that it runs in vector instructions.
    """
    entry, found = np.empty(BLOCK, np.uint32), np.empty(BLOCK, np.uint64)
    pairs, last = found.view(np.float32), np.int32(len(lines) - 1)
    for first in range(start, stop, BLOCK):
        block = field[first : min(first + BLOCK, stop)]
        for n in range(len(block)):
            at = min(max((block[n] - lowest) * per_unit, np.float32(0)), np.float32(last))
            whole = max(min(np.int32(at), last), np.int32(0))
            entry[n], block[n] = whole, at - np.float32(whole)
        for n in range(len(block)):
            found[n] = lines[entry[n]]
        for n in range(len(block)):
            block[n] = pairs[2 * n] + block[n] * pairs[2 * n + 1]


@dataclass(frozen=True, eq=False)
class FinalTransfer:
    """Filter a drawn field on its `scale`, and map the result to the target's values.

    The rows of `quantiles` are those of the filtered field and of the result, at the `RANKS`.
    """

    scale: Scale
    transfer: CompactFilter
    pdf_map: MonotoneMap
    quantiles: FloatArray | None = None

    def __call__(self, drawn: FloatArray) -> FloatArray:
        """The finished field. `drawn` is overwritten."""
        return self.of_scaled(self.scale(drawn, out=drawn))

    def of_scaled(self, scaled: FloatArray) -> FloatArray:
        """The finished field, for one that is on the `scale` already. It is overwritten."""
        return self.pdf_map(self.transfer(scaled, out=scaled))


def fit_final_transfer(
    boxes: Sequence[TrainingBox], target: str, drawn: Sequence[FloatArray], scale: Scale
) -> tuple[FinalTransfer, float]:
    """The transfer that gives the `drawn` fields the true power and PDF, and its monopole error."""
    truths = [box.truth.fields[target] for box in boxes]
    modes = [fourier.forward(scale(field)) for field in drawn]
    true_power = power_of(boxes, map(scale, truths))
    true_quantiles = _quantiles(boxes, truths)
    response = Response.flat()
    for _ in range(ROUNDS):
        transfer = response.filter()
        filtered = [
            transfer.from_modes(own, field.shape) for own, field in zip(modes, drawn, strict=True)
        ]
        quantiles = np.array([_quantiles(boxes, filtered), true_quantiles])
        pdf_map = MonotoneMap.between(*quantiles)
        power = power_of(boxes, (scale(pdf_map(field), out=field) for field in filtered))
        weights = _weights(power, true_power)
        response = response.improved(power, true_power, STIFFNESS, weights, SPAN)
    return FinalTransfer(scale, transfer, pdf_map, quantiles), monopole_error(power, true_power)


def _quantiles(boxes: Sequence[TrainingBox], fields: Sequence[FloatArray]) -> FloatArray:
    parts = [field[box.trusted] for box, field in zip(boxes, fields, strict=True)]
    ordered = np.concatenate(parts, axis=None)
    ordered.sort()
    return ordered[(RANKS * len(ordered)).astype(int)]


def _weights(mock: Wedges, truth: Wedges) -> FloatArray:
    """The weight of each wedge, which within a shell favours the stronger modes.

    Mock and truth share their phases, so those modes give the surer ratio.
    """
    weights = truth.modes * np.sqrt(mock.power * truth.power)
    shell = np.searchsorted(SHELLS, truth.k)
    return weights * np.bincount(shell, truth.modes)[shell] / np.bincount(shell, weights)[shell]
