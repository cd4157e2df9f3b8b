"""The fluctuating Gunn-Peterson approximation, plain and non-local (Sinigaglia et al. 2024).

Both have tau = A density^alpha exp(-(density / cutoff)^epsilon) on dark matter. The plain one has one set of
parameters and no cutoff. The non-local one has a set, and a redshift-space shift, for each of 16 web classes.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.errors import InputError
from lyamap.mock import redshift_space
from lyamap.mock.canvas import VELOCITY, Canvas
from lyamap.mock.recipes import DM
from lyamap.mock.redshift_space import fit_shift, sample_columns, shifted
from lyamap.mock.training_box import TrainingBox, power_of
from lyamap.numerics import tensors
from lyamap.numerics.threads import by_planes
from lyamap.stats.power import Wedges
from lyamap.stats.response import SHELLS, monopole_error

CLASSES = 16
NO_CUTOFF = (30.0, 1.0)  # ln cutoff, epsilon
CUTOFF_START, LOWEST, HIGHEST = (4.0, 0.7), (-8.0, 0.0, -2.0, 0.1), (4.0, 4.0, 12.0, 3.0)
TAU_CELLS = 200_000
PRIOR_WEIGHT = 0.05  # flux error that a unit change in a class's parameter must repay; it steadies rare classes


def web_classes(density: FloatArray, count: int) -> IntArray:
    """Four tidal times four density-Hessian types, or all 0 for a `count` of 1."""
    if count == 1:
        return np.broadcast_to(np.uint8(0), density.shape)
    tidal, hessian = (
        tensors.hessian_invariant(field, tensors.POSITIVE_EIGENVALUES)
        for field in (tensors.potential(density), -density)
    )
    return (4 * tidal + hessian).astype(np.uint8)


def transmission(density: FloatArray, parameters: FloatArray) -> FloatArray:
    """exp(-tau). The last axis of `parameters` holds ln A, alpha, ln cutoff and epsilon."""
    amplitude, slope, cutoff, sharpness = np.moveaxis(parameters, -1, 0)
    log = np.log(np.maximum(density, 1e-10))
    return np.exp(
        -np.exp(np.minimum(amplitude + slope * log - np.exp(sharpness * (log - cutoff)), 10))
    )


@dataclass(frozen=True, eq=False)
class FgpaStep:
    """Flux from dark matter, with a row of `optical_depth` parameters, and of `shifts` if any, for each class.

    `errors` holds the rms monopole error that the fit left.
    """

    target: str
    optical_depth: FloatArray
    errors: FloatArray
    shifts: FloatArray | None = None

    def __post_init__(self) -> None:
        classes = len(self.optical_depth)
        shifts = (classes, 3) if self.shifts is None else self.shifts.shape
        if (
            classes not in (1, CLASSES)
            or self.optical_depth.shape != (classes, 4)
            or shifts != (classes, 3)
        ):
            raise InputError(
                "The FGPA's parameters do not match its classes. Train the model again."
            )

    def density(self, canvas: Canvas) -> FloatArray:
        """The dark matter in the target's space."""
        if (shifts := self.shifts) is None:
            return canvas.fields[DM]
        return by_planes(
            lambda density, velocity, own: shifted(
                density, velocity, shifts[own], canvas.cells_per_velocity
            ),
            canvas.fields[DM],
            canvas.fields[VELOCITY],
            web_classes(canvas.fields[DM], len(shifts)),
        )

    def flux(self, density: FloatArray, classes: IntArray) -> FloatArray:
        """The flux for dark matter that is already in the target's space."""
        parameters = self.optical_depth.astype(np.float32)
        return by_planes(
            lambda values, own: transmission(values, parameters[own]), density, classes
        )

    def paint(self, canvas: Canvas) -> FloatArray:
        """The flux, which has no random part."""
        density = self.density(canvas)
        return self.flux(density, web_classes(density, len(self.optical_depth)))


def fit_fgpa(target: str, boxes: Sequence[TrainingBox], non_local: bool) -> FgpaStep:
    """Least squares on the cells' flux, then a stretch of tau that matches the mean flux and the monopole."""
    shifts = (
        np.array([astuple(fit_shift(boxes, DM, target))]) if target == "flux_redshift" else None
    )
    step = _fit_optical_depth(
        FgpaStep(target, np.array([[-2.0, 1.0, *NO_CUTOFF]]), np.array([]), shifts), boxes, 2
    )
    if non_local:
        start = np.tile([*step.optical_depth[0, :2], *CUTOFF_START], (CLASSES, 1))
        step = replace(
            step,
            optical_depth=start,
            shifts=None if shifts is None else np.tile(shifts, (CLASSES, 1)),
        )
        step = _fit_optical_depth(step, boxes, 4)
        if shifts is not None:
            step = _fit_optical_depth(_fit_shifts(step, boxes), boxes, 4)
    return _match_power(step, boxes)


