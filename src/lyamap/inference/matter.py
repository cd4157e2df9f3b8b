"""From sightlines and galaxies to the matter's density."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box, dimensions
from lyamap.core.errors import InputError, LyamapWarning, require_positive
from lyamap.core.grid import Grid
from lyamap.core.machine import require_memory
from lyamap.core.sightlines import Sightlines
from lyamap.inference import inputs
from lyamap.inference.galaxies import Galaxies, Placed
from lyamap.inference.network import WIDTHS
from lyamap.inference.tiles import Inputs, inferred, tile_bytes
from lyamap.inference.wrapping import faces_join, wrapped
from lyamap.numerics.separable import resampling
from lyamap.numerics.threads import serial_blas
from lyamap.structure.fields import smoothed
from lyamap.tomography.masks import Columns

if TYPE_CHECKING:
    from astropy.table import Table

REDSHIFT_MARGIN = 0.25  # beyond those of training, past which users are warned
# Long waves also move and squeeze smaller structure. This power of their own effect allows for
# that, as measured on periodic mocks and on box A.
LONG_WAVES = 1.5
BYTES_PER_INPUT_CELL, BYTES_PER_SAMPLE_CELL, BYTES_PER_FLUX_CELL = 88, 8, 16


@serial_blas()
def infer_matter(
    sightlines: Sightlines,
    galaxies: "Galaxies | Table | Sequence[Galaxies | Table]" = (),
    *,
    cell: float | None = None,
    errors: bool = False,
    error_smoothing_sigma: float = 2.0,
    periodic: bool | None = None,
    clean: bool = True,
    masks: Columns | None = None,
    absorbers: Columns | None = None,
) -> Grid:
    """Infer the real-space density of matter, as its posterior mean, over the sightlines' box.

    The default map of the flux, the galaxies, and the local weight of each go through a network
    that was trained on mock surveys. Nothing is drawn at random, so there is no seed.

    Parameters
    ----------
    sightlines
        The survey's pixels: any that `reconstruct` takes.
    galaxies
        A sample of galaxies in the same volume, or a list of samples with no galaxy in common. Each
        is a `Galaxies`, or a table that takes its defaults. By default there are none.
    cell
        The side of the cells in Mpc/h. By default it is 0.78125, or a fifth of the sightlines'
        spacing if that is larger.
    errors
        Whether to add `matter_density_sigma`, and `matter_density_smoothed` with its
        `matter_density_smoothed_sigma`. The truth is within one sigma in 68% of cells. Masses need
        these fields for their errors. False by default.
    error_smoothing_sigma
        The Gaussian smoothing of those last two in Mpc/h, from 1 to 8. By default it is 2.
    periodic
        Whether the box's opposite faces join, as in a mock of a whole simulation. By default they
        are taken to if the sightlines clearly show it. Give False to forecast a real survey.
    clean
        Whether to learn what is wrong with the sightlines and mend it, as is done by default.
    masks
        A table of pixels to leave out, as for `reconstruct`.
    absorbers
        A table of known absorbers, as for `reconstruct`.

    Returns
    -------
    Grid
        `matter_density`, over the cosmic mean. A survey on the sky, or with holes, also gets
        `constrained`, which is 0 far from all data. The attribute `galaxies` has each sample's
        count and bias, and `data_report` says what was found in the sightlines.

    Examples
    --------
    >>> import lyamap
    >>> dark = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> fields = {"flux_real": 0.8 ** dark["dm_density"]}
    >>> flux = lyamap.Grid(dark.box, fields, dark.redshift, dark.cosmology)
    >>> lyamap.infer_matter(lyamap.observe(flux, spacing=5, seed=2), cell=2.5)
    <Grid of 10 x 10 x 10 cells over 25 x 25 x 25 Mpc/h at z = 2: matter_density>
    """
    finest = inputs.finest_cell(sightlines)
    box = Box.covering(sightlines.box_size, finest if cell is None else cell)
    _require_smoothing(error_smoothing_sigma)
    if periodic and sightlines.frame:
        raise InputError(f"{sightlines.source} is on the sky. Leave out `periodic`.")
    placed = _placed(galaxies, sightlines)
    mesh = Box.covering(box.size, inputs.input_cell(sightlines))
    needed: float = mesh.cells * (BYTES_PER_INPUT_CELL + BYTES_PER_SAMPLE_CELL * len(placed))
    needed += Box.covering(box.size, finest).cells * BYTES_PER_FLUX_CELL
    needed += box.cells * (28 if errors else 12) + tile_bytes(box, sightlines.frame)
    job = f"The matter of {sightlines.source} in {dimensions(box.shape)} cells"
    require_memory(job, needed, "Use a larger `cell`, or a part of the survey.")
    _warn_of_redshift(sightlines)

    cleaning = {"clean": clean, "masks": masks, "absorbers": absorbers}
    fine_map = inputs.flux_map_for(sightlines, **cleaning)
    flux_map = inputs.coarsened(fine_map, sightlines)
    if faces_join(flux_map) if periodic is None else periodic:
        flux_map = inputs.coarsened(wrapped(fine_map, sightlines, **cleaning), sightlines)
        box = replace(box, periodic=True)
    del fine_map
    evidence, samples = _evidence(flux_map, sightlines, placed)
    settings = {"method": "network", "flux_map": flux_map.attributes["settings"]}
    attributes: dict[str, Any] = {"settings": settings, "galaxies": {"samples": samples}}
    attributes |= {name: flux_map.attributes[name] for name in ("data_report", "sightline_ends")}
    if errors:
        fields, attributes["error_falloff"] = _with_errors(evidence, box, error_smoothing_sigma)
        attributes["error_smoothing_sigma"] = error_smoothing_sigma
    else:
        fields = {"matter_density": _normalised(inferred(evidence, box).density, box)}
    if "constrained" in flux_map:
        seen = resampling(mesh, box)(evidence.seen.astype(np.float32))
        fields["constrained"] = (seen > 0.5).astype(np.float32)
    return Grid.made_from(sightlines, box, fields, attributes, "The matter")


def _require_smoothing(sigma: float) -> None:
    require_positive("error_smoothing_sigma", sigma)
    if not 1 <= sigma <= WIDTHS[-1]:
        raise InputError(f"`error_smoothing_sigma` is {sigma:g}. Give 1 to {WIDTHS[-1]:g} Mpc/h.")


def _warn_of_redshift(sightlines: Sightlines) -> None:
    low, high = inputs.REDSHIFTS
    if not low - REDSHIFT_MARGIN <= sightlines.redshift <= high + REDSHIFT_MARGIN:
        message = (
            f"{sightlines.source} is at redshift {sightlines.redshift:.3g}, but the network was "
            f"trained from {low:g} to {high:g}. The density's contrast and errors may be off."
        )
        warnings.warn(message, LyamapWarning, stacklevel=4)


def _placed(galaxies: Any, sightlines: Sightlines) -> list[Placed]:
    """The samples that have galaxies in the box. Bad ones are refused before any work is done."""
    listed = galaxies if isinstance(galaxies, list | tuple) else [galaxies]
    samples = [
        one if isinstance(one, Galaxies) else Galaxies(one) for one in listed if one is not None
    ]
    box = Box(sightlines.box_size, (1, 1, 1), periodic=False)
    blank = {"constrained": np.ones(box.shape, np.float32)}
    outline = Grid.made_from(sightlines, box, blank, {}, sightlines.source)
    placed = [Placed.of(sample, outline) for sample in samples]
    for one in placed:
        if not len(one.position):
            message = (
                f"{one.sample.name} has no galaxy in the box of {sightlines.source}, "
                "so it is not used. Check its coordinates."
            )
            warnings.warn(message, LyamapWarning, stacklevel=4)
    return [one for one in placed if len(one.position)]


def _evidence(
    flux_map: Grid, sightlines: Sightlines, placed: list[Placed]
) -> tuple[Inputs, list[dict[str, Any]]]:
    """The network's inputs, and a record of each sample."""
    box = flux_map.box
    forest = inputs.forest_inputs(flux_map, sightlines)
    seen = np.ones(box.shape, bool) if flux_map.known is None else flux_map.known
    nothing = [np.broadcast_to(np.float32(0), box.shape)] * inputs.GALAXY_INPUTS
    alone = Inputs(box, flux_map.frame, forest + nothing, seen)
    if not placed:
        return alone, []

    needs_fit = any(one.sample.bias is None for one in placed)
    matter = inferred(alone, box).density if needs_fit else None
    samples, records = [], []
    for one in placed:
        tracers, bias_error = one.tracers(flux_map, matter)
        samples.append(tracers)
        seen = seen | (tracers.expected > 0)
        record = {"name": one.sample.name, "count": len(one.position), "bias": tracers.bias}
        records.append(record | {"bias_error": bias_error, "depth_error": tracers.error})
    return Inputs(box, flux_map.frame, forest + inputs.galaxy_inputs(box, samples), seen), records


