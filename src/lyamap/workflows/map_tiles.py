"""From a sightlines file to a map file, in tiles if the map does not fit in memory."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box, dimensions
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid
from lyamap.core.sightlines import PIXEL_ARRAYS, Sightlines
from lyamap.io.grid import write_tiles
from lyamap.io.output import require_writable
from lyamap.io.sightlines import read_sightlines
from lyamap.numerics.tiles import Spans, Tiling
from lyamap.tomography.reconstruct import MapPlan
from lyamap.workflows.resources import PROCESS_BYTES, Resources

HELD_PER_PIXEL = 80  # bytes, for the whole survey and its indices


def reconstruct_file(
    path: str | Path,
    output: str | Path,
    method: str | None = None,
    *,
    memory: float | str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """`reconstruct` from file to file, with its `settings`; return those that were used.

    A map that needs more than `memory` (bytes, or text such as "8GB") is made and written in overlapping tiles, on
    `workers` local Dask processes or through a `scheduler` if one is given.
    """
    resources, output = Resources(memory, workers, scheduler), Path(output)
    require_writable(output, overwrite, [Path(path)])
    sightlines = read_sightlines(path).distinct()
    plan = MapPlan.of(sightlines, method, **settings)
    box, held = plan.box, PROCESS_BYTES + HELD_PER_PIXEL * len(sightlines.delta)
    stride = len(sightlines.delta) // 200_000 | 1

    def cost(tiling: Tiling) -> float:
        shape = np.minimum(tiling.largest, box.shape)
        size = tuple((shape * box.cell_size).tolist())
        return held + plan.bytes_for(
            sightlines, size, stride * _most_pixels(sightlines.position[::stride], box, tiling)
        )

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
    tiles = resources.run(_map_tile, jobs, len(cores), "Mapping tiles", cost(tiling))
    write_tiles(box, cores, tiles, tiling.attributes(), plan.field_count, output, overwrite)
    return dict(plan.attributes["settings"])


def _most_pixels(position: FloatArray, box: Box, tiling: Tiling) -> int:
    """The pixels in the fullest tile."""
    cores, inside = tiling.cores, []
    for axis, spans in enumerate((cores[:: tiling.counts[1]], cores[: tiling.counts[1]])):
        bounds = [(one.start, one.stop) for one in (tiling.padded(core)[axis] for core in spans)]
        inside.append(np.array(bounds) * box.cell_size[axis])
    edges = [np.unique(bounds) for bounds in inside]
    total = np.pad(np.histogramdd(position[:, :2], edges)[0].cumsum(0).cumsum(1), (1, 0))
    (x0, x1), (y0, y1) = (
        np.searchsorted(at, bounds).T for at, bounds in zip(edges, inside, strict=True)
    )
    strips = total[x1] - total[x0]
    return int((strips[:, y1] - strips[:, y0]).max())


def _pixels_of(sightlines: Sightlines, box: Box, tiling: Tiling) -> Sightlines:
    """The pixels in a tile. An empty tile gets one that says nothing, so that its errors are the prior's."""
    if tiling.counts == (1, 1):
        return sightlines
    scales, (x, y, _) = (sightlines.spacing, sightlines.pixel_length), sightlines.position.T
    low, high = np.array(box.origin) - 1e-6, np.add(box.origin, box.size) + 1e-6
    near = np.flatnonzero((x >= low[0]) & (x <= high[0]))
    near = near[(y[near] >= low[1]) & (y[near] <= high[1])]
    if len(near):
        return replace(
            sightlines,
            scales=scales,
            **{name: getattr(sightlines, name)[near] for name in PIXEL_ARRAYS},
        )
    corner = np.where(low > 0, low, high).clip(0, sightlines.box_size)
    blank = {
        "position": corner[None],
        "delta": np.zeros(1),
        "sigma": np.full(1, 1e3),
        "sightline": np.zeros(1, int),
    }
    return replace(sightlines, scales=scales, **blank)  # type: ignore[arg-type]


def _map_tile(plan: MapPlan, sightlines: Sightlines, tiling: Tiling, core: Spans) -> Grid:
    if tiling.counts == (1, 1):
        return plan.run(sightlines, plan.box)
    padded = tiling.padded(core)
    whole = plan.run(sightlines, plan.box.part(padded))
    inner = tuple(
        slice(own.start - wide.start, own.stop - wide.start)
        for own, wide in zip(core, padded, strict=True)
    )
    fields = {name: values[inner] for name, values in whole.fields.items()}
    if "sightline_distance" in fields:  # a tile cannot see beyond its halo
        fields["sightline_distance"] = fields["sightline_distance"].clip(0, plan.reach(sightlines))
    return replace(whole, box=plan.box.part(core), fields=fields)
