"""Quasars behind a periodic mock, and the transmission along their sightlines."""

import math

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import Box
from lyamap.core.cosmology import LIGHT_SPEED
from lyamap.core.errors import InputError, require_positive
from lyamap.core.grid import Grid
from lyamap.core.machine import require_memory
from lyamap.core.sky import ComovingFrame, angles, directions
from lyamap.forest.description import Forest
from lyamap.numerics.filters import gaussian_filter
from lyamap.numerics.random import stream_key
from lyamap.survey.pipeline import Spectra, contaminated
from lyamap.survey.skewers import MeanFluxScaling, Mosaic
from lyamap.survey.transmissions import BYTES_PER_SKEWER, GAS_REDSHIFT, Lines, Quasars, Skewers

WIDEST = 5.0  # degrees from the centre, where the box's line of sight changes the quadrupole by 1%
TRACERS = ("dm_density", "hii_density")
LOWEST_REDSHIFT, HIGHEST_REDSHIFT = 2.1, 3.6
REDSHIFT_FOLD = 0.55  # the step in redshift over which the number of quasars falls by e
BIAS = 3.5
BIAS_SMOOTHING = 3.0  # Mpc/h
CANDIDATES = 30  # random places for each quasar, among which the density chooses
ID_NSIDE, ID_REPEATS = 2**22, 2**10  # pixels of 0.05 arcseconds, and the quasars that one may hold
BATCH = 64  # skewers that are made at once


def ids_by_position(ra: FloatArray, dec: FloatArray) -> IntArray:
    """IDs that no quasar elsewhere on the sky can have, so that separate patches share none."""
    import astropy.units as u
    from astropy_healpix import HEALPix

    pixel = HEALPix(ID_NSIDE, "nested").lonlat_to_healpix(ra * u.deg, dec * u.deg)
    order = np.argsort(pixel, kind="stable")
    repeat = np.empty(len(pixel), np.int64)
    repeat[order] = np.arange(len(pixel)) - np.searchsorted(pixel[order], pixel[order])
    return pixel * ID_REPEATS + repeat + 1


def patch_mosaic(box: Box, frame: ComovingFrame, seed: int) -> Mosaic:
    """The copies of a box behind a patch of sky. Other patches get others, even from one seed."""
    return Mosaic(box, stream_key(seed, f"patch {patch_name(frame)}"))


def patch_name(frame: ComovingFrame) -> str:
    """A patch is known by its centre."""
    return f"{frame.ra % 360:08.4f}{frame.dec:+z08.4f}"


def draw_quasars(
    matter: Grid, frame: ComovingFrame, radius: float, density: float, seed: int
) -> Quasars:
    """`density` quasars per square degree, within `radius` degrees of the frame's centre.

    They are linearly biased tracers of the smoothed matter.
    """
    require_periodic(matter)
    require_positive("quasar_density", density)
    require_positive("radius", radius)
    require_narrow(radius, "Lower `radius`")
    tracer = next((name for name in TRACERS if name in matter), None)
    if tracer is None:
        raise InputError(
            f"{matter.source} has no {' or '.join(TRACERS)}. Give `dark_matter` or `quasars`."
        )
    count = max(1, round(density * math.pi * radius**2))
    mosaic = patch_mosaic(matter.box, frame, seed)
    rng = np.random.default_rng(mosaic.key)
    require_memory(
        f"Drawing {count:.3g} quasars", 200.0 * CANDIDATES * count, "Lower `quasar_density`."
    )
    height, turn, rank = rng.random((3, CANDIDATES * count))
    cosine = 1 - height * (1 - math.cos(math.radians(radius)))
    sine = np.sqrt(1 - cosine**2)
    turn = 2 * np.pi * turn
    ra, dec = angles(
        np.column_stack([sine * np.cos(turn), sine * np.sin(turn), cosine]) @ frame.axes
    )
    tail = math.exp((LOWEST_REDSHIFT - HIGHEST_REDSHIFT) / REDSHIFT_FOLD)
    redshift = LOWEST_REDSHIFT - REDSHIFT_FOLD * np.log(1 - rank * (1 - tail))
    position = frame.to_box(ra, dec, redshift)

    sigma = min(BIAS_SMOOTHING / matter.box.cell_size[0], 4.0)  # cells
    smooth = gaussian_filter(sigma)(matter.contrast(tracer))
    weight = np.maximum(1 + BIAS * mosaic(smooth, position), 1e-9).astype(float)
    chosen = rng.choice(len(weight), count, replace=False, p=weight / weight.sum())
    speed: FloatArray = np.zeros(count)
    if "dm_velocity_z" in matter:
        speed = mosaic(matter["dm_velocity_z"], position[chosen], odd=True)
    observed = redshift[chosen] + (1 + redshift[chosen]) * speed / LIGHT_SPEED
    ra, dec = ra[chosen], dec[chosen]
    return Quasars(ra, dec, observed, redshift[chosen], ids_by_position(ra, dec))


def centred_on(quasars: Quasars, omega_m: float) -> ComovingFrame:
    """The frame whose z axis points at the middle of a catalogue."""
    vectors = directions(quasars.ra, quasars.dec)
    frame = ComovingFrame.about(vectors, omega_m)
    least_cosine = np.clip(np.min(vectors @ frame.axes[2]), -1, 1)
    require_narrow(math.degrees(math.acos(least_cosine)), "Split the catalogue")
    return frame


def require_periodic(grid: Grid) -> None:
    """Refuse a grid whose copies cannot fill space."""
    if not grid.box.periodic:
        raise InputError(
            f"{grid.source} is not periodic, so it cannot be repeated. Export a periodic mock."
        )


def require_narrow(radius: float, remedy: str) -> None:
    """Refuse a patch so wide that one axis of the box cannot stand for every line of sight."""
    if radius > WIDEST:
        raise InputError(
            f"The field reaches {radius:.3g} degrees from its centre, but a mock's velocities act "
            f"along one axis, which holds only to {WIDEST:g} degrees.\n"
            f"{remedy}, and export each patch on its own."
        )


class Transmission:
    """Skewers through copies of a periodic flux grid."""

    def __init__(
        self,
        grid: Grid,
        field: str,
        frame: ComovingFrame,
        seed: int,
        reddest: float,
        law: tuple[float, float],
    ) -> None:
        require_periodic(grid)
        self.flux = grid[field]
        self.frame = frame
        self.mosaic = patch_mosaic(grid.box, frame, seed)
        self.redshift = GAS_REDSHIFT[: np.searchsorted(GAS_REDSHIFT, reddest) + 1]
        self.contaminants = [MeanFluxScaling(grid, field, law)]
        self.lines = Lines(Forest())

    def __call__(self, quasars: Quasars) -> Skewers:
        """The skewers to these quasars, in which silicon traces the flux itself."""
        size = 2.0 * BYTES_PER_SKEWER * len(quasars)
        require_memory(f"A file of {len(quasars)} skewers", size, "Raise `nside`.")
        skewers = Skewers.clear(quasars)
        for start in range(0, len(quasars), BATCH):
            rows = np.arange(start, min(start + BATCH, len(quasars)))
            line, pixel = np.nonzero(self.redshift < quasars.redshift[rows, None])
            position = self.frame.to_box(quasars.ra, quasars.dec, self.redshift[pixel], rows[line])
            flux = np.ones((len(rows), len(self.redshift)), np.float32)
            flux[line, pixel] = self.mosaic(self.flux, position)
            flux = contaminated(Spectra(flux, self.redshift), self.contaminants).flux
            self.lines.fill(skewers, rows, flux, flux)
        return skewers