def _normalised(density: FloatArray, box: Box) -> FloatArray:
    """A periodic box is known to hold the mean density. A part of the sky is not."""
    return density / np.float32(density.mean(dtype=float)) if box.periodic else density


def _with_errors(
    evidence: Inputs, box: Box, sigma: float
) -> tuple[dict[str, FloatArray], FloatArray]:
    """The fields, and rows of a smoothing in Mpc/h and the typical error over that at `sigma`."""
    in_cell = _width(math.prod(box.cell_size))
    in_smoothed = math.hypot(in_cell, sigma)
    found = inferred(evidence, box, [in_cell, in_smoothed])
    widths = np.array([in_smoothed, *WIDTHS, 12, 16, 24, 32, 64])
    typical = found.typical_error(widths)
    kept = np.ones(len(widths))
    if box.periodic:  # it holds no longer waves, so the error on its own scale falls away
        whole = found.typical_error(np.array([_width(box.volume)]))
        kept = np.sqrt(np.maximum(1 - (whole / typical) ** 2, 0.1))
        kept *= kept[0] ** LONG_WAVES
    density = _normalised(found.density, box)
    smooth = smoothed(density, box, sigma).clip(0)
    # Long waves are a smaller part of a peak's error than of a void's.
    shrinking = np.float32(kept[0]) ** (1 / np.maximum(smooth, 0.5))
    fields = {
        "matter_density": density,
        "matter_density_sigma": found.errors[0],
        "matter_density_smoothed": smooth,
        "matter_density_smoothed_sigma": found.errors[1] * shrinking,
    }
    typical *= kept
    return fields, np.column_stack([widths, typical / typical[0]])[1:]


def _width(volume: float) -> float:
    """The sigma in Mpc/h of the Gaussian that averages away as much as a volume does."""
    return float(volume ** (1 / 3) / (2 * math.sqrt(math.pi)))
