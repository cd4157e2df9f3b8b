"""A reference as training sees it: which cells are fitted, which are held out, and how its power is measured."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.mock.canvas import Canvas
from lyamap.numerics.random import stream_key
from lyamap.stats.power import Wedges
from lyamap.stats.response import pooled_power

HELD_OUT = 1 / 8
FACE_MARGIN = 4  # cells


@dataclass(frozen=True, eq=False)
class Example:
    """A canvas to learn from, and the canvas that holds its truth."""

    canvas: Canvas
    truth: Canvas

    @property
    def trusted(self) -> tuple[slice, ...]:
        """The cells that count. Those near an open box's faces do not, since their real surroundings are unknown."""
        margins = [min(FACE_MARGIN, (axis.stop - axis.start) // 8) if axis.start else 0 for axis in self.truth.inner]
        return tuple(slice(axis.start + n, axis.stop - n) for axis, n in zip(self.truth.inner, margins, strict=True))

    @property
    def fitted(self) -> tuple[slice, ...]:
        """The trusted cells that cell-by-cell fits may use."""
        x, y, z = self.trusted
        return slice(x.start, x.stop - round(HELD_OUT * (x.stop - x.start))), y, z

    @property
    def held_out(self) -> tuple[slice, ...]:
        """The trusted cells that are kept back to measure the error."""
        x, y, z = self.trusted
        return slice(self.fitted[0].stop, x.stop), y, z

    def periodic_part(self, field: FloatArray) -> FloatArray:
        """The field as its spectrum should see it: an open box's trusted cells fade to their mean at the faces."""
        if (part := field[self.trusted]).shape == field.shape:
            return field
        from scipy.signal.windows import tukey

        x, y, z = np.ix_(*(tukey(cells, 2 * FACE_MARGIN / cells).astype(np.float32) for cells in part.shape))
        return (part - part.mean()) * (x * y) * z

    def columns(self, cells: int) -> tuple[IntArray, IntArray]:
        """The x and y of random fitted columns that hold about this many cells."""
        x, y = np.mgrid[self.fitted[:2]].reshape(2, -1)
        rng = np.random.default_rng(stream_key(self.canvas.seed, "columns"))
        chosen = np.sort(rng.permutation(len(x))[: max(1, cells // self.canvas.shape[2])])
        return x[chosen], y[chosen]


def power_of(examples: Sequence[Example], fields: Iterable[FloatArray], *bins: Any) -> Wedges:
    """The pooled power of one field for each example."""
    return pooled_power((example.periodic_part(one) for example, one in zip(examples, fields, strict=True)), *bins)
