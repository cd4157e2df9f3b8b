"""What every reconstruction method offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from lyamap.core.arrays import Array, FloatArray, Namespace
from lyamap.core.box import Box
from lyamap.core.errors import InputError, require_positive
from lyamap.core.sightlines import Sightlines
from lyamap.tomography.prior import ForestSpectrum
from lyamap.tomography.prior_fit import fitted_spectrum


class Estimate(NamedTuple):
    """A `map`, and the solver's `iterations`. A linear filter also gives each pixel's `weights`.

    They are the inverse of the data's covariance times the deltas, so that delta . weights is the
    chi-squared of the data under the filter's model.
    """

    map: Array
    iterations: int
    weights: Array | None = None


Estimator: TypeAlias = Callable[[FloatArray], Estimate]
"""From one delta for each pixel to the map."""


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """A method's settings. Those that are None come from the survey."""

    tolerance: float
    max_iterations: int

    TUNED: ClassVar[tuple[str, ...]]
    MAY_BE_ZERO: ClassVar[tuple[str, ...]] = ()
    IS_POSTERIOR_MEAN: ClassVar[bool] = False  # for a Gaussian field with its `spectrum`
    ROUGH_TOLERANCE: ClassVar[float] = 1e-3

    def __post_init__(self) -> None:
        for name, value in self.numbers().items():
            require_positive(name, value, or_zero=name in self.MAY_BE_ZERO)
        if self.tolerance > 0.1:
            raise InputError(
                f"tolerance is {self.tolerance:g}, at which a map means nothing. Give at most 0.1."
            )

    def numbers(self) -> dict[str, Any]:
        """The settings that have a number."""
        values = {setting.name: getattr(self, setting.name) for setting in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Real)}

    def recorded(self) -> dict[str, Any]:
        """The settings that a map's file keeps."""
        return self.numbers()

    def spectrum(self, sightlines: Sightlines) -> ForestSpectrum:
        """The flux power with which surveys are simulated, to find the map's errors."""
        return fitted_spectrum(
            ForestSpectrum(sightlines.redshift, sightlines.mean_flux), sightlines
        )

    def bounded(self, delta: FloatArray, ceiling: FloatArray) -> FloatArray:
        """The map within physical bounds, given the delta at which the flux is 1.

        The published methods leave their maps as they are.
        """
        return delta

    def rough(self) -> Self:
        """These settings for random draws, which are noisy anyway, so solves can stop sooner."""
        loosest = max(self.tolerance, self.ROUGH_TOLERANCE)
        return replace(self, tolerance=min(25 * self.tolerance, loosest))

    def settled(self, sightlines: Sightlines) -> Self:
        """These settings, with the survey's defaults for those not given."""
        return self

    @abstractmethod
    def bytes_for(self, sightlines: Sightlines, size: tuple[float, ...], pixels: int) -> float:
        """The solver's memory for a part of the survey of `size` Mpc/h, with this many pixels."""

    def reach(self, sightlines: Sightlines) -> float:
        """The transverse distance in Mpc/h beyond which a pixel hardly changes the map."""
        return 8 * max(sightlines.spacing, 2.0)

    @abstractmethod
    def estimator(self, sightlines: Sightlines, box: Box, xp: Namespace) -> Estimator:
        """The map in the box's cells, as a function of the deltas at this survey's pixels."""
