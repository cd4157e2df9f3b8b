"""Mock surveys: noisy sightlines through a flux grid."""

import math
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import dimensions
from lyamap.core.errors import InputError
from lyamap.core.fields import FLUX, standard_kind
from lyamap.core.grid import Grid, main_field
from lyamap.core.machine import require_memory
from lyamap.core.sightlines import Sightlines, continuum_basis
from lyamap.forest.fits import observed_mean_flux, pixel_variance
from lyamap.numerics.random import settle_seed
from lyamap.survey.design import Survey, design_of, require_unchanged
from lyamap.survey.pipeline import Continuum, Instrument, Spectra, measured_deltas
from lyamap.survey.skewers import MeanFluxScaling, Mosaic, columns, sample

CROOKED = 2.0  # Mpc/h: the furthest that a pixel may lie from the line between its sightline's ends


def observe(
    grid: Grid,
    survey: str | Survey | Sightlines = "pfs",
    *,
    field: str | None = None,
    seed: int | None = None,
    **changes: float,
) -> Sightlines:
    """Observe a flux grid along random parallel sightlines, with one pixel for each cell of depth.

    Parameters
    ----------
    grid
        A simulation or a mock that holds a flux.
    survey
        "pfs" (the default), "tmt", "clamato", "desi", "eboss", "weave" or a `Survey`. Given
        `Sightlines` instead, the mock has their positions, gaps and noise. If they are on the sky,
        its optical depth is scaled to the observed mean flux at each redshift.
    field
        The flux to observe. By default it is `flux_redshift`, or `flux_real` in a grid that has
        only that.
    seed
        The seed of the positions and the noise. By default a fresh one, which the result records.
    **changes
        Values that replace the fields of the `Survey`, such as `spacing` in Mpc/h.

    Returns
    -------
    Sightlines
        The noisy flux contrast in each pixel.

    Examples
    --------
    >>> import lyamap
    >>> dark = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> fields = {"flux_real": 0.8 ** dark["dm_density"]}
    >>> flux = lyamap.Grid(dark.box, fields, dark.redshift, dark.cosmology)
    >>> lyamap.observe(flux, "pfs", spacing=5, seed=2)
    <Sightlines: 25 with 800 pixels in 25 x 25 x 25 Mpc/h at z = 2>
    """
    field = field or flux_field(grid.fields)
    seed = settle_seed(seed)
    if grid.kind(field) is not FLUX:
        raise InputError(
            f"{field} in {grid.source} is not a flux. Observe flux_redshift or flux_real."
        )
    if isinstance(survey, Sightlines):
        require_unchanged(survey.source, changes)
        return _observe_like(grid, field, survey, seed)
    if "pixel" in changes:
        raise InputError(f"{grid.source} has a pixel for each cell. Leave out `pixel`.")
    return _observe_at_random(grid, field, design_of(survey, changes), seed)


def _observe_at_random(grid: Grid, field: str, design: Survey, seed: int) -> Sightlines:
    box = grid.box
    depth = box.shape[2]
    count = _sightline_count(grid, design.spacing)
    mean_flux = grid.normalisation(field)
    rng = np.random.default_rng(seed)
    where = rng.random((count, 2)) * box.size[:2]
    snr = design.snr(rng.random(count))
    angstroms = box.cell_size[2] / grid.cosmology.length_per_angstrom(grid.redshift)
    sigma = 1 / (snr * math.sqrt(angstroms) * mean_flux)
    continuum_sigma = design.continuum_sigma(snr)

    spectra = Spectra(columns(box, grid[field], where), periodic=box.periodic)
    resolution = design.resolution_sigma / box.cell_size[2]
    instrument = Instrument(resolution, sigma.repeat(depth), np.arange(count).repeat(depth))
    along = np.tile(box.centres(2), count)
    fitted = continuum_basis(instrument.line, along, np.ones(len(along)), design.continuum_modes)
    continuum = Continuum(continuum_sigma, fitted)
    return Sightlines(
        position=np.column_stack([where.repeat(depth, axis=0), along]),
        delta=measured_deltas(spectra, [], instrument, continuum, mean_flux, rng),
        sigma=instrument.sigma,
        sightline=instrument.line,
        box_size=box.size,
        redshift=grid.redshift,
        mean_flux=mean_flux,
        resolution_sigma=design.resolution_sigma,
        cosmology=grid.cosmology,
        columns={"continuum_sigma": continuum_sigma.astype(np.float32)},
        attributes={"seed": seed, "settings": {"field": field, **asdict(design)}},
        continuum_modes=design.continuum_modes,
    )


