"""The linear matter power spectrum today: built in, from a table, or from CAMB."""

import functools
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.cosmology import FIDUCIAL, Cosmology
from lyamap.core.errors import InputError, choose, require_positive
from lyamap.core.fields import plain
from lyamap.core.linear_theory import (
    SIGMA_8,
    TILT,
    baryon_fraction,
    linear_power,
    sigma_8_of,
    sound_horizon,
)
from lyamap.core.optional import optional

FIDUCIAL_TABLE = Path(__file__).parents[1] / "data" / "linear_power.txt"
WAVENUMBERS = np.geomspace(1e-4, 100, 600)  # h/Mpc
REACH = 3.0  # the factor in k by which a table may be extended
MOST_BARYONS = 0.5  # of the matter
PLAUSIBLE_SIGMA_8 = (1e-6, 3.0)
USUAL_SIGMA_8 = (0.65, 0.95)


@dataclass(frozen=True)
class Stated:
    """What a table says of itself: its `redshift`, and the powers of h in its units of k and P."""

    redshift: float | None
    h_powers: tuple[float, float] | None

    def factors(self, cosmology: Cosmology) -> FloatArray:
        """The factors that turn its k and P into today's, in h/Mpc and (Mpc/h)^3."""
        k_power, p_power = self.h_powers or (1, -3)
        growth = cosmology.growth_factor(self.redshift or 0)
        return np.array(
            [cosmology.hubble ** (k_power - 1), cosmology.hubble ** (p_power + 3) / growth**2]
        )


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Today's linear `power` in (Mpc/h)^3 at wavenumbers `k` in h/Mpc. `source` is what messages and files call it."""

    k: FloatArray = field(repr=False)
    power: FloatArray = field(repr=False)
    source: str = "The spectrum table"
    stated: Stated | None = field(default=None, repr=False)

    @classmethod
    def of_table(cls, k: FloatArray, power: FloatArray, stated: Stated, source: str) -> "Spectrum":
        """A file's spectrum, converted in the default cosmology. `evolve` redoes that in its own."""
        require_positive("Its redshift", stated.redshift or 0, or_zero=True)
        k_factor, power_factor = stated.factors(FIDUCIAL)
        return cls(k * k_factor, power * power_factor, source, stated)

    def __post_init__(self) -> None:
        k = plain("k", self.k, "h/Mpc").astype(float)
        power = plain("P", self.power, "Mpc^3/h^3").astype(float)
        if k.ndim != 1 or k.shape != power.shape or len(np.unique(k)) < 2:
            raise InputError(
                f"{self.source} has fewer than two pairs of k and P. Give one power for each wavenumber."
            )
        for name, values in (("k", k), ("P", power)):
            if len(bad := values[~(np.isfinite(values) & (values > 0))]):
                raise InputError(
                    f"{self.source} has {name} = {bad[0]:g}. Give k and P above 0, not their logarithms."
                )
        rows = np.unique(np.column_stack([k, power]), axis=0)
        if len(repeats := rows[1:, 0][np.diff(rows[:, 0]) == 0]):
            raise InputError(
                f"{self.source} has two powers at k = {repeats[0]:g}. Keep only the rows for z = 0."
            )
        object.__setattr__(self, "k", rows[:, 0])
        object.__setattr__(self, "power", rows[:, 1])

    def __call__(self, k: FloatArray) -> FloatArray:
        """The power at any `k`: a power law between rows, and with a typical spectrum's shape beyond them."""
        return np.exp(np.interp(np.log(k), *self._logarithms))

    @functools.cached_property
    def _logarithms(self) -> tuple[FloatArray, FloatArray]:
        below, above = np.geomspace(1e-4, 1, 80) * self.k[0], np.geomspace(1, 1e4, 80) * self.k[-1]
        low, high = linear_power(below, FIDUCIAL), linear_power(above, FIDUCIAL)
        power = [
            low[:-1] * self.power[0] / low[-1],
            self.power,
            high[1:] * self.power[-1] / high[0],
        ]
        return np.log(np.concatenate([below[:-1], self.k, above[1:]])), np.log(
            np.concatenate(power)
        )

    @property
    def sigma_8(self) -> float:
        """The rms overdensity in spheres of 8 Mpc/h."""
        return sigma_8_of(self)

    def require_range(self, lowest: float, highest: float) -> None:
        """Refuse a table that falls far short of these wavenumbers in h/Mpc."""
        if self.k[0] > lowest * REACH or self.k[-1] < highest / REACH:
            raise InputError(
                f"{self.source} runs from k = {self.k[0]:.3g} to {self.k[-1]:.3g}, but the box needs {lowest:.3g} to "
                f"{highest:.3g} h/Mpc.\nGive a table that covers these, with k in its first column."
            )


