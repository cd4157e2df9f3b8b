"""From a sightlines file to a map file, in tiles if the map does not fit in memory."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box, dimensions
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid
from lyamap.core.sightlines import PIXEL_ARRAYS, Sightlines
from lyamap.core.sky import is_wide
from lyamap.io.grid import write_sparse, write_tiles
from lyamap.io.output import require_space, require_writable
from lyamap.io.sightlines import indexed_sightlines, read_geometry, read_sightlines
from lyamap.numerics.tiles import Spans, Tiling
from lyamap.tomography.cleaning import Cleaning
from lyamap.tomography.masks import Columns, warn_if_unused
from lyamap.tomography.ordered import Mask
from lyamap.tomography.patch_map import PatchMap, map_patch
from lyamap.tomography.plan import MapPlan, closing_attributes
from lyamap.tomography.wide import WidePlan
from lyamap.workflows.resources import PROCESS_BYTES, Resources

HELD_PER_PIXEL = 80  # bytes, for the whole survey and its indices
HELD_PER_SIGHTLINE = 400  # bytes, for a wide field's index


def reconstruct_file(
    path: str | Path,
    output: str | Path,
    method: str | None = None,
    *,
    clean: bool | None = None,
    masks: Columns | None = None,
    absorbers: Columns | None = None,
    memory: float | str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """`reconstruct` from file to file, in overlapping tiles if the map does not fit in memory.

    A wide field is read, solved and written one patch of sky at a time.

    Parameters
    ----------
    path
        A sightlines file.
    output
        The grid file to write.
    method
        "matched" (the default), "wiener" or "orca".
    clean
        Whether to learn what is wrong with the data. By default only "matched" does.
    masks
        A table of pixels to leave out, as for `reconstruct`.
    absorbers
        A table of known absorbers, likewise.
    memory
        Each process's budget, in bytes or as text such as "8GB". A map that needs more is made and
        written in tiles. By default it is half of the machine's memory, or of a worker's.
    workers
        Map the tiles on this many local Dask processes. By default they are mapped in this one.
    scheduler
        The address of a Dask scheduler, whose workers map the tiles instead.
    overwrite
        Whether to replace an existing `output`. By default it is refused.
    **settings
        The other arguments of `reconstruct`, such as `cell` in Mpc/h.

    Returns
    -------
    dict
        The settings that were used, including those that came from the survey.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> box = lyamap.Box((16, 16, 16), (16, 16, 16))
    >>> flux = np.random.default_rng(1).uniform(0.6, 1, box.shape)
    >>> mock = lyamap.Grid(box, {"flux_redshift": flux}, 2.3, lyamap.Cosmology(0.3, 0.7))
    >>> lyamap.write(lyamap.observe(mock, "pfs", seed=1), "sightlines.h5")
    >>> used = lyamap.reconstruct_file("sightlines.h5", "map.h5", "wiener", cell=2)
    >>> lyamap.read("map.h5")["delta_flux"].shape
    (8, 8, 8)
    """
    resources = Resources(memory, workers, scheduler)
    output = Path(output)
    require_writable(output, overwrite, [Path(path)])
    cleaning = Cleaning.of(method, clean, masks, absorbers)
    if is_wide(*read_geometry(path)):
        with indexed_sightlines(path) as index:
            warn_if_unused(index.outline, masks, absorbers)
            wide = WidePlan.of(index, method, cleaning, **settings)
            _write_patches(wide, resources, output, overwrite)
        return dict(wide.plan.attributes["settings"])
    sightlines = read_sightlines(path).distinct()
    needed = PROCESS_BYTES + cleaning.bytes_for(len(sightlines.delta))
    if not cleaning.is_idle and needed > resources.budget:
        raise InputError(
            f"Cleaning {sightlines.source} needs {needed / 1e9:.3g} GB, but the budget is "
            f"{resources.budget / 1e9:.3g} GB.\nRaise `memory`, or give `clean=False`."
        )
    warn_if_unused(sightlines, masks, absorbers)
    sightlines, findings = cleaning(sightlines)
    plan = MapPlan.of(sightlines, method, cleaning, **settings)
    plan = replace(plan, attributes={**plan.attributes, **findings.attributes(sightlines)})
    _write_tiles(plan, sightlines, resources, output, overwrite)
    return dict(plan.attributes["settings"])


def _write_patches(wide: WidePlan, resources: Resources, output: Path, overwrite: bool) -> None:
    outline = wide.index.outline
    held = PROCESS_BYTES + HELD_PER_SIGHTLINE * outline.count
    wide = wide.within(resources.budget, held)
    require_space(output, 4.0 * len(wide.blank) * wide.filled_cells)
    size = held + wide.bytes_for_patch
    maps: list[PatchMap] = []

    def fillers() -> Iterator[Callable[[Any], None]]:
        task = "Mapping patches"
        for one in resources.run(map_patch, wide.jobs(), len(wide.patches), task, size):
            maps.append(one)
            yield one.move_into

    closing = partial(wide.attributes, maps)
    write_sparse(wide.plan.box, outline, wide.blank, fillers(), closing, output, overwrite)


def _write_tiles(
    plan: MapPlan, sightlines: Sightlines, resources: Resources, output: Path, overwrite: bool
) -> None:
    box = plan.box
    held = PROCESS_BYTES + HELD_PER_PIXEL * len(sightlines.delta)
    stride = len(sightlines.delta) // 200_000 | 1  # a sample of the pixels is enough to count them

    def cost(tiling: Tiling) -> float:
        shape = np.minimum(tiling.largest, box.shape)
        size = tuple((shape * box.cell_size).tolist())
        pixels = stride * _most_pixels(sightlines.position[::stride], box, tiling)
        return held + plan.bytes_for(sightlines, size, pixels)

    halo = math.ceil(plan.reach(sightlines) / min(box.cell_size[:2]))
    job = f"A map of {sightlines.source} with {dimensions(box.shape)} cells, as set by `cell`,"
    tiling = Tiling.within(box.shape, halo, cost, resources.budget, job)
    if plan.realisations and tiling.counts != (1, 1):
        raise InputError(
            f"{job} needs tiles, in which realisations would not join.\nRaise `memory` or `cell`."
        )
    cores = tiling.cores
    jobs = (
        (plan, _pixels_of(sightlines, box.part(tiling.padded(core)), tiling), tiling, core)
        for core in cores
    )
    parts: list[Mapping[str, Any]] = []

    def noted(tile: Grid) -> Grid:
        parts.append({**tile.attributes, "sightline_ends": None})
        return tile

    tiles = map(noted, resources.run(_map_tile, jobs, len(cores), "Mapping tiles", cost(tiling)))
    closing = partial(closing_attributes, parts)
    layout = tiling.attributes()
    write_tiles(box, cores, tiles, layout, plan.field_count, output, overwrite, closing)


def _most_pixels(position: FloatArray, box: Box, tiling: Tiling) -> int:
    """The number of pixels in the fullest tile, from their cumulative counts in x and y."""
    cores = tiling.cores
    along_y = tiling.counts[1]
    bounds = []  # the tiles' lower and upper limits in Mpc/h, for x and for y
    for axis, row in enumerate((cores[::along_y], cores[:along_y])):
        spans = [tiling.padded(core)[axis] for core in row]
        bounds.append(np.array([(span.start, span.stop) for span in spans]) * box.cell_size[axis])
    edges = [np.unique(limits) for limits in bounds]
    counts = np.histogramdd(position[:, :2], edges)[0]
    total = np.pad(counts.cumsum(0).cumsum(1), (1, 0))
    x0, x1 = np.searchsorted(edges[0], bounds[0]).T
    y0, y1 = np.searchsorted(edges[1], bounds[1]).T
    strips = total[x1] - total[x0]
    return int((strips[:, y1] - strips[:, y0]).max())


def _pixels_of(sightlines: Sightlines, box: Box, tiling: Tiling) -> Sightlines:
    """The pixels in a tile.

    An empty tile gets one pixel that is too noisy to matter, so that its errors are the prior's.
    """
    if tiling.counts == (1, 1):
        return sightlines
    scales = (sightlines.spacing, sightlines.pixel_length)
    x, y, _ = sightlines.position.T
    low = np.array(box.origin) - 1e-6
    high = np.add(box.origin, box.size) + 1e-6
    near = np.flatnonzero((x >= low[0]) & (x <= high[0]))
    near = near[(y[near] >= low[1]) & (y[near] <= high[1])]
    if len(near):
        pixels = {name: getattr(sightlines, name)[near] for name in PIXEL_ARRAYS}
    else:
        corner = np.where(low > 0, low, high).clip(0, sightlines.box_size)
        pixels = {"position": corner[None], "sightline": np.zeros(1, int)}
        pixels |= {"delta": np.zeros(1), "sigma": np.full(1, 1e3)}
    return replace(sightlines, scales=scales, **pixels)


def _map_tile(plan: MapPlan, sightlines: Sightlines, tiling: Tiling, core: Spans) -> Grid:
    if tiling.counts == (1, 1):
        return plan.run(sightlines, plan.box)
    padded = tiling.padded(core)
    own = _is_in_core(sightlines.position, plan.box, core)
    whole = plan.run(sightlines, plan.box.part(padded), own)
    inner = tuple(
        slice(own.start - wide.start, own.stop - wide.start)
        for own, wide in zip(core, padded, strict=True)
    )
    fields = {name: values[inner] for name, values in whole.fields.items()}
    if "sightline_distance" in fields:  # a tile cannot see beyond its halo
        fields["sightline_distance"] = fields["sightline_distance"].clip(0, plan.reach(sightlines))
    attributes = dict(whole.attributes)
    if "shuffled_peaks" in attributes:
        peaks = attributes["shuffled_peaks"]
        attributes["shuffled_peaks"] = peaks[_is_in_core(peaks, plan.box, core)]
    return replace(whole, box=plan.box.part(core), fields=fields, attributes=attributes)


def _is_in_core(position: FloatArray, box: Box, core: Spans) -> Mask:
    """Whether each position's cell is among those that a tile fills."""
    inside = np.ones(len(position), bool)
    for axis in (0, 1):
        cell = np.minimum(position[:, axis] / box.cell_size[axis], box.shape[axis] - 1).clip(0)
        inside &= (cell >= core[axis].start) & (cell < core[axis].stop)
    return inside