def _observe_like(grid: Grid, field: str, like: Sightlines, seed: int) -> Sightlines:
    """A mock with another survey's pixels, noise and continuum treatment."""
    # A pixel averages over its own length, of which the cells and the interpolation supply some.
    step = grid.box.cell_size[2]
    width = math.sqrt(like.resolution_sigma**2 + max(like.pixel_length**2 - 3 * step**2, 0) / 12)
    spectra, at = _spectra_along(grid, field, like, 4 * width, seed)
    instrument = Instrument(width / step, like.sigma, like.line, at)
    fit_sigma = np.sqrt(like.sigma**2 + pixel_variance(like.redshift), dtype=float)
    continuum_sigma = like.columns.get("continuum_sigma")
    if continuum_sigma is not None:
        continuum_sigma = np.ravel(continuum_sigma)[np.unique(like.sightline)]
    continuum = Continuum(continuum_sigma, like.continuum_basis(fit_sigma), fit_sigma)
    rng = np.random.default_rng(seed)
    attributes = {"seed": seed, "settings": {"field": field, "like": like.source}}
    mock = replace(like, attributes=attributes, source="The mock survey")
    if like.frame:
        means = observed_mean_flux(like.frame.redshift(*like.position.T))
        scaling = MeanFluxScaling(grid, field)
        delta = measured_deltas(spectra, [scaling], instrument, continuum, means, rng)
        return replace(mock, delta=delta, mean_flux=observed_mean_flux(like.redshift))
    mean_flux = grid.normalisation(field)
    delta = measured_deltas(spectra, [], instrument, continuum, mean_flux, rng)
    return replace(
        mock, delta=delta, mean_flux=mean_flux, redshift=grid.redshift, cosmology=grid.cosmology
    )


def _spectra_along(
    grid: Grid, field: str, like: Sightlines, margin: float, seed: int
) -> tuple[Spectra, FloatArray]:
    """Skewers along a survey's sightlines, and the sample at which each pixel lies in them.

    The skewers reach `margin` Mpc/h beyond each end.
    """
    from scipy.fft import next_fast_len

    box = grid.box
    fits = np.all(np.array(like.box_size) <= np.array(box.size) * (1 + 1e-6))
    if not (fits or box.periodic):
        raise InputError(
            f"{like.source} spans {dimensions(like.box_size)} Mpc/h, "
            f"but {grid.source} only {dimensions(box.size)}.\n"
            "Use a larger grid, or a periodic one."
        )
    start, end = like.ends[:, 0], like.ends[:, 1]
    length = np.linalg.norm(end - start, axis=1, keepdims=True)
    direction = np.where(length > 0, (end - start) / np.maximum(length, 1e-30), [0, 0, 1])
    offset = like.position - start[like.line]
    along = np.einsum("pa,pa->p", offset, direction[like.line])
    if np.max(np.einsum("pa,pa->p", offset, offset) - along**2) > CROOKED**2:
        raise InputError(
            f"The sightlines of {like.source} are not straight. Give each its own index."
        )

    # A sightline along z is sampled at the cells' centres, so that it is interpolated only once.
    step = box.cell_size[2]
    before = math.ceil(margin / step) + (start[:, 2] / step - 0.5) % 1
    samples = next_fast_len(math.ceil((length.max() + margin) / step + before.max()) + 2, True)
    require_memory(
        f"Observing like {like.source}", 120.0 * len(start) * samples, "Use a part of it."
    )
    depth = (np.arange(samples) - before[:, None]) * step
    nodes = start[:, None] + depth[..., None] * direction[:, None]
    read = partial(sample, box) if fits else Mosaic(box, seed)
    flux = read(grid[field], nodes.reshape(-1, 3)).reshape(depth.shape)
    redshift = None
    if like.frame:
        redshift = like.frame.redshift(*np.moveaxis(nodes, -1, 0))
        # Samples beyond a short sightline's end are never seen, so they may not widen the range.
        redshift = redshift.clip(None, redshift[depth <= length + margin].max())
    return Spectra(flux, redshift), along / step + before[like.line]


def flux_field(present: Iterable[str]) -> str:
    """The flux that is observed when none is named."""
    fluxes = [name for name in present if standard_kind(name) is FLUX]
    return main_field(fluxes or ["flux_redshift"])


def _sightline_count(grid: Grid, spacing: float) -> int:
    count = grid.box.size[0] / spacing * grid.box.size[1] / spacing
    require_memory(
        f"Observing {grid.source} at a spacing of {spacing:g} Mpc/h",
        120 * count * grid.box.shape[2],
        "Raise `spacing`.",
    )
    if round(count) < 1:
        raise InputError(
            f"{grid.source} is {dimensions(grid.box.size[:2])} Mpc/h across, "
            f"too small for a spacing of {spacing:g} Mpc/h.\nLower `spacing`."
        )
    return round(count)
