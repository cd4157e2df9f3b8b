"""Score a map against the truth, with the ORCA paper's measures."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box, dimensions
from lyamap.core.errors import InputError
from lyamap.core.fields import DENSITY
from lyamap.core.grid import Grid, main_field, require_same_redshift
from lyamap.core.machine import require_memory
from lyamap.numerics.separable import resampling
from lyamap.numerics.threads import in_threads, pieces, serial_blas
from lyamap.structure.catalogues import FRACTIONS, find_clusters, find_voids
from lyamap.structure.edges import positions
from lyamap.structure.fields import SMOOTHING, is_flux, smoothed_where_known
from lyamap.structure.populations import (
    Overlap,
    Profile,
    RadiusFunction,
    compare_catalogues,
    radius_function,
    stacked_profile,
)
from lyamap.structure.web import WebRule
from lyamap.structure.web_scores import compare_webs, products, regression

if TYPE_CHECKING:
    from astropy.table import Table

PROFILE_RADIUS = {"voids": 5.0, "clusters": 2.5}  # Mpc/h; smaller objects are mostly noise
BYTES_PER_CELL = 50


@dataclass(frozen=True, eq=False)
class Population:
    """Found objects against true ones.

    Each pair holds the truth's first. Each catalogue's profile is that of its own field.
    """

    catalogues: "tuple[Table, Table]" = field(repr=False)
    overlap: Overlap
    radius_functions: tuple[RadiusFunction, RadiusFunction] = field(repr=False)
    profiles: tuple[Profile, Profile] = field(repr=False)


@dataclass(frozen=True, eq=False)
class Score:
    """The outcome of `score`. Each pair holds the truth's first.

    `flux` is smoothed, and holds the density if that is the `quantity`. `slope` is that of the map
    against the truth, and `rms_error` is in delta. The `webs` hold each cell's class.
    `confusion[i, j]` is the share of true class i that the map calls j. `alignment` is the mean
    |cosine| between the true and the found eigenvectors, and `alignment_pdf` is its distribution in
    ten bins.
    """

    smoothing_sigma: float
    flux: tuple[FloatArray, FloatArray] = field(repr=False)
    pearson: float
    slope: float
    rms_error: float
    webs: tuple[Grid, Grid] = field(repr=False)
    web_agreement: float
    confusion: FloatArray = field(repr=False)
    eigenvalue_correlation: FloatArray = field(repr=False)
    alignment: FloatArray = field(repr=False)
    alignment_pdf: FloatArray = field(repr=False)
    populations: dict[str, Population] = field(repr=False)
    quantity: str = "flux"


@serial_blas()
def score(
    grid: Grid,
    truth: Grid,
    *,
    field: str | None = None,
    truth_field: str | None = None,
    smoothing_sigma: float = SMOOTHING,
    catalogues: "tuple[Table, Table] | None" = None,
) -> Score:
    """Compare a map with the true flux or matter in the same box, by the ORCA paper's measures.

    The map is resampled to the truth's cells, and the truth is given the map's boundaries. Only
    constrained cells count.

    Parameters
    ----------
    grid
        The map.
    truth
        The simulation or mock that was observed.
    field
        The name of the map's flux, flux contrast or density, by default its main field.
    truth_field
        The name of the truth's field. By default it is `dm_density` for a map of a density, and
        otherwise its main field.
    smoothing_sigma
        The sigma of the Gaussian that smooths both, in Mpc/h. By default it is 2.
    catalogues
        Two catalogues as (found, true). They are compared in place of the voids that are otherwise
        found in each grid. The map's then fill 20%, so that methods are compared at equal volume.

    Returns
    -------
    Score
        For the smoothed flux: the `pearson` correlation, the `slope` of the map against the truth,
        and the `rms_error` in delta. For the web: the `web_agreement` of the cells' classes, their
        `confusion` matrix, the `eigenvalue_correlation` and the eigenvectors' `alignment`.
        `populations` compares the "voids" and the "clusters". `write_score` writes them all.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> matter = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> fields = {"flux_redshift": np.exp(-0.3 * matter["dm_density"])}
    >>> truth = lyamap.Grid(matter.box, fields, matter.redshift, matter.cosmology)
    >>> fields = {"delta_flux": 0.5 * truth.contrast("flux_redshift")}
    >>> damped = lyamap.Grid(matter.box, fields, matter.redshift, matter.cosmology)
    >>> result = lyamap.score(damped, truth)
    >>> round(result.pearson, 2), round(result.slope, 2)
    (1.0, 0.5)
    """
    field = field or main_field(grid.fields)
    truth_field = truth_field or truth_for(grid, field) or main_field(truth.fields)
    is_density = grid.kind(field) is DENSITY
    size = BYTES_PER_CELL * truth.box.cells
    require_memory(f"Scoring against {truth.source}", size, "Use a smaller box.")
    true, found = _on_one_mesh(truth, truth_field, grid, field)
    rules = WebRule(true, truth_field, smoothing_sigma), WebRule(found, field, smoothing_sigma)

    # The searches need the most room, so they come before the fields that the score keeps.
    share = FRACTIONS["voids"] if is_density else None
    if catalogues:
        voids = catalogues[::-1]
    else:
        voids = (find_voids(true, volume_fraction=share), find_voids(found, volume_fraction=share))
    clusters = (find_clusters(true), find_clusters(found))
    populations = {
        "voids": _population(*voids, true, found, PROFILE_RADIUS["voids"]),
        "clusters": _population(*clusters, true, found, PROFILE_RADIUS["clusters"]),
    }

    true_delta = _smoothed_delta(true, truth, truth_field, smoothing_sigma)
    found_delta = _smoothed_delta(found, grid, field, smoothing_sigma)
    pearson, slope, rms_error = regression(_known_products(true_delta, found_delta, true))
    mean_flux = _mean_flux(truth, truth_field)
    for delta, mean in ((true_delta, mean_flux), (found_delta, _mean_flux(grid, field, mean_flux))):
        delta += 1
        delta *= mean
    web = compare_webs(*rules)
    return Score(
        smoothing_sigma,
        flux=(true_delta, found_delta),
        pearson=pearson,
        slope=slope,
        rms_error=rms_error,
        webs=web.webs,
        web_agreement=float(np.trace(web.counts) / web.counts.sum()),
        confusion=web.counts / np.maximum(web.counts.sum(axis=1, keepdims=True), 1),
        eigenvalue_correlation=web.eigenvalue_correlation,
        alignment=web.alignment,
        alignment_pdf=web.alignment_pdf,
        populations=populations,
        quantity="density" if is_density else "flux",
    )


def truth_for(grid: Grid, field: str) -> str | None:
    """The true field that a map stands for, unless that is the truth's main one."""
    return "dm_density" if grid.kind(field) is DENSITY else None


