"""The matched filter: the posterior mean for the forest's spectrum and the survey's errors.

It allows for the spectrograph's resolution and for errors in the continuum, as well as for noise.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from lyamap.core.arrays import FloatArray, Namespace
from lyamap.core.box import Box
from lyamap.core.grid import Grid
from lyamap.core.sightlines import Sightlines
from lyamap.forest.description import Forest
from lyamap.tomography.gaussian_model import ForestModel
from lyamap.tomography.method import Estimate, Estimator, Method
from lyamap.tomography.preconditioner import rough_inverse_for
from lyamap.tomography.prior import ForestSpectrum
from lyamap.tomography.prior_fit import fitted_spectrum
from lyamap.tomography.sightline_layer import by_line
from lyamap.tomography.solvers import solve_with_noise


@dataclass(frozen=True, kw_only=True)
class Matched(Method):
    """Settings of the matched filter.

    The prior is the power of the `forest`, by default the real one, or that of the flux in `prior`,
    times `amplitude`. `sightline_power` multiplies the 1D power that sightlines do not share.
    Both are fitted to the survey by default, but a given `forest` or `prior` keeps its amplitude.
    `tolerance` bounds the relative residual of the noise-whitened system.
    """

    forest: Forest | None = None
    prior: Grid | None = None
    amplitude: float | None = None
    sightline_power: float | None = None
    tolerance: float = 1e-3
    max_iterations: int = 10_000

    TUNED: ClassVar = ("amplitude",)
    MAY_BE_ZERO: ClassVar = ("sightline_power",)
    IS_POSTERIOR_MEAN: ClassVar = True
    ROUGH_TOLERANCE: ClassVar = 0.025

    def recorded(self) -> dict[str, Any]:
        settings = self.numbers()
        if self.forest:
            settings["forest"] = self.forest.recorded()
        if self.prior:
            settings["prior"] = self.prior.source
        return settings

    def bounded(self, delta: FloatArray, ceiling: FloatArray) -> FloatArray:
        return delta.clip(-1, ceiling)

    def settled(self, sightlines: Sightlines) -> Self:
        if self.amplitude is not None and self.sightline_power is not None:
            return self
        is_free = self.amplitude is None and not (self.forest or self.prior)
        fitted = fitted_spectrum(self._spectrum(sightlines), sightlines, amplitude=is_free)
        power = fitted.sightline_power if self.sightline_power is None else self.sightline_power
        return replace(self, amplitude=fitted.amplitude, sightline_power=power)

    def spectrum(self, sightlines: Sightlines) -> ForestSpectrum:
        """The prior at the survey's redshift and mean flux."""
        return self.settled(sightlines)._spectrum(sightlines)

    def _spectrum(self, sightlines: Sightlines) -> ForestSpectrum:
        numbers = (
            self.amplitude or 1.0,
            1.0 if self.sightline_power is None else self.sightline_power,
        )
        forest = self.forest or Forest()
        spectrum = ForestSpectrum(sightlines.redshift, sightlines.mean_flux, forest, *numbers)
        return spectrum.measured_on(self.prior) if self.prior else spectrum

    def bytes_for(self, sightlines: Sightlines, size: tuple[float, ...], pixels: int) -> float:
        return ForestModel.bytes_for(sightlines, size, pixels)

    def estimator(self, sightlines: Sightlines, box: Box, xp: Namespace) -> Estimator:
        model = ForestModel(sightlines, box, self.spectrum(sightlines), xp)
        offset = by_line(sightlines, "continuum_sigma") ** 2
        rough_inverse = rough_inverse_for(
            sightlines, 1 / sightlines.sigma, model.line_power, offset
        )

        def estimate(delta: FloatArray) -> Estimate:
            task = "The matched filter"
            limits = self.tolerance, self.max_iterations
            weights, iterations = solve_with_noise(
                model.covariance, model.noise, delta, task, *limits, rough_inverse
            )
            return Estimate(model.on_map(weights), iterations, weights)

        return estimate
