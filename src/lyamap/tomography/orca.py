"""ORCA (Li, Horowitz & Cai 2021): the flux s that minimises

    k1 |S s - s|^2 + (R s - d)^T N^-1 (R s - d)
        + k2 sum clip(s, 1, inf) + k3 sum clip(s, 0, alpha) + k0 |s - mean|^2

for a Gaussian smoothing S that narrows in stages. Each stage is solved on a mesh as coarse as its
smoothing. The k0 term is not in the paper. Without it nothing holds the flux far from the
sightlines, and the k3 term drags it to 0.
"""

import math
import operator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from lyamap.core.arrays import Array, FloatArray, Namespace
from lyamap.core.box import Box
from lyamap.core.errors import InputError
from lyamap.core.sightlines import Sightlines
from lyamap.numerics.separable import gaussian_smoothing, resampling
from lyamap.numerics.threads import by_planes
from lyamap.tomography.method import Estimate, Estimator, Method
from lyamap.tomography.pixels import pixel_operator
from lyamap.tomography.solvers import Noise, accelerated_descent, dot

# Each stage's smoothing and cell, in units of the final smoothing.
STAGES = ((2.5, 2.5), (2.0, 2.0), (1.5, 2.0), (1.0, 2.0), (1.0, 1.0))
PAPER_SMOOTHING = 0.5  # Mpc/h
DEFAULT_ALPHA = 0.375  # times the mean flux


@dataclass(frozen=True, kw_only=True)
class Orca(Method):
    """Settings of ORCA. Those left as None come from the survey.

    `smoothing_sigma` is the last stage's, in Mpc/h. `k0` to `k3` are for cells of that size, and
    are rescaled for the mesh in use. `alpha` is a flux. `tolerance` bounds the rms change of flux
    in one iteration.
    """

    k0: float | None = None
    k1: float = 70.0
    k2: float = 0.3
    k3: float = 0.025
    alpha: float | None = None
    smoothing_sigma: float | None = None
    tolerance: float = 1e-4
    max_iterations: int = 2000

    TUNED: ClassVar = ("k1", "k0", "k2", "k3", "alpha")
    MAY_BE_ZERO: ClassVar = ("k0", "k2", "k3", "alpha")

    def estimator(self, sightlines: Sightlines, box: Box, xp: Namespace) -> Estimator:
        settings = self.settled(sightlines)

        def estimate(delta: FloatArray) -> Estimate:
            flux, loss, iterations = settings.minimise(replace(sightlines, delta=delta), box, xp)
            if loss.box != box:
                flux = resampling(loss.box, box, xp)(flux)
            return Estimate(flux / sightlines.mean_flux - 1, iterations)

        return estimate

    def bytes_for(self, sightlines: Sightlines, size: tuple[float, ...], pixels: int) -> float:
        cell = self.settled(sightlines).numbers()["smoothing_sigma"]
        return 80.0 * math.prod(side / cell + 2 for side in size) + 300 * pixels

    def settled(self, sightlines: Sightlines) -> Self:
        sigma = self.smoothing_sigma or max(PAPER_SMOOTHING, sightlines.spacing / 5)
        mean_flux = sightlines.mean_flux
        alpha = DEFAULT_ALPHA * mean_flux if self.alpha is None else self.alpha
        if alpha >= mean_flux:
            raise InputError(
                f"alpha is {alpha:g}, but {sightlines.source} has a mean flux of {mean_flux:.3g}.\n"
                f"Give an alpha below the mean flux, such as {DEFAULT_ALPHA * mean_flux:.2g}."
            )
        # With this k0, the pull to the mean beats the k3 term's pull to 0 at any flux below alpha.
        k0 = max(0.025, self.k3 / (2 * (mean_flux - alpha))) if self.k0 is None else self.k0
        return replace(self, k0=k0, alpha=alpha, smoothing_sigma=sigma)

    def minimise(
        self, sightlines: Sightlines, box: Box, xp: Namespace = np
    ) -> tuple[Array, OrcaLoss, int]:
        """The flux on the last stage's mesh, that stage's loss, and all the stages' iterations."""
        settings = self.settled(sightlines)
        sigma = settings.smoothing_sigma
        assert sigma is not None
        meshes = [_mesh(sightlines.box_size, box, cell * sigma) for _, cell in STAGES]
        flux = xp.full(meshes[0].shape, sightlines.mean_flux, dtype=xp.float32)
        total = 0
        for number, ((stage, _), mesh) in enumerate(zip(STAGES, meshes, strict=True)):
            flux = resampling(meshes[max(0, number - 1)], mesh, xp)(flux)
            loss = OrcaLoss(sightlines, mesh, settings, stage, xp)
            task = f"ORCA stage {number + 1} of {len(STAGES)}"
            # Wider smoothings only lead the way, so they need not converge as far.
            tolerance = self.tolerance if stage == 1 else 5 * self.tolerance
            flux, iterations = accelerated_descent(
                loss.descend, flux, xp, task, tolerance, self.max_iterations
            )
            total += iterations
        return flux, loss, total


