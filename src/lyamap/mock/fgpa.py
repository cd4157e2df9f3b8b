"""The fluctuating Gunn-Peterson approximation, plain and non-local (Sinigaglia et al. 2024).

Both have tau = A density^alpha exp(-(density / cutoff)^epsilon) on dark matter. The plain one has
one set of parameters and no cutoff. The non-local one has a set, and a redshift-space shift, for
each of 16 web classes.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.errors import InputError
from lyamap.mock import redshift_space
from lyamap.mock.canvas import DM, VELOCITY, Canvas
from lyamap.mock.redshift_space import fit_shift, sample_columns, shifted
from lyamap.mock.training_box import TrainingBox, power_of
from lyamap.numerics import tensors
from lyamap.numerics.threads import by_planes
from lyamap.stats.power import Wedges
from lyamap.stats.response import SHELLS, monopole_error

CLASSES = 16
NO_CUTOFF = (30.0, 1.0)  # ln cutoff, epsilon
CUTOFF_START = (4.0, 0.7)
LOWEST, HIGHEST = (-8.0, 0.0, -2.0, 0.1), (4.0, 4.0, 12.0, 3.0)  # ln A, alpha, ln cutoff, epsilon
TAU_CELLS = 200_000
# The flux error that a unit change in a parameter must repay. It holds rare classes near the start.
PRIOR_WEIGHT = 0.05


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
    log_density = np.log(np.maximum(density, 1e-10))
    log_tau = amplitude + slope * log_density - np.exp(sharpness * (log_density - cutoff))
    return np.exp(-np.exp(np.minimum(log_tau, 10)))


@dataclass(frozen=True, eq=False)
class FgpaStep:
    """Flux as a formula of the dark matter.

    `optical_depth` has a row of parameters for each web class, and so has `shifts` in redshift
    space. `errors` holds the rms monopole error that the fit left.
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
        shifts = self.shifts
        if shifts is None:
            return canvas.fields[DM]

        def move(density: FloatArray, velocity: FloatArray, classes: IntArray) -> FloatArray:
            return shifted(density, velocity, shifts[classes], canvas.cells_per_velocity)

        classes = web_classes(canvas.fields[DM], len(shifts))
        return by_planes(move, canvas.fields[DM], canvas.fields[VELOCITY], classes)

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
    """Fit the cells' flux by least squares, then match the mean flux and the monopole."""
    shifts = None
    if target == "flux_redshift":
        shifts = np.array([astuple(fit_shift(boxes, DM, target))])
    step = FgpaStep(target, np.array([[-2.0, 1.0, *NO_CUTOFF]]), np.array([]), shifts)
    step = _fit_optical_depth(step, boxes, free=2)
    if non_local:
        start = np.tile([*step.optical_depth[0, :2], *CUTOFF_START], (CLASSES, 1))
        if shifts is not None:
            shifts = np.tile(shifts, (CLASSES, 1))
        step = _fit_optical_depth(replace(step, optical_depth=start, shifts=shifts), boxes, free=4)
        if shifts is not None:
            step = _fit_optical_depth(_fit_shifts(step, boxes), boxes, free=4)
    return _match_power(step, boxes)


def _fit_optical_depth(step: FgpaStep, boxes: Sequence[TrainingBox], free: int) -> FgpaStep:
    """Refit the first `free` parameters of each class."""
    from scipy.optimize import least_squares

    densities = [step.density(box.canvas) for box in boxes]
    classes = [web_classes(density, len(step.optical_depth)) for density in densities]
    truths = [box.truth.fields[step.target] for box in boxes]
    density, web_class, truth = (
        np.concatenate(sample_columns(boxes, fields, TAU_CELLS), axis=None)
        for fields in (densities, classes, truths)
    )

    def residuals(
        trial: FloatArray, start: FloatArray, values: FloatArray, flux: FloatArray
    ) -> FloatArray:
        misfit = transmission(values, np.append(trial, start[free:])) - flux
        return np.append(misfit, PRIOR_WEIGHT * (trial - start[:free]))

    fitted = step.optical_depth.copy()
    bounds = (LOWEST[:free], HIGHEST[:free])
    for number, start in enumerate(step.optical_depth):
        in_class = web_class == number
        data = (start, density[in_class].astype(float), truth[in_class])
        fit = least_squares(residuals, start[:free], bounds=bounds, args=data, ftol=1e-4)
        fitted[number, :free] = fit.x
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
    optical_depth = [step.optical_depth.astype(np.float32)[classes] for classes in after]
    start = step.shifts.ravel()
    unit = np.tile(redshift_space.START, CLASSES)

    def residuals(trial: FloatArray) -> FloatArray:
        misfits = [PRIOR_WEIGHT * (trial - start) / unit]
        for n, box in enumerate(boxes):
            shifts = trial.reshape(-1, 3)[before[n]]
            moved = shifted(density[n], velocity[n], shifts, box.canvas.cells_per_velocity)
            misfits.append(transmission(moved, optical_depth[n]) - truth[n])
        return np.concatenate(misfits, axis=None)

    bounds = np.tile([redshift_space.LOWEST, redshift_space.HIGHEST], CLASSES)
    fit = least_squares(
        residuals, start, bounds=tuple(bounds), x_scale=unit, diff_step=1e-2, ftol=2e-3, max_nfev=8
    )
    return replace(step, shifts=fit.x.reshape(-1, 3))


def _match_power(step: FgpaStep, boxes: Sequence[TrainingBox]) -> FgpaStep:
    """Scale every A and alpha, as users of the FGPA do: least squares leaves too little power."""
    from scipy.optimize import least_squares

    densities = [step.density(box.canvas) for box in boxes]
    classes = [web_classes(density, len(step.optical_depth)) for density in densities]
    truths = [box.truth.fields[step.target] for box in boxes]
    true_power = power_of(boxes, truths, SHELLS, 1)
    true_mean = _mean(boxes, truths)

    def stretched(trial: FloatArray) -> tuple[FgpaStep, Wedges, float]:
        parameters = step.optical_depth * [1, trial[1], 1, 1] + [trial[0] - 1, 0, 0, 0]
        new = replace(step, optical_depth=parameters)
        fluxes = list(map(new.flux, densities, classes, strict=True))
        return new, power_of(boxes, fluxes, SHELLS, 1), _mean(boxes, fluxes)

    def residuals(trial: FloatArray) -> FloatArray:
        _, power, mean = stretched(trial)
        log_ratio = np.log(power.power / true_power.power)[power.k < 0.75 * np.pi]
        return np.append(log_ratio, 1000 * (mean / true_mean - 1))

    fit = least_squares(residuals, (1.0, 1.0), diff_step=1e-3, ftol=1e-3, max_nfev=15)
    best, power, _ = stretched(fit.x)
    return replace(best, errors=np.array([monopole_error(power, true_power)]))


def _mean(boxes: Sequence[TrainingBox], fields: Sequence[FloatArray]) -> float:
    parts = [field[box.trusted] for box, field in zip(boxes, fields, strict=True)]
    return float(sum(part.sum(dtype=float) for part in parts) / sum(part.size for part in parts))
