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
        k_factor = cosmology.hubble ** (k_power - 1)
        power_factor = cosmology.hubble ** (p_power + 3) / growth**2
        return np.array([k_factor, power_factor])


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A table of today's linear matter power spectrum, for `evolve`.

    Call it with wavenumbers to interpolate the power.

    Parameters
    ----------
    k
        Wavenumbers in h/Mpc, in any order.
    power
        The power at each, in (Mpc/h)^3.
    source
        What messages and files call it, by default "The spectrum table".
    stated
        The redshift and units that a file stated, which `read_spectrum` fills in. None by default.

    Examples
    --------
    >>> import lyamap
    >>> spectrum = lyamap.Spectrum(k=[0.1, 10.0], power=[5000.0, 0.5])
    >>> round(float(spectrum(1.0)))
    50
    """

    k: FloatArray = field(repr=False)
    power: FloatArray = field(repr=False)
    source: str = "The spectrum table"
    stated: Stated | None = field(default=None, repr=False)

    @classmethod
    def of_table(cls, k: FloatArray, power: FloatArray, stated: Stated, source: str) -> Spectrum:
        """A file's spectrum, converted in the default cosmology; `evolve` redoes it in its own."""
        require_positive("Its redshift", stated.redshift or 0, or_zero=True)
        k_factor, power_factor = stated.factors(FIDUCIAL)
        return cls(k * k_factor, power * power_factor, source, stated)

    def __post_init__(self) -> None:
        k = plain("k", self.k, "h/Mpc").astype(float)
        power = plain("P", self.power, "Mpc^3/h^3").astype(float)
        if k.ndim != 1 or k.shape != power.shape or len(np.unique(k)) < 2:
            raise InputError(
                f"{self.source} has fewer than two pairs of k and P. "
                "Give one power for each wavenumber."
            )
        for name, values in (("k", k), ("P", power)):
            bad = values[~(np.isfinite(values) & (values > 0))]
            if len(bad):
                raise InputError(
                    f"{self.source} has {name} = {bad[0]:g}. "
                    "Give k and P above 0, not their logarithms."
                )
        rows = np.unique(np.column_stack([k, power]), axis=0)
        repeats = rows[1:, 0][np.diff(rows[:, 0]) == 0]
        if len(repeats):
            raise InputError(
                f"{self.source} has two powers at k = {repeats[0]:g}. Keep only the rows for z = 0."
            )
        object.__setattr__(self, "k", rows[:, 0])
        object.__setattr__(self, "power", rows[:, 1])

    def __call__(self, k: FloatArray) -> FloatArray:
        """The power at any wavenumbers.

        It is a power law between rows, and has a typical spectrum's shape beyond them.

        Parameters
        ----------
        k
            Wavenumbers in h/Mpc.

        Returns
        -------
        numpy.ndarray
            The power in (Mpc/h)^3, with the shape of `k`.

        Examples
        --------
        >>> import lyamap
        >>> spectrum = lyamap.Spectrum(k=[0.1, 10.0], power=[5000.0, 0.5])
        >>> spectrum([0.1, 1.0]).round().tolist()
        [5000.0, 50.0]
        """
        return np.exp(np.interp(np.log(k), *self._logarithms))

    @functools.cached_property
    def _logarithms(self) -> tuple[FloatArray, FloatArray]:
        """ln k and ln P, extended by four decades at each end."""
        below = np.geomspace(1e-4, 1, 80) * self.k[0]
        above = np.geomspace(1, 1e4, 80) * self.k[-1]
        low, high = linear_power(below, FIDUCIAL), linear_power(above, FIDUCIAL)
        low = low[:-1] * self.power[0] / low[-1]
        high = high[1:] * self.power[-1] / high[0]
        k = np.concatenate([below[:-1], self.k, above[1:]])
        return np.log(k), np.log(np.concatenate([low, self.power, high]))

    @property
    def sigma_8(self) -> float:
        """The rms overdensity in spheres of 8 Mpc/h."""
        return sigma_8_of(self)

    def require_range(self, lowest: float, highest: float) -> None:
        """Refuse a table that falls far short of these wavenumbers in h/Mpc."""
        if self.k[0] > lowest * REACH or self.k[-1] < highest / REACH:
            raise InputError(
                f"{self.source} runs from k = {self.k[0]:.3g} to {self.k[-1]:.3g}, "
                f"but the box needs {lowest:.3g} to {highest:.3g} h/Mpc.\n"
                "Give a table that covers these, with k in its first column."
            )


