"""Mock surveys with another survey's positions, gaps and noise."""

from dataclasses import replace

import numpy as np

from lyamap.core.absorption import observed_mean_flux, pixel_variance
from lyamap.core.arrays import FloatArray
from lyamap.core.box import by
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid
from lyamap.core.sightlines import Sightlines
from lyamap.core.sky import inherited
from lyamap.tomography.noise import Noise
from lyamap.tomography.skewers import Deepening, Mosaic

CONTINUUM_LIMIT = 0.6


def imitate(grid: Grid, field: str, like: Sightlines, seed: int) -> Sightlines:
    """Observe a flux, already smoothed to the resolution, at the pixels of `like`."""
    if not grid.box.periodic and np.any(np.array(like.box_size) > np.array(grid.box.size) * (1 + 1e-6)):
        raise InputError(
            f"{like.source} spans {by(like.box_size)} Mpc/h, but {grid.source} only {by(grid.box.size)}.\n"
            "Use a larger grid, or a periodic one."
        )
    rng, flux, mean_flux = (
        np.random.default_rng(seed),
        Mosaic(grid.box, seed)(grid[field], like.position),
        grid.unit(field),
    )
    relative: FloatArray
    if frame := like.frame:
        redshift = frame.redshift(*like.position.T)
        relative = flux ** Deepening(grid, field).powers(redshift) / observed_mean_flux(redshift)
        epoch = {"redshift": like.redshift, "mean_flux": observed_mean_flux(like.redshift), "cosmology": like.cosmology}
    else:
        relative, epoch = flux / mean_flux, {"redshift": grid.redshift, "mean_flux": mean_flux}
        epoch["cosmology"] = grid.cosmology
    if "continuum_sigma" in like.columns:
        relative = relative / (1 + continuum_errors(np.ravel(like.columns["continuum_sigma"]), rng))[like.sightline]
    delta: FloatArray = relative - 1 + like.sigma * rng.standard_normal(len(flux))
    if like.continuum_modes:
        total = np.sqrt(like.sigma**2 + pixel_variance(like.redshift), dtype=float)
        delta = total * Noise(like, total).whiten(delta)
    attributes = {**inherited(like.attributes), "continuum_modes": like.continuum_modes, "seed": seed}
    attributes["settings"] = {"field": field, "like": like.source}
    return replace(like, delta=delta, attributes=attributes, source="The mock survey", **epoch)  # type: ignore[arg-type]


def continuum_errors(sigma: FloatArray, rng: np.random.Generator) -> FloatArray:
    """The fraction by which each sightline's continuum is off."""
    return np.clip(rng.normal(0, sigma), -CONTINUUM_LIMIT, CONTINUUM_LIMIT)
