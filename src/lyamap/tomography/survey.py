"""Mock surveys: noisy sightlines through a flux grid."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box, by
from lyamap.core.errors import InputError, choose, require_positive
from lyamap.core.fields import FLUX, quantity
from lyamap.core.grid import Grid, main_field
from lyamap.core.machine import require_memory
from lyamap.core.sightlines import Sightlines
from lyamap.numerics.random import settle_seed
from lyamap.numerics.threads import by_planes
from lyamap.tomography.imitation import continuum_errors, imitate


@dataclass(frozen=True)
class Survey:
    """How a survey samples the forest. Lengths are in Mpc/h, and S/N is the continuum's, per Angstrom.

    S/N is `snr_min` U^(-1 / `snr_slope`) for uniform U, capped at `snr_max`. Each sightline's continuum is off by
    a Gaussian fraction of width `continuum_scale` / (S/N) + `continuum_floor`.
    """

    spacing: float
    snr_min: float
    snr_max: float = 10.0
    snr_slope: float = 1.7
    resolution_sigma: float = 1.0
    continuum_scale: float = 0.205
    continuum_floor: float = 0.015

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            require_positive(name, value, or_zero=name.startswith(("resolution", "continuum")))
        if self.snr_min < 1e-6:
            raise InputError(f"snr_min is {self.snr_min:g}. Give at least 1e-6.")
        if self.snr_min > self.snr_max:
            raise InputError(f"snr_min is {self.snr_min:g}, above snr_max of {self.snr_max:g}. Raise --snr-max too.")


SURVEYS = {"pfs": Survey(2.5, 1.4), "tmt": Survey(1.0, 2.8), "clamato": Survey(2.37, 1.4)}


def observe(
    grid: Grid,
    survey: str | Survey | Sightlines = "pfs",
    *,
    field: str | None = None,
    seed: int | None = None,
    **changes: float,
) -> Sightlines:
    """Observe a flux grid along random parallel sightlines, with one pixel for each cell of depth.

    `survey` is "pfs", "tmt", "clamato" or a `Survey`, and `changes` replace its fields, such as `spacing` in Mpc/h.
    Given `Sightlines` as the survey, the mock has their positions, gaps and noise; on the sky, its optical depth is
    scaled to the observed mean flux at each redshift.
    `field` is by default `flux_redshift`, or `flux_real` in a grid that has only that.
    """
    field = field or flux_field(grid.fields)
    flux, box, seed = grid[field], grid.box, settle_seed(seed)
    if quantity(field) is not FLUX:
        raise InputError(f"{field} in {grid.source} is not a flux. Observe flux_redshift or flux_real.")
    if isinstance(survey, Sightlines):
        if changes:
            raise InputError(f"{survey.source} fixes the survey's settings. Leave out {', '.join(changes)}.")
        # A pixel averages over its own length, of which the cells and the interpolation already supply some.
        width = math.sqrt(survey.resolution_sigma**2 + max(survey.pixel_length**2 - 3 * box.cell_size[2] ** 2, 0) / 12)
        seen = by_planes(lambda planes: _smooth(planes, box, width).clip(0, 1), flux)
        return imitate(replace(grid, fields={field: seen}), field, survey, seed)
    plan = replace(SURVEYS[choose("survey", survey, SURVEYS)] if isinstance(survey, str) else survey, **changes)
    count, depth, mean_flux = _sightline_count(grid, plan.spacing), box.shape[2], grid.unit(field)

    rng = np.random.default_rng(seed)
    where = rng.random((count, 2)) * box.size[:2]
    snr = np.minimum(plan.snr_min * (1 - rng.random(count)) ** (-1 / plan.snr_slope), plan.snr_max)
    continuum_sigma = plan.continuum_scale / snr + plan.continuum_floor
    continuum = continuum_errors(continuum_sigma, rng)
    noise = math.sqrt(grid.cosmology.length_per_angstrom(grid.redshift) / box.cell_size[2]) / snr
    spectra = _smooth(_skewers(flux, box, where), box, plan.resolution_sigma)
    observed = spectra / (1 + continuum[:, None]) + noise[:, None] * rng.standard_normal((count, depth))

    return Sightlines(
        position=np.column_stack([where.repeat(depth, axis=0), np.tile(box.centres(2), count)]),
        delta=observed.ravel() / mean_flux - 1,
        sigma=(noise / mean_flux).repeat(depth),
        sightline=np.arange(count).repeat(depth),
        box_size=box.size,
        redshift=grid.redshift,
        mean_flux=mean_flux,
        resolution_sigma=plan.resolution_sigma,
        cosmology=grid.cosmology,
        columns={"continuum_sigma": continuum_sigma.astype(np.float32)},
        attributes={"seed": seed, "settings": {"field": field, **asdict(plan)}},
    )


def flux_field(present: Iterable[str]) -> str:
    """The flux that is observed when none is named."""
    return main_field([name for name in present if quantity(name) is FLUX] or ["flux_redshift"])


def _sightline_count(grid: Grid, spacing: float) -> int:
    count = grid.box.size[0] / spacing * grid.box.size[1] / spacing
    require_memory(
        f"Observing {grid.source} at a spacing of {spacing:g} Mpc/h",
        120 * count * grid.box.shape[2],
        "Raise --spacing.",
    )
    if round(count) < 1:
        raise InputError(
            f"{grid.source} is {by(grid.box.size[:2])} Mpc/h across, too small for a spacing of {spacing:g} Mpc/h.\n"
            "Lower --spacing."
        )
    return round(count)


def _skewers(flux: FloatArray, box: Box, where: FloatArray) -> FloatArray:
    """The flux along the line of sight at each transverse position, interpolated bilinearly."""
    lower, fraction = np.divmod(where / box.cell_size[:2] - 0.5, 1)
    skewers = np.zeros((len(where), box.shape[2]))
    for corner in np.ndindex(2, 2):
        index = lower.astype(int) + corner
        x, y = (index % box.shape[:2] if box.periodic else index.clip(0, np.array(box.shape[:2]) - 1)).T
        skewers += np.where(corner, fraction, 1 - fraction).prod(axis=1)[:, None] * flux[x, y]
    return skewers


def _smooth(skewers: FloatArray, box: Box, sigma: float) -> FloatArray:
    """Gaussian smoothing along each skewer, which is mirrored at its ends unless the box is periodic."""
    loop = skewers if box.periodic else np.concatenate([skewers, skewers[..., ::-1]], axis=-1)
    k = 2 * np.pi * np.fft.rfftfreq(loop.shape[-1], box.cell_size[2])
    return np.fft.irfft(np.fft.rfft(loop) * np.exp(-0.5 * (k * sigma) ** 2), loop.shape[-1])[..., : box.shape[2]]