def linear_spectrum(
    spectrum: Spectrum | str, cosmology: Cosmology, sigma_8: float | None, tilt: float | None
) -> Spectrum:
    """The given table, or the "built-in" or "camb" spectrum, scaled to `sigma_8`.

    By default a table is not scaled.
    """
    if isinstance(spectrum, str):
        tilt = TILT if tilt is None else tilt
        if not 0 < tilt < 2:
            raise InputError(f"tilt is {tilt:g}. Give the spectral index n_s, such as {TILT}.")
        if not 0 < baryon_fraction(cosmology) <= MOST_BARYONS:
            raise InputError(
                f"omega_b is {cosmology.omega_b:g}. "
                "Give a value above 0 and at most half of omega_m."
            )
        spectrum = SOURCES[choose("spectrum", spectrum, SOURCES)](cosmology, tilt)
        sigma_8 = SIGMA_8 if sigma_8 is None else sigma_8
    elif tilt is not None:
        raise InputError(
            f"{spectrum.source} sets the spectrum's shape, so a tilt has no effect. Leave it out."
        )
    stated = spectrum.stated
    if stated:
        k_factor, power_factor = stated.factors(cosmology) / stated.factors(FIDUCIAL)
        spectrum = Spectrum(spectrum.k * k_factor, spectrum.power * power_factor, spectrum.source)
        if sigma_8 is None:
            _require_usual_amplitude(spectrum, stated)
    if sigma_8 is not None:
        require_positive("sigma_8", sigma_8)
    found = spectrum.sigma_8 if sigma_8 is None else sigma_8
    lowest, highest = PLAUSIBLE_SIGMA_8
    if not lowest <= found <= highest:
        source = spectrum.source if sigma_8 is None else "The spectrum"
        raise InputError(
            f"{source} has sigma_8 = {found:.3g}.\nGive k in h/Mpc and P in (Mpc/h)^3 at z = 0, "
            f"or a sigma_8 from {lowest:g} to {highest:g}."
        )
    return replace(spectrum, power=spectrum.power * (found / spectrum.sigma_8) ** 2)


def _require_usual_amplitude(spectrum: Spectrum, stated: Stated) -> None:
    """Refuse a table that does not state its redshift or units, unless it looks like today's."""
    facts = {"redshift": stated.redshift, "units": stated.h_powers}
    unsaid = [name for name, value in facts.items() if value is None]
    if unsaid and not USUAL_SIGMA_8[0] <= spectrum.sigma_8 <= USUAL_SIGMA_8[1]:
        raise InputError(
            f"{spectrum.source} would have sigma_8 = {spectrum.sigma_8:.3g} today, "
            f"but does not state its {' or '.join(unsaid)}.\n"
            'Add header lines such as "# z = 1" and '
            '"# k [1/Mpc]  P [Mpc^3]", or give `sigma_8`.'
        )


def built_in(cosmology: Cosmology, tilt: float) -> Spectrum:
    """Eisenstein and Hu's smooth fit, with the baryon wiggles of the fiducial table.

    The wiggles are that table's departure from the fit, at the same k times the sound horizon.
    """
    k, power = np.loadtxt(FIDUCIAL_TABLE, unpack=True)
    moved = k * sound_horizon(FIDUCIAL) / sound_horizon(cosmology)
    strength = baryon_fraction(cosmology) / baryon_fraction(FIDUCIAL)
    departure = (power / linear_power(k, FIDUCIAL)) ** strength
    return Spectrum(moved, departure * linear_power(moved, cosmology, tilt=tilt), "built-in")


def from_camb(cosmology: Cosmology, tilt: float) -> Spectrum:
    """CAMB's spectrum of all matter, with massless neutrinos and CAMB's default amplitude."""
    camb = optional("camb", "camb", "A spectrum from CAMB")
    matter = cosmology.omega_m * cosmology.hubble**2
    baryons = baryon_fraction(cosmology)
    densities = {
        "H0": 100 * cosmology.hubble,
        "ombh2": matter * baryons,
        "omch2": matter * (1 - baryons),
    }
    try:
        settings = camb.set_params(
            **densities, mnu=0, ns=tilt, redshifts=[0], kmax=100, WantCls=False
        )
        results = camb.get_results(settings)
        power = results.get_matter_power_interpolator(nonlinear=False, extrap_kmax=1e3)
    except (camb.CAMBError, camb.CAMBValueError) as error:
        raise InputError(
            f"CAMB refused {cosmology}: {error}\nChange it, or use the built-in spectrum."
        ) from error
    return Spectrum(WAVENUMBERS, power.P(0, WAVENUMBERS), "camb")


SOURCES = {"built-in": built_in, "camb": from_camb}
