"""The pixels' noise and the iterative solvers, written on the array API."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from lyamap.core import progress
from lyamap.core.arrays import Array, FloatArray, Namespace
from lyamap.core.errors import ConvergenceError
from lyamap.core.sightlines import Sightlines
from lyamap.numerics.devices import to_host
from lyamap.numerics.threads import by_planes
from lyamap.tomography.pixels import LineOperator


class Noise:
    """White noise of width `sigma`, and infinite noise in any modes that the continuum fit removed.

    Those are each sightline's mean, and perhaps its slope. Infinite noise is a projection, so it
    does not matter what weights the fit used.
    """

    def __init__(self, sightlines: Sightlines, sigma: FloatArray, xp: Namespace = np) -> None:
        self.xp = xp
        self.weight = xp.asarray(1 / sigma)
        self._modes = []
        if sightlines.continuum_modes:
            self._lines = LineOperator(sightlines.line, xp)
            self._modes = [
                xp.asarray(mode.astype(sigma.dtype)) for mode in sightlines.continuum_basis(sigma)
            ]

    def whiten(self, values: Array) -> Array:
        """Values over their noise, less the modes that carry no information."""
        return self.project(self.weight * values)

    def project(self, values: Array) -> Array:
        """Whitened values, less the modes that carry no information."""
        for mode in self._modes:
            values = values - mode * self._lines.totals(mode * values)
        return values


def dot(a: Array, b: Array, xp: Namespace) -> float:
    """The sum of `a * b`, in an order that does not depend on the number of threads."""
    return float(xp.sum(xp.sum(a * b, axis=-1), dtype=xp.float64))


def _report(task: str, error: float, tolerance: float) -> None:
    """Both solvers shrink their error geometrically, so its logarithm tracks the time spent."""
    done = 1.0 if error <= tolerance else max(0.0, math.log(error) / math.log(tolerance))
    progress.report(task, done)


def _not_converged(task: str, error: float, tolerance: float, iterations: int) -> ConvergenceError:
    return ConvergenceError(
        f"{task} did not converge: its error is {error:.2g} after {iterations} iterations, "
        f"and the tolerance is {tolerance:g}.\n"
        "Raise `max_iterations` or `tolerance`, or check the survey for sigmas that are too small."
    )


def solve_with_noise(
    covariance: Callable[[Array], Array],
    noise: Noise,
    data: FloatArray,
    task: str,
    tolerance: float,
    max_iterations: int,
    rough_inverse: Callable[[FloatArray], FloatArray],
) -> tuple[Array, int]:
    """(C + N)^-1 data, and the iterations taken.

    The system is whitened first. A `rough_inverse` of that system, which runs on the CPU, shortens
    the work.
    """

    def product(x: Array) -> Array:
        return x + noise.whiten(covariance(noise.weight * x))

    def precondition(residual: Array) -> Array:
        return noise.project(noise.xp.asarray(rough_inverse(to_host(residual))))

    target = noise.whiten(noise.xp.asarray(data, dtype=noise.weight.dtype))
    whitened, iterations = conjugate_gradient(
        product, precondition, target, noise.xp, task, tolerance, max_iterations
    )
    return noise.weight * whitened, iterations


def conjugate_gradient(
    product: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    target: Array,
    xp: Namespace,
    task: str,
    tolerance: float,
    max_iterations: int,
) -> tuple[Array, int]:
    """The x for which a positive definite `product(x)` is `target`, and the iterations taken."""
    solution = xp.zeros_like(target)
    start = dot(target, target, xp)
    if start == 0:
        return solution, 0
    residual = target
    direction = precondition(residual)
    overlap = dot(residual, direction, xp)
    for iteration in range(1, max_iterations + 1):
        image = product(direction)
        step = overlap / dot(direction, image, xp)
        solution = solution + step * direction
        residual = residual - step * image
        error = math.sqrt(dot(residual, residual, xp) / start)
        _report(task, error, tolerance)
        if error <= tolerance:
            return solution, iteration
        if not math.isfinite(error):
            break
        guess = precondition(residual)
        previous = overlap
        overlap = dot(residual, guess, xp)
        direction = guess + (overlap / previous) * direction
    raise _not_converged(task, error, tolerance, iteration)


def accelerated_descent(
    descend: Callable[[Array, Array], Array],
    start: Array,
    xp: Namespace,
    task: str,
    tolerance: float,
    max_iterations: int,
) -> tuple[Array, int]:
    """Minimise by proximal gradient steps with Nesterov's momentum (FISTA).

    `descend(point, out)` takes one step, and may write its result in `out`. The descent stops when
    an iteration moves the cells by less than `tolerance` rms. Momentum makes a move comparable to
    the remaining error, but needs a few iterations to build up. Returns the result and the
    iterations taken.
    """
    current, ahead, spare = (xp.asarray(start, copy=True) for _ in range(3))
    for iteration in range(1, max_iterations + 1):
        following = descend(ahead, spare)
        change = following[::3, ::3, :] - current[::3, ::3, :]
        move = math.sqrt(dot(change, change, xp) / math.prod(change.shape))
        _report(task, move, tolerance)
        if move <= tolerance and iteration >= min(10, max_iterations):
            return following, iteration
        momentum = min(iteration / (iteration + 3), 0.9)
        ahead = by_planes(partial(_look_ahead, momentum), following, current, out=ahead)
        current, spare = following, current
    raise _not_converged(task, move, tolerance, max_iterations)


def _look_ahead(momentum: float, new: Array, old: Array) -> Array:
    return new + momentum * (new - old)