def _fit_optical_depth(step: FgpaStep, boxes: Sequence[TrainingBox], free: int) -> FgpaStep:
    """Refit the first `free` parameters of each class."""
    from scipy.optimize import least_squares

    densities = [step.density(box.canvas) for box in boxes]
    classes = [web_classes(density, len(step.optical_depth)) for density in densities]
    truths = [box.truth.fields[step.target] for box in boxes]
    density, own, truth = (
        np.concatenate(sample_columns(boxes, fields, TAU_CELLS), axis=None)
        for fields in (densities, classes, truths)
    )

    def residuals(
        trial: FloatArray, start: FloatArray, values: FloatArray, flux: FloatArray
    ) -> FloatArray:
        misfit = transmission(values, np.append(trial, start[free:])) - flux
        return np.append(misfit, PRIOR_WEIGHT * (trial - start[:free]))

    fitted = step.optical_depth.copy()
    for number, start in enumerate(step.optical_depth):
        data = (start, density[own == number].astype(float), truth[own == number])
        bounds = (LOWEST[:free], HIGHEST[:free])
        fitted[number, :free] = least_squares(
            residuals, start[:free], bounds=bounds, args=data, ftol=1e-4
        ).x
    return replace(step, optical_depth=fitted)


def _fit_shifts(step: FgpaStep, boxes: Sequence[TrainingBox]) -> FgpaStep:
    """Refit every class's shift, with the redshift-space classes held as they are."""
    from scipy.optimize import least_squares

    assert step.shifts is not None
    density, velocity, truth = (
        sample_columns(boxes, [box.truth.fields[name] for box in boxes])
        for name in (DM, VELOCITY, step.target)
    )
    before = sample_columns(boxes, [web_classes(box.canvas.fields[DM], CLASSES) for box in boxes])
    after = sample_columns(boxes, [web_classes(step.density(box.canvas), CLASSES) for box in boxes])
    optical_depth = [step.optical_depth.astype(np.float32)[own] for own in after]
    start, unit = step.shifts.ravel(), np.tile(redshift_space.START, CLASSES)

    def residuals(trial: FloatArray) -> FloatArray:
        misfits = [PRIOR_WEIGHT * (trial - start) / unit]
        for n, box in enumerate(boxes):
            moved = shifted(
                density[n],
                velocity[n],
                trial.reshape(-1, 3)[before[n]],
                box.canvas.cells_per_velocity,
            )
            misfits.append(transmission(moved, optical_depth[n]) - truth[n])
        return np.concatenate(misfits, axis=None)

    bounds = np.tile([redshift_space.LOWEST, redshift_space.HIGHEST], CLASSES)
    fit = least_squares(
        residuals, start, bounds=tuple(bounds), x_scale=unit, diff_step=1e-2, ftol=2e-3, max_nfev=8
    )
    return replace(step, shifts=fit.x.reshape(-1, 3))


def _match_power(step: FgpaStep, boxes: Sequence[TrainingBox]) -> FgpaStep:
    """Least squares leaves too little power, so scale every A and every alpha, as users of the FGPA do."""
    from scipy.optimize import least_squares

    densities = [step.density(box.canvas) for box in boxes]
    classes = [web_classes(density, len(step.optical_depth)) for density in densities]
    truths = [box.truth.fields[step.target] for box in boxes]
    true_power, true_mean = power_of(boxes, truths, SHELLS, 1), _mean(boxes, truths)

    def stretched(trial: FloatArray) -> tuple[FgpaStep, Wedges, float]:
        new = replace(
            step, optical_depth=step.optical_depth * [1, trial[1], 1, 1] + [trial[0] - 1, 0, 0, 0]
        )
        fluxes = [new.flux(density, own) for density, own in zip(densities, classes, strict=True)]
        return new, power_of(boxes, fluxes, SHELLS, 1), _mean(boxes, fluxes)

    def residuals(trial: FloatArray) -> FloatArray:
        _, power, mean = stretched(trial)
        return np.append(
            np.log(power.power / true_power.power)[power.k < 0.75 * np.pi],
            1000 * (mean / true_mean - 1),
        )

    best, power, _ = stretched(
        least_squares(residuals, (1.0, 1.0), diff_step=1e-3, ftol=1e-3, max_nfev=15).x
    )
    return replace(best, errors=np.array([monopole_error(power, true_power)]))


def _mean(boxes: Sequence[TrainingBox], fields: Sequence[FloatArray]) -> float:
    parts = [field[box.trusted] for box, field in zip(boxes, fields, strict=True)]
    return float(sum(part.sum(dtype=float) for part in parts) / sum(part.size for part in parts))