def _mesh(size: tuple[float, ...], box: Box, sigma: float) -> Box:
    """The mesh on which to solve for a map's box, with cells of about `sigma` Mpc/h.

    It is the box itself if its cells are near that, and otherwise a part of one over the survey.
    """
    if min(box.shape) > 1 and all(0.85 * sigma <= cell <= 1.1 * sigma for cell in box.cell_size):
        return box
    shape = tuple(max(2, cells) for cells in Box.covering(size, sigma).shape)
    return Box(size, shape).around(box)


class OrcaLoss:
    """The loss on one mesh, for a smoothing of `stage` times the final one."""

    def __init__(
        self,
        sightlines: Sightlines,
        box: Box,
        settings: Orca,
        stage: float = 1.0,
        xp: Namespace = np,
        dtype: str = "float32",
    ) -> None:
        settings = settings.settled(sightlines)
        assert settings.k0 is not None and settings.alpha is not None
        assert settings.smoothing_sigma is not None
        self.box, self.xp = box, xp
        self.alpha = settings.alpha
        self.mean_flux = sightlines.mean_flux
        volume = math.prod(box.cell_size) / settings.smoothing_sigma**3
        self.k0 = settings.k0 * volume
        self.k1 = settings.k1 * volume
        self.k2 = settings.k2 * volume
        self.k3 = settings.k3 * volume
        self.smooth = gaussian_smoothing(box, stage * settings.smoothing_sigma, xp, dtype)
        self.pixels = pixel_operator(box.in_cells(sightlines.position), box.shape, 2, xp, dtype)
        self.observed = xp.asarray(sightlines.mean_flux * (1 + sightlines.delta.astype(dtype)))
        self.noise = Noise(sightlines, sightlines.mean_flux * sightlines.sigma.astype(dtype), xp)
        self._buffers = [xp.empty(box.shape, dtype=self.observed.dtype) for _ in range(3)]
        # Each row's sum in the Hessian bounds the curvature, so this step cannot overshoot. It is
        # short only on the sightlines.
        self.step = 0.5 / (self.k0 + self.k1 + self.pixels.scatter(self.noise.weight**2))

    def value(self, flux: Array) -> float:
        """The loss, less the constant that the k2 term has where no flux is above 1."""
        xp = self.xp
        rough = flux - self.smooth(flux)
        misfit = self._misfit(flux)
        clips = self.k2 * xp.clip(flux - 1, 0.0, None) + self.k3 * xp.clip(flux, 0.0, self.alpha)
        squares = self.k1 * dot(rough, rough, xp) + dot(misfit, misfit, xp)
        penalties = clips + self.k0 * (flux - self.mean_flux) ** 2
        return squares + float(xp.sum(penalties, dtype=xp.float64))

    def gradient(self, flux: Array) -> Array:
        """The derivative of the loss by the flux in each cell."""
        above_one = self.xp.astype(flux > 1, flux.dtype)
        above_zero = self.xp.astype(flux > 0, flux.dtype)
        slope = self._slope(flux, *self._couplings(flux))
        return slope + self.k2 * above_one + self.k3 * above_zero

    def descend(self, flux: Array, out: Array | None = None) -> Array:
        """One gradient step, in which a cell that would cross the kink at 0 or 1 stops on it."""
        xp = self.xp

        def move(step: Array, flux: Array, *couplings: Array) -> Array:
            flux = flux - step * self._slope(flux, *couplings)
            flux = xp.maximum(flux - self.k3 * step, xp.minimum(flux, xp.zeros_like(flux)))
            return xp.maximum(flux - self.k2 * step, xp.minimum(flux, xp.ones_like(flux)))

        return by_planes(move, self.step, flux, *self._couplings(flux), out=out)

    def _couplings(self, flux: Array) -> tuple[Array, Array, Array]:
        """The parts of the gradient that join cells: (1 - S) s, S (1 - S) s and the data term."""
        rough, smoothed, data = self._buffers
        rough = by_planes(operator.sub, flux, self.smooth(flux, smoothed), out=rough)
        pull = 2 * self.noise.weight * self._misfit(flux)
        return rough, self.smooth(rough, smoothed), self.pixels.scatter(pull, data)

    def _misfit(self, flux: Array) -> Array:
        return self.noise.whiten(self.pixels.gather(flux) - self.observed)

    def _slope(self, flux: Array, rough: Array, smoothed: Array, data: Array) -> Array:
        """The gradient of the loss, but for its terms k2 max(s, 1) + k3 max(s, 0).

        The rest of the k3 term follows from clip(s, 0, a) = max(s, 0) - max(s, a) + a.
        """
        squares = 2 * self.k1 * (rough - smoothed) + 2 * self.k0 * (flux - self.mean_flux) + data
        return squares - self.k3 * self.xp.astype(flux > self.alpha, flux.dtype)
