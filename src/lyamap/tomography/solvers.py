"""The pixels' noise and the iterative solvers, written on the array API."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from lyamap.core import progress
from lyamap.core.arrays import Array, FloatArray, Namespace
from lyamap.core.errors import ConvergenceError
from lyamap.core.sightlines import Sightlines
from lyamap.numerics.threads import by_planes
from lyamap.tomography.pixels import LineOperator


class Noise:
    """White noise of width `sigma`, and infinite noise in each sightline's mean or slope if those were fitted out.

    Infinite noise is a projection, so it does not matter what weights the fit used.
    """

    def __init__(self, sightlines: Sightlines, sigma: FloatArray, xp: Namespace = np) -> None:
        self.xp, self.weight, self._modes = xp, xp.asarray(1 / sigma), []
        if sightlines.continuum_modes:
            self._lines = LineOperator(sightlines.line, xp)
            self._modes = [
                xp.asarray(mode.astype(sigma.dtype)) for mode in sightlines.continuum_basis(sigma)
            ]

    def whiten(self, values: Array) -> Array:
        """Values over their noise, less the modes that carry no information."""
        values = self.weight * values
        for mode in self._modes:
            values = values - mode * self._lines.totals(mode * values)
        return values


def dot(a: Array, b: Array, xp: Namespace) -> float:
    """The sum of `a * b`, in an order that does not depend on the number of threads."""
    return float(xp.sum(xp.sum(a * b, axis=-1), dtype=xp.float64))


def _report(task: str, error: float, tolerance: float) -> None:
    """Both solvers shrink their error geometrically, so its logarithm tracks the time spent."""
    progress.report(
        task, 1.0 if error <= tolerance else max(0.0, math.log(error) / math.log(tolerance))
    )


def _not_converged(task: str, error: float, tolerance: float, iterations: int) -> ConvergenceError:
    return ConvergenceError(
        f"{task} did not converge: its error is {error:.2g} after {iterations} iterations, and the tolerance is "
        f"{tolerance:g}.\nRaise `max_iterations` or `tolerance`, or check the survey for sigmas that are too small."
    )


def solve_with_noise(
    covariance: Callable[[Array], Array],
    noise: Noise,
    data: FloatArray,
    task: str,
    tolerance: float,
    max_iterations: int,
) -> tuple[Array, int]:
    """(C + N)^-1 data, and the iterations taken. The system is whitened first."""

    def product(x: Array) -> Array:
        return x + noise.whiten(covariance(noise.weight * x))

    target = noise.whiten(noise.xp.asarray(data, dtype=noise.weight.dtype))
    whitened, iterations = conjugate_gradient(
        product, target, noise.xp, task, tolerance, max_iterations
    )
    return noise.weight * whitened, iterations


def conjugate_gradient(
    product: Callable[[Array], Array],
    target: Array,
    xp: Namespace,
    task: str,
    tolerance: float,
    max_iterations: int,
) -> tuple[Array, int]:
    """Solve `product(x) = target` for a positive definite operator; return x and the iterations taken."""
    solution, residual, direction = xp.zeros_like(target), target, target
    start = size = dot(target, target, xp)
    if start == 0:
        return solution, 0
    for iteration in range(1, max_iterations + 1):
        image = product(direction)
        step = size / dot(direction, image, xp)
        solution = solution + step * direction
        residual = residual - step * image
        size, previous = dot(residual, residual, xp), size
        _report(task, math.sqrt(size / start), tolerance)
        if size <= tolerance**2 * start:
            return solution, iteration
        if not math.isfinite(size):
            break
        direction = residual + (size / previous) * direction
    raise _not_converged(task, math.sqrt(size / start), tolerance, iteration)


def accelerated_descent(
    descend: Callable[[Array, Array], Array],
    start: Array,
    xp: Namespace,
    task: str,
    tolerance: float,
    max_iterations: int,
) -> tuple[Array, int]:
    """Repeat a proximal gradient step with Nesterov's momentum (FISTA); return the result and the iterations taken.

    `descend(point, out)` may write its result in `out`. It stops when an iteration moves the cells by less than `tolerance` rms. Momentum makes a move comparable to the
    remaining error, but needs a few iterations to build up.
    """
    current, ahead, spare = (xp.asarray(start, copy=True) for _ in range(3))
    for iteration in range(1, max_iterations + 1):
        following = descend(ahead, spare)
        change = following[::3, ::3, :] - current[::3, ::3, :]
        move = math.sqrt(dot(change, change, xp) / math.prod(change.shape))
        _report(task, move, tolerance)
        if move <= tolerance and iteration >= min(10, max_iterations):
            return following, iteration
        ahead = by_planes(
            partial(_look_ahead, min(iteration / (iteration + 3), 0.9)),
            following,
            current,
            out=ahead,
        )
        current, spare = following, current
    raise _not_converged(task, move, tolerance, max_iterations)


def _look_ahead(momentum: float, new: Array, old: Array) -> Array:
    return new + momentum * (new - old)