def _smoothed_delta(part: Grid, whole: Grid, field: str, sigma: float) -> FloatArray:
    """A new array of the smoothed contrast in a grid's common `part`, about the `whole` one's mean.

    A map's contrast is about the mean flux of the whole truth, wherever the map is constrained.
    """
    rescaling = part.normalisation(field) / whole.normalisation(field)
    delta = smoothed_where_known(part.contrast(field) * rescaling, part, sigma)
    delta += rescaling - 1
    return delta


def _known_products(true: FloatArray, found: FloatArray, grid: Grid) -> FloatArray:
    """The `products` of two fields in a grid's constrained cells."""

    def in_piece(planes: slice) -> FloatArray:
        counted = slice(None) if grid.known is None else grid.known[planes]
        return products(true[planes][counted], found[planes][counted])

    return np.sum(in_threads(in_piece, pieces(grid.box.shape)), axis=0)


def _on_one_mesh(truth: Grid, truth_field: str, grid: Grid, field: str) -> tuple[Grid, Grid]:
    """The truth and the map on the truth's cells, constrained only where both are."""
    is_density = grid.kind(field) is DENSITY
    kind = "density" if is_density else "flux"
    for one, name in ((grid, field), (truth, truth_field)):
        is_alike = one.kind(name) is DENSITY if is_density else is_flux(one, name)
        if not is_alike or np.ptp(one[name]) == 0:
            raise InputError(
                f"{name} in {one.source} is not a {kind} that varies. "
                f"Score a map against true {kind}."
            )
    if not np.allclose(grid.box.size, truth.box.size, rtol=1e-4):
        raise InputError(
            f"{grid.source} covers {dimensions(grid.box.size)} Mpc/h, "
            f"but {truth.source} covers {dimensions(truth.box.size)}.\n"
            "Use the truth for the box that was observed."
        )
    require_same_redshift(grid, truth)
    box = replace(truth.box, periodic=grid.box.periodic and truth.box.periodic)
    values, constrained = _resampled(grid, field, box)
    if truth.known is not None:
        own = truth["constrained"]
        constrained = own if constrained is None else np.minimum(own, constrained)
    mask = {} if constrained is None else {"constrained": constrained}
    true = replace(truth, box=box, fields={truth_field: truth[truth_field], **mask})
    return true, replace(grid, box=box, fields={field: values, **mask})


def _resampled(grid: Grid, field: str, box: Box) -> tuple[FloatArray, FloatArray | None]:
    """A field on the mesh of a `box`, and its `constrained` there unless every cell is."""
    if grid.box.shape == box.shape:
        return grid[field], None if grid.known is None else grid["constrained"]
    resample = resampling(grid.box, box)
    if grid.known is None:
        return resample(grid[field]), None
    share = resample(grid.known.astype(np.float32))
    values = resample(grid[field] * grid.known) / np.maximum(share, 1e-6)
    return values, (share > 0.5).astype(np.float32)


def _mean_flux(grid: Grid, field: str, otherwise: float = 1.0) -> float:
    if grid.kind(field).relative:
        return grid.mean(field)
    return float(grid.attributes.get("mean_flux", otherwise))


def _population(
    true: "Table", found: "Table", truth: Grid, grid: Grid, min_radius: float
) -> Population:
    box = truth.box
    for name, catalogue in (("true", true), ("found", found)):
        position = positions(catalogue)
        outside = (position < 0) | (position > box.size)
        if np.any(outside) or np.any(catalogue["radius"] > max(box.size)):
            raise InputError(
                f"The {name} catalogue does not fit in the box of {dimensions(box.size)} Mpc/h. "
                "Give it in Mpc/h, for this box."
            )
    overlap = compare_catalogues(found, true, truth)
    edges = np.append(overlap.lower, overlap.upper[-1])
    radius_functions = (radius_function(true, truth, edges), radius_function(found, truth, edges))
    true_profile = stacked_profile(true, truth, min_radius=min_radius)
    found_profile = stacked_profile(found, grid, min_radius=min_radius)
    return Population((true, found), overlap, radius_functions, (true_profile, found_profile))
