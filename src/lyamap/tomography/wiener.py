"""The Wiener filter with a Gaussian covariance: map = C_MD (C_DD + N)^-1 d.

The covariance is applied through a mesh, in time linear in the pixels: scatter with a spline,
multiply by a separable kernel from which the spline has been divided out, and gather.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from lyamap.core.arrays import Array, FloatArray, Namespace
from lyamap.core.box import Box
from lyamap.core.machine import require_memory
from lyamap.core.sightlines import Sightlines
from lyamap.forest.fits import power_growth
from lyamap.numerics.separable import Band, Separable
from lyamap.tomography.cross_power import LinePower
from lyamap.tomography.method import Estimate, Estimator, Method
from lyamap.tomography.pixels import pixel_operator
from lyamap.tomography.preconditioner import rough_inverse_for
from lyamap.tomography.solvers import Noise, solve_with_noise

SPLINE_ORDER = 6
NODES_PER_LENGTH = 2.75
REACH = 5.7  # correlation lengths; the kernel is below 1e-6 of its peak beyond


@dataclass(frozen=True, kw_only=True)
class Wiener(Method):
    """Settings of the Wiener filter. Those left as None come from the survey.

    The prior is `variance` exp(-r_perp^2 / 2 `sigma_perp`^2) exp(-r_par^2 / 2 `sigma_par`^2), with
    lengths in Mpc/h. `tolerance` bounds the relative residual of the noise-whitened system.
    """

    variance: float | None = None
    sigma_perp: float | None = None
    sigma_par: float | None = None
    tolerance: float = 1e-5
    max_iterations: int = 10_000

    TUNED: ClassVar = ("variance", "sigma_perp", "sigma_par")

    def settled(self, sightlines: Sightlines) -> Self:
        sigma_perp = self.sigma_perp or sightlines.spacing
        sigma_par = self.sigma_par or max(2.0, 2 * sightlines.resolution_sigma, 0.8 * sigma_perp)
        variance = self.variance or forest_variance(sightlines.redshift, sigma_par)
        return replace(self, variance=variance, sigma_perp=sigma_perp, sigma_par=sigma_par)

    def bytes_for(self, sightlines: Sightlines, size: tuple[float, ...], pixels: int) -> float:
        nodes = np.divide(size, self._lengths(sightlines)) * NODES_PER_LENGTH + SPLINE_ORDER
        return _bytes_for(nodes, pixels)

    def reach(self, sightlines: Sightlines) -> float:
        return 8 * max(self._lengths(sightlines)[0], sightlines.spacing / 4)

    def _lengths(self, sightlines: Sightlines) -> tuple[float, ...]:
        settings = self.settled(sightlines).numbers()
        return settings["sigma_perp"], settings["sigma_perp"], settings["sigma_par"]

    def estimator(self, sightlines: Sightlines, box: Box, xp: Namespace) -> Estimator:
        variance = self.settled(sightlines).numbers()["variance"]
        prior = GaussianCovariance(sightlines.position, self._lengths(sightlines), xp)
        # In these units the prior has a height of 1.
        sigma = sightlines.sigma.astype(float) / math.sqrt(variance)
        noise = Noise(sightlines, sigma, xp)
        power = _line_power(*self._lengths(sightlines)[1:])
        rough_inverse = rough_inverse_for(sightlines, 1 / sigma, power, np.zeros(sightlines.count))

        def estimate(delta: FloatArray) -> Estimate:
            task = "The Wiener filter"
            limits = self.tolerance, self.max_iterations
            weights, iterations = solve_with_noise(
                prior.at_pixels, noise, delta, task, *limits, rough_inverse
            )
            return Estimate(prior.on_map(weights, box), iterations, weights)

        return estimate


def forest_variance(redshift: float, length: float) -> float:
    """The prior variance of delta, for a line-of-sight correlation `length` in Mpc/h.

    The ORCA paper's 0.082 is for 2 Mpc/h at z = 2.5. The forest's 1D power is flat on larger
    scales, so the variance falls as 1 / length. It grows with redshift as measured in BOSS.
    """
    return 0.082 * (2 / max(length, 2)) * power_growth(redshift, 2.5)


def _line_power(sigma_perp: float, sigma_par: float) -> LinePower:
    """The transform along the line of sight of a Gaussian covariance of height 1."""

    def shared(k_par: FloatArray, distance: FloatArray) -> FloatArray:
        along = math.sqrt(2 * np.pi) * sigma_par * np.exp(-0.5 * (k_par * sigma_par) ** 2)
        return np.outer(along, np.exp(-0.5 * (distance / sigma_perp) ** 2))

    return LinePower(shared, np.zeros_like)


class GaussianCovariance:
    """Sums over pixels of a unit-height Gaussian with the given sigma along each axis."""

    def __init__(self, position: FloatArray, sigmas: tuple[float, ...], xp: Namespace = np) -> None:
        self.xp = xp
        self.step = np.array(sigmas) / NODES_PER_LENGTH
        self.origin = position.min(axis=0) - (SPLINE_ORDER // 2 - 1) * self.step
        position = (position - self.origin) / self.step
        self.shape = tuple(int(last) + SPLINE_ORDER // 2 + 1 for last in position.max(axis=0))
        require_memory(
            "A Wiener filter with correlation lengths of "
            f"{sigmas[0]:.3g} and {sigmas[2]:.3g} Mpc/h",
            _bytes_for(self.shape, len(position)),
            "Raise `sigma_perp` and `sigma_par`, or map a part of the survey.",
        )
        self.pixels = pixel_operator(position, self.shape, SPLINE_ORDER, xp, "float64")
        bands = [_band(np.arange(nodes, dtype=float), nodes, splines=2) for nodes in self.shape]
        self.kernel = Separable(bands, xp, "float64")

    def at_pixels(self, values: Array) -> Array:
        """C_DD times one value per pixel."""
        return self.pixels.gather(self.kernel(self.pixels.scatter(values)))

    def on_map(self, values: Array, box: Box) -> Array:
        """C_MD times one value per pixel."""
        centres = [(box.centres(axis) - self.origin[axis]) / self.step[axis] for axis in range(3)]
        bands = [_band(at, nodes, splines=1) for at, nodes in zip(centres, self.shape, strict=True)]
        to_map = Separable(bands, self.xp)
        return to_map(self.xp.astype(self.pixels.scatter(values), self.xp.float32))


def _bytes_for(nodes: Iterable[float], pixels: int) -> float:
    return 40 * math.prod(map(float, nodes)) + 800.0 * pixels


def _band(at: FloatArray, nodes: int, splines: int) -> Band:
    """The Gaussian between positions `at` and the nodes, with this many `splines` divided out."""
    reach = math.ceil(REACH * NODES_PER_LENGTH)
    nearest = np.rint(at).astype(int)
    offsets = np.arange(-reach, reach + 1)
    # The inverse Fourier transform is a sum, with a period too long for the Gaussian to wrap.
    frequency = np.arange(-2 * reach, 2 * reach + 1) / (4 * reach + 1)
    spectrum = np.exp(-2 * (np.pi * frequency * NODES_PER_LENGTH) ** 2)
    spectrum /= spectrum.sum() * np.sinc(frequency) ** (SPLINE_ORDER * splines)
    waves = 2j * np.pi * frequency
    shifted_spectrum = np.exp(np.outer(nearest - at, waves)) * spectrum
    weights = (shifted_spectrum @ np.exp(np.outer(waves, offsets))).real
    columns = nearest[:, None] + offsets
    on_mesh = (columns >= 0) & (columns < nodes)
    return Band(columns.clip(0, nodes - 1), np.where(on_mesh, weights, 0))
