"""Quasars behind a periodic mock, and the transmission along their sightlines."""

import math
from dataclasses import dataclass

import numpy as np

from lyamap.core.absorption import observed_mean_flux
from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.cosmology import LIGHT_SPEED, LYMAN_ALPHA
from lyamap.core.errors import InputError, require_memory, require_positive
from lyamap.core.grid import Grid
from lyamap.core.sky import ComovingFrame, angles, directions
from lyamap.numerics.filters import gaussian_filter
from lyamap.tomography.skewers import Deepening, sample

WIDEST = 5.0  # degrees from the centre, at which the box's line of sight changes the quadrupole by 1%
TRACERS = ("dm_density", "hii_density")
LOWEST_REDSHIFT, HIGHEST_REDSHIFT, REDSHIFT_FOLD = 2.1, 3.6, 0.55  # numbers fall by e over the last
BIAS, BIAS_SMOOTHING, CANDIDATES = 3.5, 3.0, 30  # the smoothing is in Mpc/h
BLUEST, WAVELENGTH_STEP = 3470.0, 0.2  # Angstrom
MEASURED_SKEWERS, FEW_SKEWERS, REDSHIFT_BIN = 2000, 5, 0.15


@dataclass(frozen=True, eq=False)
class Quasars:
    """Angles in degrees, the observed `redshift`, that without the peculiar velocity, and unique IDs."""

    ra: FloatArray
    dec: FloatArray
    redshift: FloatArray
    cosmological_redshift: FloatArray
    id: IntArray


def draw_quasars(matter: Grid, frame: ComovingFrame, radius: float, density: float, seed: int) -> Quasars:
    """`density` quasars per square degree within `radius` degrees, linearly biased tracers of the smoothed matter."""
    require_positive("quasar_density", density)
    require_positive("radius", radius)
    require_narrow(radius, "Lower --radius")
    if not (tracer := next((name for name in TRACERS if name in matter), None)):
        raise InputError(f"{matter.source} has no {' or '.join(TRACERS)}. Give --dark-matter or --quasars.")
    count, rng = max(1, round(density * math.pi * radius**2)), np.random.default_rng(seed)
    require_memory(f"Drawing {count:.3g} quasars", 200.0 * CANDIDATES * count, "Lower --quasar-density.")
    height, turn, rank = rng.random((3, CANDIDATES * count))
    cosine = 1 - height * (1 - math.cos(math.radians(radius)))
    sine, turn = np.sqrt(1 - cosine**2), 2 * np.pi * turn
    ra, dec = angles(np.column_stack([sine * np.cos(turn), sine * np.sin(turn), cosine]) @ frame.axes)
    tail = math.exp((LOWEST_REDSHIFT - HIGHEST_REDSHIFT) / REDSHIFT_FOLD)
    redshift = LOWEST_REDSHIFT - REDSHIFT_FOLD * np.log(1 - rank * (1 - tail))
    position = frame.to_box(ra, dec, redshift)

    smooth = gaussian_filter(min(BIAS_SMOOTHING / matter.box.cell_size[0], 4.0))(matter.contrast(tracer))
    weight = np.maximum(1 + BIAS * sample(matter.box, smooth, position), 1e-9).astype(float)
    chosen = rng.choice(len(weight), count, replace=False, p=weight / weight.sum())
    moving = "dm_velocity_z" in matter
    speed = sample(matter.box, matter["dm_velocity_z"], position[chosen]) if moving else np.zeros(count)
    observed = redshift[chosen] + (1 + redshift[chosen]) * speed / LIGHT_SPEED
    return Quasars(ra[chosen], dec[chosen], observed, redshift[chosen], np.arange(1, count + 1))


def centred_on(quasars: Quasars, omega_m: float) -> ComovingFrame:
    """The frame whose z axis points at the middle of a catalogue."""
    vectors = directions(quasars.ra, quasars.dec)
    frame = ComovingFrame.about(vectors, omega_m)
    require_narrow(math.degrees(math.acos(np.clip(np.min(vectors @ frame.axes[2]), -1, 1))), "Split the catalogue")
    return frame


def require_narrow(radius: float, remedy: str) -> None:
    """Refuse a field in which one axis of the box cannot stand for every quasar's line of sight."""
    if radius > WIDEST:
        raise InputError(
            f"The field reaches {radius:.3g} degrees from its centre, but a mock's velocities act along one axis, "
            f"which holds only to {WIDEST:g} degrees.\n{remedy}, and export each patch on its own."
        )


class Transmission:
    """Skewers through a repeating flux grid, on one grid of observed `wavelength` in Angstrom."""

    def __init__(
        self, grid: Grid, field: str, frame: ComovingFrame, quasars: Quasars, law: tuple[float, float]
    ) -> None:
        if not grid.box.periodic:
            raise InputError(f"{grid.source} is not periodic, so it cannot be repeated. Export a periodic mock.")
        self.box, self.flux, self.frame = grid.box, grid[field], frame
        reddest = max(LYMAN_ALPHA * (1 + quasars.redshift.max()), BLUEST) + 10
        self.wavelength = BLUEST + WAVELENGTH_STEP * np.arange(math.ceil((reddest - BLUEST) / WAVELENGTH_STEP))
        self.redshift = self.wavelength / LYMAN_ALPHA - 1
        self.powers = Deepening(grid, field).powers(self.redshift, law)
        self.powers *= self._correction(quasars, observed_mean_flux(self.redshift, law))

    def _correction(self, quasars: Quasars, wanted: FloatArray) -> FloatArray:
        """The factor on the optical depth that gives these skewers the wanted mean, in broad bins of redshift.

        Quasars sit in dense gas, which their skewers meet again each time that the box repeats. Where the skewers are
        too few to measure that, the factor stays near 1.
        """
        some = slice(None, None, len(quasars.ra) // MEASURED_SKEWERS + 1)
        flux = self(quasars.ra[some], quasars.dec[some], quasars.redshift[some]).clip(1e-20)
        count = np.sum(self.redshift < quasars.redshift[some, None], axis=0)
        excess, slope = np.sum(flux - 1, axis=0) + count * (1 - wanted), -np.sum(flux * np.log(flux), axis=0)
        index = ((self.redshift - self.redshift[0]) / REDSHIFT_BIN).astype(int)
        redshift, excess, slope, count, width = (
            np.bincount(index, values) for values in (self.redshift, excess, slope, count, np.ones(len(index)))
        )
        steps = excess / np.maximum(slope, 1e-9) * count / (count + FEW_SKEWERS * width)
        return np.exp(np.interp(self.redshift, redshift / width, steps.clip(-0.3, 0.3))).astype(np.float32)

    def __call__(self, ra: FloatArray, dec: FloatArray, redshift: FloatArray) -> FloatArray:
        """The flux as (quasars, wavelengths). It is 1 redward of each quasar's Lyman-alpha line."""
        require_memory(f"A file of {len(ra)} skewers", 16.0 * len(ra) * len(self.redshift), "Raise --nside.")
        flux = np.ones((len(ra), len(self.redshift)), np.float32)
        for start in range(0, len(ra), 64):
            line, pixel = np.nonzero(self.redshift < redshift[start : start + 64, None])
            position = self.frame.to_box(ra, dec, self.redshift[pixel], start + line)
            flux[start + line, pixel] = sample(self.box, self.flux, position).clip(0, 1) ** self.powers[pixel]
        return flux
