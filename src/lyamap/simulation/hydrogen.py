"""Hydrogen in the intergalactic medium: its density, temperature and neutral fraction."""

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.cosmology import Cosmology

HYDROGEN_FRACTION = 0.76  # of the gas, by mass
# For each hydrogen nucleus, when all the gas is ionised.
ELECTRONS = 1 + (1 - HYDROGEN_FRACTION) / (2 * HYDROGEN_FRACTION)
HYDROGEN_MASS = 1.6735e-24  # g
BOLTZMANN = 1.380649e-16  # erg/K
MEGAPARSEC = 3.0856776e24  # cm
CRITICAL_DENSITY = 1.87834e-29  # h^2 g/cm^3
IONISATION_TEMPERATURE = 157821.0  # K, 13.6 eV


def hydrogen_at_critical(cosmology: Cosmology, redshift: float) -> float:
    """Hydrogen nuclei per proper cm^3 in gas whose comoving density is today's critical density."""
    today = HYDROGEN_FRACTION * CRITICAL_DENSITY * cosmology.hubble**2  # g/cm^3
    return today * (1 + redshift) ** 3 / HYDROGEN_MASS


def temperature_of(energy: FloatArray, electrons: FloatArray | float = ELECTRONS) -> FloatArray:
    """Temperature in K, from internal energy in (km/s)^2 and free electrons per hydrogen atom."""
    molecular_weight = 4 / (1 + HYDROGEN_FRACTION * (3 + 4 * electrons))
    return energy * (molecular_weight * (2 / 3 * 1e10 * HYDROGEN_MASS / BOLTZMANN))


def neutral_fraction(
    hydrogen: FloatArray, temperature: FloatArray, photoionisation: float
) -> FloatArray:
    """n_HI / n_H in ionisation equilibrium, for n_H in 1/cm^3, temperature in K and a rate in 1/s.

    The gas is optically thin, and its helium is fully ionised.
    """
    temperature = np.maximum(temperature, 1)
    per_photon = hydrogen / photoionisation
    recombination = per_photon * _recombination(temperature)
    both = recombination + per_photon * _collisional_ionisation(temperature)
    # The fraction x is the smaller root of both x^2 - middle x + recombination ELECTRONS = 0.
    # This form of the root does not lose precision by cancelling.
    middle = 1 + ELECTRONS * both + recombination
    linear = ELECTRONS * recombination / middle
    return np.minimum(2 * linear / (1 + np.sqrt(1 - 4 * linear * both / middle)), 1)


def _recombination(temperature: FloatArray) -> FloatArray:
    """Case A, in cm^3/s (Verner & Ferland 1996)."""
    low, high = np.sqrt(temperature / 3.148), np.sqrt(temperature / 7.036e5)
    return 7.982e-11 / low * np.exp(-0.252 * np.log(1 + low) - 1.748 * np.log(1 + high))


def _collisional_ionisation(temperature: FloatArray) -> FloatArray:
    """In cm^3/s (Voronov 1997)."""
    # The rate is nil already at the cap, which avoids slow subnormal numbers.
    ratio = np.minimum(IONISATION_TEMPERATURE / temperature, 50)
    return 2.91e-8 * np.exp(0.39 * np.log(ratio) - ratio) / (0.232 + ratio)
