"""The matched filter: the posterior mean for the forest's spectrum and the survey's errors.

It allows for the spectrograph's resolution and for errors in the continuum, as well as for noise.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from lyamap.core.arrays import Array, FloatArray, Namespace
from lyamap.core.box import Box
from lyamap.core.grid import Grid
from lyamap.core.sightlines import Sightlines
from lyamap.tomography.gaussian_model import ForestModel
from lyamap.tomography.method import Estimator, Method
from lyamap.tomography.prior import ForestSpectrum
from lyamap.tomography.solvers import solve_with_noise


@dataclass(frozen=True, kw_only=True)
class Matched(Method):
    """Settings of the matched filter.

    The prior is the built-in flux spectrum, or that of the flux in `prior`, with its power times
    `amplitude`. `tolerance` bounds the relative residual of the noise-whitened system.
    """

    prior: Grid | None = None
    amplitude: float = 1.0
    tolerance: float = 1e-3
    max_iterations: int = 10_000

    TUNED: ClassVar = ("amplitude",)
    IS_POSTERIOR_MEAN: ClassVar = True

    def recorded(self) -> dict[str, Any]:
        return self.numbers() | ({"prior": self.prior.source} if self.prior else {})

    def bounded(self, delta: FloatArray, ceiling: FloatArray) -> FloatArray:
        return delta.clip(-1, ceiling)

    def spectrum(self, sightlines: Sightlines) -> ForestSpectrum:
        """The prior at the survey's redshift and mean flux."""
        spectrum = super().spectrum(sightlines)
        if self.prior:
            spectrum = spectrum.measured_on(self.prior)
        return replace(spectrum, bias=spectrum.bias * self.amplitude**0.5)

    def bytes_for(self, sightlines: Sightlines, size: tuple[float, ...], pixels: int) -> float:
        return ForestModel.bytes_for(sightlines, size, pixels)

    def estimator(self, sightlines: Sightlines, box: Box, xp: Namespace) -> Estimator:
        model = ForestModel(sightlines, box, self.spectrum(sightlines), xp)

        def estimate(delta: FloatArray) -> tuple[Array, int]:
            task = "The matched filter"
            weights, iterations = solve_with_noise(
                model.covariance, model.noise, delta, task, self.tolerance, self.max_iterations
            )
            return model.on_map(weights), iterations

        return estimate
