"""Move a density to redshift space, and fit the parameters of that (Hydro-BAM's steps 3 and 4)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray
from lyamap.mock.canvas import VELOCITY, Canvas
from lyamap.mock.training_box import Scale, TrainingBox, typical_value
from lyamap.numerics.elementary import power
from lyamap.numerics.shift import shift_columns
from lyamap.numerics.threads import by_planes

FIT_CELLS = 60_000
START = (0.95, 12.0, 0.2)  # bias, dispersion, exponent
LOWEST, HIGHEST = (0.3, 0.1, 0.0), (1.6, 150.0, 1.2)


def shifted(
    density: FloatArray, velocity: FloatArray, parameters: FloatArray, cells_per_velocity: float
) -> FloatArray:
    """Columns of density moved by b (v + scatter), with a scatter of A density^alpha km/s rms.

    The last axis of `parameters` holds b, A and alpha; any others give each cell its own.
    """
    bias, dispersion, exponent = np.moveaxis(np.asarray(parameters, np.float32), -1, 0)
    reach = bias * np.float32(cells_per_velocity)
    return shift_columns(density, reach * velocity, reach * dispersion * power(density, exponent))


@dataclass(frozen=True)
class Shift:
    """How one field moves to redshift space.

    `bias` multiplies the velocity. The rms scatter about that is `dispersion` km/s at the mean
    density, and grows as the density to the power `exponent`.
    """

    bias: float
    dispersion: float
    exponent: float

    def __call__(self, canvas: Canvas, name: str) -> FloatArray:
        parameters = np.array([self.bias, self.dispersion, self.exponent])

        def move(density: FloatArray, velocity: FloatArray) -> FloatArray:
            return shifted(density, velocity, parameters, canvas.cells_per_velocity)

        return by_planes(move, canvas.fields[name], canvas.fields[VELOCITY])


@dataclass(frozen=True)
class ShiftStep:
    """A step whose `target` is its `source` in redshift space."""

    target: str
    source: str
    shift: Shift

    def paint(self, canvas: Canvas) -> FloatArray:
        """The shifted field."""
        return self.shift(canvas, self.source)


def sample_columns(
    boxes: Sequence[TrainingBox], fields: Sequence[NDArray[Any]], cells: int = FIT_CELLS
) -> list[NDArray[Any]]:
    """Random columns of one field for each training box. They are the same on every call."""
    each = cells // len(boxes)
    return [field[box.columns(each)] for box, field in zip(boxes, fields, strict=True)]


def fit_shift(boxes: Sequence[TrainingBox], name: str, target: str) -> Shift:
    """The shift after which the named field best predicts the true `target`, cell by cell."""
    from scipy.optimize import least_squares

    density = sample_columns(boxes, [box.canvas.fields[name] for box in boxes])
    velocity = sample_columns(boxes, [box.canvas.fields[VELOCITY] for box in boxes])
    truths = [box.truth.fields[target] for box in boxes]
    truth = np.concatenate(sample_columns(boxes, truths), axis=None)
    truth = Scale.of(target, truth)(truth)
    scale = Scale.of(name, density[0])
    # The fit's start and bounds suit a density of order 1. HI over its mean may be far below that.
    pivot = typical_value(density[0])
    pivot = 1.0 if 0.1 < pivot < 10 else pivot

    def at_unit_density(parameters: FloatArray) -> FloatArray:
        bias, dispersion, exponent = parameters
        return np.array([bias, dispersion / pivot**exponent, exponent])

    def residuals(parameters: FloatArray) -> FloatArray:
        moved = [
            shifted(columns, speeds, at_unit_density(parameters), box.canvas.cells_per_velocity)
            for columns, speeds, box in zip(density, velocity, boxes, strict=True)
        ]
        x = scale(np.concatenate(moved, axis=None)).astype(float)
        # The prediction is the best polynomial in the moved field, with its tails compressed.
        basis = np.polynomial.legendre.legvander(np.tanh((x - x.mean()) / (3 * x.std() + 1e-9)), 5)
        return truth - basis @ np.linalg.lstsq(basis.T @ basis, basis.T @ truth)[0]

    bounds = (LOWEST, HIGHEST)
    fit = least_squares(
        residuals, START, bounds=bounds, x_scale=START, diff_step=1e-2, ftol=1e-3, max_nfev=20
    )
    return Shift(*at_unit_density(fit.x).tolist())
