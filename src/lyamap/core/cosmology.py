"""The flat Lambda-CDM background."""

import math
from dataclasses import dataclass

from lyamap.core.errors import InputError

LYMAN_ALPHA = 1215.67  # Angstrom
LIGHT_SPEED = 299792.458  # km/s


@dataclass(frozen=True)
class Cosmology:
    """Density parameters today, and `hubble` = H0 / (100 km/s/Mpc)."""

    omega_m: float
    hubble: float
    omega_b: float | None = None

    def __post_init__(self) -> None:
        if not 0 < self.omega_m <= 1:
            raise InputError(f"omega_m is {self.omega_m:g}. Give a value above 0 and at most 1.")
        if not 0 < self.hubble < 2:
            raise InputError(f"hubble is {self.hubble:g}. Give H0 / (100 km/s/Mpc), such as 0.7.")

    def hubble_rate(self, redshift: float) -> float:
        """H(z) in km/s per Mpc/h."""
        return 100 * math.sqrt(self.omega_m * (1 + redshift) ** 3 + 1 - self.omega_m)

    def length_per_velocity(self, redshift: float) -> float:
        """Line-of-sight displacement in comoving Mpc/h for each km/s of peculiar velocity."""
        return (1 + redshift) / self.hubble_rate(redshift)

    def length_per_angstrom(self, redshift: float) -> float:
        """Comoving Mpc/h along the forest for each Angstrom of observed wavelength."""
        return LIGHT_SPEED / (LYMAN_ALPHA * self.hubble_rate(redshift))


FIDUCIAL = Cosmology(0.3, 0.685, 0.047)  # that of the simulations that ship with the package
