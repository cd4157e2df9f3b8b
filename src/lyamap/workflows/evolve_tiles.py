"""From a seed or a linear field's file to a dark matter file, in tiles if the box needs them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lyamap.core.errors import LyamapError
from lyamap.core.grid import Grid
from lyamap.core.machine import require_memory
from lyamap.io.grid import read_corner, read_planes, write_tiles
from lyamap.io.output import require_space, require_writable, scratch_in
from lyamap.numerics.disk import DiskArray
from lyamap.numerics.tiles import Tiling, inside
from lyamap.simulation.evolve import LINEAR, Evolution, plan_evolution
from lyamap.simulation.linear_field import GivenField
from lyamap.simulation.slabs import BYTES_PER_SLAB_CELL, Slabs
from lyamap.simulation.tiles import (
    BYTES_PER_COARSE_CELL,
    Tiles,
    coarse_lattice,
    coarse_ratio,
    halo_cells,
    tile_bytes,
)
from lyamap.workflows.resources import PROCESS_BYTES, Resources

SAMPLE_CELLS = 2**21
FILL_HALO = 8  # cells: how far away an empty cell may find its velocity
BYTES_PER_WRITTEN_CELL = 64
WRITING_BYTES = 5e9  # enough for the thinnest columns of the deepest box


def evolve_file(
    output: str | Path,
    *,
    linear: str | Path | None = None,
    memory: float | str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> None:
    """`evolve` to a file, in tiles if the box does not fit in memory.

    A seed or a linear field gives the same universe whole and in any tiles. Tiles need scratch
    space beside the output, of 124 bytes for each cell by default.

    Parameters
    ----------
    output
        The grid file to write.
    linear
        A grid file whose `linear_overdensity` is scaled to z = 0. Give either this or `box`.
    memory
        Each process's budget, in bytes or as text such as "8GB". A box that needs more is evolved
        and written in tiles. By default it is half of the machine's memory, or of a worker's.
    workers
        Evolve the tiles on this many local Dask processes. By default they are evolved in this one.
    scheduler
        The address of a Dask scheduler, whose workers evolve the tiles instead. They must be able
        to read `linear`, and the folder of the `output`.
    overwrite
        Whether to replace an existing `output`. By default it is refused.
    **settings
        The other arguments of `evolve`, such as `cells`, `redshift`, `box` and `seed`.

    Examples
    --------
    >>> import lyamap
    >>> lyamap.evolve_file("dark.h5", box=(25, 25, 50), cells=32, redshift=2, seed=1, memory="1GB")
    >>> lyamap.read("dark.h5").box.shape
    (16, 16, 32)
    """
    resources = Resources(memory, workers, scheduler)
    output = Path(output)
    require_writable(output, overwrite, [] if linear is None else [Path(linear)])
    evolution = _planned(linear, settings)
    box, count = evolution.box, len(evolution.names)
    size = PROCESS_BYTES + evolution.bytes
    if size <= resources.budget:
        whole = Tiling(box.shape, (1, 1, 1), 0)
        grids = resources.run(Evolution.whole, [(evolution,)], 1, "Evolving", size)
        write_tiles(box, whole.cores, grids, whole.attributes(), count, output, overwrite)
        return
    spare = resources.budget - PROCESS_BYTES
    columns = _require_room(evolution, spare, output)
    with scratch_in(output.parent, output) as folder:
        slabs = Slabs(evolution.lattice, evolution.linear, folder.absolute(), spare)
        tiles = Tiles.prepared(evolution, slabs)
        tiling = _tiling(evolution, tiles.halo, tiles.cost, spare, 3)
        sums = _summed(tiles, tiling, resources, folder)
        grids = _columns(evolution, sums, columns)
        write_tiles(box, columns.cores, grids, tiling.attributes(), count, output, overwrite)


def _planned(linear: str | Path | None, settings: dict[str, Any]) -> Evolution:
    """The run's settings. A linear field is checked on a corner, and read when it is needed."""
    if linear is None:
        return plan_evolution(None, **settings)
    box, corner = read_corner(linear, [LINEAR], SAMPLE_CELLS)
    sample = replace(corner, box=replace(corner.box, periodic=box.periodic))
    stored = GivenField(box, partial(read_planes, Path(linear).absolute(), LINEAR))
    return plan_evolution(sample, stored, **settings)


def _tiling(
    evolution: Evolution, halo: int, cost: Callable[[Tiling], float], spare: float, axes: int
) -> Tiling:
    """Tiles whose `cost` is within the bytes that a process has to `spare`."""
    shape, budget = evolution.box.shape, PROCESS_BYTES + spare
    return Tiling.within(
        shape, halo, lambda tiling: PROCESS_BYTES + cost(tiling), budget, evolution.job, axes
    )


def _require_room(evolution: Evolution, spare: float, output: Path) -> Tiling:
    """Refuse a run that no tiles could fit in memory or on disk, or give the columns to write."""
    lattice, steps = evolution.lattice, evolution.method.steps
    ratio = coarse_ratio(lattice, spare) if steps else 1
    slab = BYTES_PER_SLAB_CELL * Slabs(lattice, evolution.linear, output, spare).thinnest
    coarse = coarse_lattice(lattice, ratio).cells if steps else 0
    scratch = 12 * lattice.cells + 16 * (steps + 1) * coarse if steps else 24 * lattice.cells
    require_space(output, scratch + 8 * len(evolution.names) * evolution.box.cells)

    def least(tiling: Tiling) -> float:
        return max(slab, tile_bytes(evolution, ratio, 0, tiling))

    def written(tiling: Tiling) -> float:
        return BYTES_PER_WRITTEN_CELL * math.prod(tiling.largest)

    _tiling(evolution, halo_cells(evolution, ratio, 0), least, spare, 3)
    columns = _tiling(evolution, FILL_HALO, written, min(spare, WRITING_BYTES), 2)
    # With a scheduler the budget is a worker's, which this machine may not have.
    here = PROCESS_BYTES + max(slab, BYTES_PER_COARSE_CELL * coarse, written(columns))
    require_memory("The part of the run that stays in this process", here, "Lower `memory`.")
    return columns


def _summed(tiles: Tiles, tiling: Tiling, resources: Resources, folder: Path) -> list[DiskArray]:
    """Evolve every tile, and add up their sums in order."""
    evolution, cores = tiles.evolution, tiling.cores
    totals = [DiskArray.zeros(folder / name, evolution.box.shape) for name in evolution.names]
    jobs = ((tiles, tiling, core) for core in cores)
    size = PROCESS_BYTES + tiles.cost(tiling)
    try:
        for cells, sums in resources.run(Tiles.sums, jobs, len(cores), "Evolving tiles", size):
            for total in totals:
                total.add(cells, sums.pop(0))
    except FileNotFoundError as error:
        raise LyamapError(
            f"A tile could not find the scratch file {error.filename}.\n"
            "Put the output in a folder that every worker sees, and leave its hidden files there."
        ) from error
    return totals


def _columns(evolution: Evolution, sums: Sequence[DiskArray], tiling: Tiling) -> Iterator[Grid]:
    """The result in each of the tiling's cores."""
    for core in tiling.cores:
        cells = tiling.wrapped(core)
        fields = evolution.fields([total.read(*cells) for total in sums])
        fields = {name: values[inside(core, cells)] for name, values in fields.items()}
        yield evolution.grid(evolution.box.part(core), fields)
        del fields
