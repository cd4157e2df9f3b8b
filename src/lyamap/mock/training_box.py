"""A reference as training sees it: its fitted and held-out cells, and the scale of its fields."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.fields import FLUX, VELOCITY, standard_kind
from lyamap.mock.canvas import Canvas
from lyamap.numerics.elementary import floored_log
from lyamap.numerics.random import stream_key
from lyamap.stats.power import Wedges
from lyamap.stats.response import pooled_power

HELD_OUT = 1 / 8
FACE_MARGIN = 4  # cells


@dataclass(frozen=True, eq=False)
class TrainingBox:
    """One reference in training: a `canvas` to learn from, and the canvas that holds its `truth`.

    The first is either the truth itself or a mock of it, which the steps paint as they are fitted.
    """

    canvas: Canvas
    truth: Canvas

    @property
    def trusted(self) -> tuple[slice, ...]:
        """The cells that count: all but those near an open face, whose neighbours are unknown."""
        spans = []
        for inner in self.truth.inner:
            is_open = inner.start > 0
            margin = min(FACE_MARGIN, (inner.stop - inner.start) // 8) if is_open else 0
            spans.append(slice(inner.start + margin, inner.stop - margin))
        return tuple(spans)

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
        """The field as its spectrum should see it.

        If the reference is not periodic, its trusted cells fade to their mean at the faces.
        """
        part = field[self.trusted]
        if part.shape == field.shape:
            return field
        from scipy.signal.windows import tukey

        tapers = [tukey(cells, 2 * FACE_MARGIN / cells).astype(np.float32) for cells in part.shape]
        x, y, z = np.ix_(*tapers)
        return (part - part.mean()) * (x * y) * z

    def columns(self, cells: int) -> tuple[IntArray, IntArray]:
        """The x and y of random fitted columns that hold about this many cells."""
        x, y = np.mgrid[self.fitted[:2]].reshape(2, -1)
        rng = np.random.default_rng(stream_key(self.canvas.seed, "columns"))
        chosen = np.sort(rng.permutation(len(x))[: max(1, cells // self.canvas.shape[2])])
        return x[chosen], y[chosen]


def power_of(boxes: Sequence[TrainingBox], fields: Iterable[FloatArray], *bins: Any) -> Wedges:
    """The pooled power of one field for each training box."""
    parts = (box.periodic_part(field) for box, field in zip(boxes, fields, strict=True))
    return pooled_power(parts, *bins)


@dataclass(frozen=True)
class Scale:
    """The scale on which a field is filtered and compared: log(value + `floor`).

    It is for densities and temperature, whose variance is otherwise all in a few peaks. With no
    floor the field is left as it is.
    """

    floor: float | None = None

    @classmethod
    def of(cls, name: str, field: FloatArray, rank: float = 0.01) -> Scale:
        """The scale for such a field. The floor is half its positive values' quantile `rank`."""
        if standard_kind(name) in (FLUX, VELOCITY):
            return cls()
        sample = _positive_sample(field)
        return cls(float(np.quantile(sample, rank)) / 2 if sample.size else 1.0)

    def __call__(self, field: FloatArray, out: FloatArray | None = None) -> FloatArray:
        return field if self.floor is None else floored_log(field, self.floor, out)


def typical_value(field: FloatArray) -> float:
    """The median of a density's positive values, which no rare peak can move."""
    sample = _positive_sample(field)
    return float(np.median(sample)) if sample.size else 1.0


def _positive_sample(field: FloatArray) -> FloatArray:
    sample = field.ravel()[:: field.size // 100_000 | 1]
    return sample[sample > 0]