def linear_spectrum(
    spectrum: Spectrum | str, cosmology: Cosmology, sigma_8: float | None, tilt: float | None
) -> Spectrum:
    """The given table, or the "built-in" or "camb" spectrum, scaled to `sigma_8`. By default a table is not scaled."""
    if isinstance(spectrum, str):
        if not 0 < (tilt := TILT if tilt is None else tilt) < 2:
            raise InputError(f"tilt is {tilt:g}. Give the spectral index n_s, such as {TILT}.")
        if not 0 < baryon_fraction(cosmology) <= MOST_BARYONS:
            raise InputError(
                f"omega_b is {cosmology.omega_b:g}. Give a value above 0 and at most half of omega_m."
            )
        spectrum = SOURCES[choose("spectrum", spectrum, SOURCES)](cosmology, tilt)
        sigma_8 = SIGMA_8 if sigma_8 is None else sigma_8
    elif tilt is not None:
        raise InputError(
            f"{spectrum.source} sets the spectrum's shape, so a tilt has no effect. Leave it out."
        )
    if stated := spectrum.stated:
        k_factor, power_factor = stated.factors(cosmology) / stated.factors(FIDUCIAL)
        spectrum = Spectrum(spectrum.k * k_factor, spectrum.power * power_factor, spectrum.source)
        if sigma_8 is None:
            _require_usual_amplitude(spectrum, stated)
    if sigma_8 is not None:
        require_positive("sigma_8", sigma_8)
    found = spectrum.sigma_8 if sigma_8 is None else sigma_8
    if not PLAUSIBLE_SIGMA_8[0] <= found <= PLAUSIBLE_SIGMA_8[1]:
        raise InputError(
            f"{spectrum.source if sigma_8 is None else 'The spectrum'} has sigma_8 = {found:.3g}.\n"
            "Give k in h/Mpc and P in (Mpc/h)^3 at z = 0, or a sigma_8 from {:g} to {:g}.".format(
                *PLAUSIBLE_SIGMA_8
            )
        )
    return replace(spectrum, power=spectrum.power * (found / spectrum.sigma_8) ** 2)


def _require_usual_amplitude(spectrum: Spectrum, stated: Stated) -> None:
    """A table that leaves its redshift or its units unsaid is believed only if it looks like today's."""
    unsaid = ["redshift"] * (stated.redshift is None) + ["units"] * (stated.h_powers is None)
    if unsaid and not USUAL_SIGMA_8[0] <= spectrum.sigma_8 <= USUAL_SIGMA_8[1]:
        raise InputError(
            f"{spectrum.source} would have sigma_8 = {spectrum.sigma_8:.3g} today, but does not state "
            f'its {" or ".join(unsaid)}.\nAdd header lines such as "# z = 1" and '
            '"# k [1/Mpc]  P [Mpc^3]", or give `sigma_8`.'
        )


def built_in(cosmology: Cosmology, tilt: float) -> Spectrum:
    """Eisenstein and Hu's smooth fit, times the fiducial spectrum's departure from it at the same k x sound horizon."""
    k, power = np.loadtxt(FIDUCIAL_TABLE, unpack=True)
    moved = k * sound_horizon(FIDUCIAL) / sound_horizon(cosmology)
    departure = (power / linear_power(k, FIDUCIAL)) ** (
        baryon_fraction(cosmology) / baryon_fraction(FIDUCIAL)
    )
    return Spectrum(moved, departure * linear_power(moved, cosmology, tilt=tilt), "built-in")


def from_camb(cosmology: Cosmology, tilt: float) -> Spectrum:
    """CAMB's spectrum of all matter, with massless neutrinos and CAMB's default amplitude."""
    camb = optional("camb", "camb", "A spectrum from CAMB")
    matter, baryons = cosmology.omega_m * cosmology.hubble**2, baryon_fraction(cosmology)
    densities = {
        "H0": 100 * cosmology.hubble,
        "ombh2": matter * baryons,
        "omch2": matter * (1 - baryons),
    }
    try:
        settings = camb.set_params(
            **densities, mnu=0, ns=tilt, redshifts=[0], kmax=100, WantCls=False
        )
        power = camb.get_results(settings).get_matter_power_interpolator(
            nonlinear=False, extrap_kmax=1e3
        )
    except (camb.CAMBError, camb.CAMBValueError) as error:
        raise InputError(
            f"CAMB refused {cosmology}: {error}\nChange it, or use the built-in spectrum."
        ) from error
    return Spectrum(WAVENUMBERS, power.P(0, WAVENUMBERS), "camb")


SOURCES = {"built-in": built_in, "camb": from_camb}
