"""The flat Lambda-CDM background and the growth of structure in it, at any array of redshifts."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError

LYMAN_ALPHA = 1215.67  # Angstrom
LIGHT_SPEED = 299792.458  # km/s
HIGHEST_REDSHIFT = 10.0  # of anything on the sky

Values = TypeVar("Values", float, FloatArray)
Curve = Callable[[FloatArray | float], FloatArray]


@dataclass(frozen=True)
class Cosmology:
    """A flat Lambda-CDM cosmology. Its methods take one redshift or an array of them.

    Parameters
    ----------
    omega_m
        The density of all matter today, over the critical density.
    hubble
        h = H0 / (100 km/s/Mpc).
    omega_b
        The density of baryons today, over the critical density. By default it is not known.

    Examples
    --------
    >>> import lyamap
    >>> cosmology = lyamap.Cosmology(omega_m=0.3, hubble=0.685)
    >>> round(cosmology.matter_fraction(2.0), 3)
    0.92
    """

    omega_m: float
    hubble: float
    omega_b: float | None = None

    def __post_init__(self) -> None:
        if not 0 < self.omega_m <= 1:
            raise InputError(f"omega_m is {self.omega_m:g}. Give a value above 0 and at most 1.")
        if not 0 < self.hubble < 2:
            raise InputError(f"hubble is {self.hubble:g}. Give H0 / (100 km/s/Mpc), such as 0.7.")

    def hubble_rate(self, redshift: Values) -> Values:
        """The expansion rate H(z).

        Parameters
        ----------
        redshift
            One redshift, or an array of them.

        Returns
        -------
        float or ndarray
            H(z) in km/s per Mpc/h.

        Examples
        --------
        >>> import lyamap
        >>> round(lyamap.Cosmology(0.3, 0.685).hubble_rate(2.0), 1)
        296.6
        """
        return 100 * (self.omega_m * (1 + redshift) ** 3 + 1 - self.omega_m) ** 0.5

    def matter_fraction(self, redshift: Values) -> Values:
        """Omega_m(z)."""
        return self.omega_m * (1 + redshift) ** 3 * (100 / self.hubble_rate(redshift)) ** 2

    def length_per_velocity(self, redshift: Values) -> Values:
        """Line-of-sight displacement in comoving Mpc/h for each km/s of peculiar velocity."""
        return (1 + redshift) / self.hubble_rate(redshift)

    def length_per_angstrom(self, redshift: Values) -> Values:
        """Comoving Mpc/h along the forest for each Angstrom of observed wavelength."""
        return LIGHT_SPEED / (LYMAN_ALPHA * self.hubble_rate(redshift))

    def distance(self, redshift: FloatArray | float) -> FloatArray:
        """The comoving distance to a redshift.

        Parameters
        ----------
        redshift
            One redshift, or an array of them, from 0 to 10.

        Returns
        -------
        ndarray
            The distance in Mpc/h.

        Examples
        --------
        >>> import lyamap
        >>> print(lyamap.Cosmology(0.3, 0.685).distance(2.0).round())
        3626.0
        """
        to_distance, _ = _distance_curves(self.omega_m)
        return to_distance(redshift)

    def redshift_at(self, distance: FloatArray | float) -> FloatArray:
        """The redshift at a comoving distance.

        Parameters
        ----------
        distance
            One distance, or an array of them, in Mpc/h.

        Returns
        -------
        ndarray
            The redshift, which is clipped to the range from 0 to 10.

        Examples
        --------
        >>> import lyamap
        >>> print(lyamap.Cosmology(0.3, 0.685).redshift_at(3626).round(2))
        2.0
        """
        _, to_redshift = _distance_curves(self.omega_m)
        return to_redshift(distance).clip(0, HIGHEST_REDSHIFT)

    def growth_factor(self, redshift: Values) -> Values:
        """The growing mode D of linear density perturbations.

        Parameters
        ----------
        redshift
            One redshift, or an array of them.

        Returns
        -------
        float or ndarray
            D, which is 1 today.

        Examples
        --------
        >>> import lyamap
        >>> round(lyamap.Cosmology(0.3, 0.685).growth_factor(2.0), 3)
        0.421
        """
        return self._suppression(redshift) / self._suppression(0.0) / (1 + redshift)

    def growth_rate(self, redshift: Values) -> Values:
        """The linear growth rate.

        Parameters
        ----------
        redshift
            One redshift, or an array of them.

        Returns
        -------
        float or ndarray
            f = d ln D / d ln a, where a is the scale factor.

        Examples
        --------
        >>> import lyamap
        >>> round(lyamap.Cosmology(0.3, 0.685).growth_rate(2.0), 2)
        0.96
        """
        return self.matter_fraction(redshift) * (2.5 / self._suppression(redshift) - 1.5)

    def second_order_growth(self, redshift: Values) -> tuple[Values, Values]:
        """The growth E = -3/7 D^2 Omega_m^(-1/143) of the second-order displacement, and dE/dD."""
        growth = self.growth_factor(redshift)
        matter = self.matter_fraction(redshift)
        second = -3 / 7 * growth**2 * matter ** (-1 / 143)
        exponent = 2 + 3 * (1 - matter) / (143 * self.growth_rate(redshift))
        return second, exponent * second / growth

    def _suppression(self, redshift: Values) -> Values:
        """The growing mode over the scale factor, which is 1 at early times."""
        from scipy.special import hyp2f1

        value = hyp2f1(1 / 3, 1, 11 / 6, (1 - 1 / self.omega_m) / (1 + redshift) ** 3)
        return value if np.ndim(value) else value.item()


FIDUCIAL = Cosmology(0.3, 0.685, 0.047)  # that of the simulations that ship with the package


@functools.cache
def _distance_curves(omega_m: float) -> tuple[Curve, Curve]:
    """Distance against redshift, and the inverse.

    They are splines through the closed form, which is slower on many pixels and has no inverse.
    """
    from scipy.interpolate import CubicSpline
    from scipy.special import hyp2f1

    redshift = np.linspace(0, HIGHEST_REDSHIFT, 2001)
    dark_energy = (1 - 1 / omega_m) / (1 + redshift) ** 3
    horizon = hyp2f1(1 / 6, 1 / 2, 7 / 6, dark_energy) / np.sqrt(omega_m * (1 + redshift))
    distance = 2 * LIGHT_SPEED / 100 * (horizon[0] - horizon)
    return CubicSpline(redshift, distance), CubicSpline(distance, redshift)
