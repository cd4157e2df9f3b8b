"""From a dark matter file to a mock file, in tiles if the box does not fit in memory."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from scipy.fft import next_fast_len

from lyamap.core.box import Box, dimensions
from lyamap.core.grid import Grid
from lyamap.io.grid import read_columns, read_corner, read_grid, write_tiles
from lyamap.io.model import read_model
from lyamap.io.output import require_writable
from lyamap.mock.canvas import Canvas, padded_cells
from lyamap.mock.model import BYTES_PER_CELL, Model
from lyamap.mock.requirements import require_unit_mean
from lyamap.numerics.random import settle_seed
from lyamap.numerics.tiles import Spans, Tiling
from lyamap.workflows.resources import PROCESS_BYTES, Resources

HALO = 20  # cells; each filter reaches 16, and what the next one hands on beyond that is negligible
SAMPLE_CELLS = 2**21


def paint_file(
    model: Model | str | Path,
    path: str | Path,
    output: str | Path,
    *,
    seed: int | None = None,
    any_dark_matter: bool = False,
    memory: float | str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> None:
    """`Model.paint` from file to file, in overlapping tiles if the box does not fit in memory.

    Parameters
    ----------
    model
        A `Model`, its file, or a ready model's name.
    path
        A grid file of dark matter, in cells and at a redshift that the model covers.
    output
        The grid file to write.
    seed
        The random seed. By default one is drawn, and recorded in the output.
    any_dark_matter
        Whether to paint even dark matter that is unlike the model's own. By default it is refused.
    memory
        Each process's budget, in bytes or as text such as "8GB". A box that needs more is read,
        painted and written in tiles. By default it is half of the machine's memory, or of a
        worker's.
    workers
        Paint the tiles on this many local Dask processes. By default they are painted in this one.
    scheduler
        The address of a Dask scheduler, whose workers paint the tiles instead. They must be able
        to read `path`.
    overwrite
        Whether to replace an existing `output`. By default it is refused.

    Examples
    --------
    >>> import lyamap
    >>> lyamap.write(lyamap.evolve(box=25, cells=32, redshift=2, seed=1), "dark.h5")
    >>> lyamap.paint_file("forest", "dark.h5", "mock.h5", seed=2)
    >>> lyamap.read("mock.h5")["flux_redshift"].shape
    (32, 32, 32)
    """
    resources = Resources(memory, workers, scheduler)
    seed = settle_seed(seed)
    path, output = Path(path), Path(output)
    require_writable(output, overwrite, [path] if isinstance(model, Model) else [path, Path(model)])
    model = model if isinstance(model, Model) else read_model(model)
    box, corner = read_corner(path, model.needs, SAMPLE_CELLS)
    model = model.suited_to(corner, box, any_dark_matter)

    def cost(tiling: Tiling) -> float:
        axes = zip(tiling.largest, tiling.halos, strict=True)
        shape = [
            next_fast_len(cells, real=True) if halo else padded_cells(cells, box.periodic)
            for cells, halo in axes
        ]
        return PROCESS_BYTES + BYTES_PER_CELL * math.prod(shape)

    job = f"Painting {dimensions(box.shape)} cells of {path}"
    tiling = Tiling.within(box.shape, HALO, cost, resources.budget, job)
    cores = tiling.cores
    if len(cores) == 1:
        whole = [(model, path.absolute() if scheduler else path, seed)]
        tiles = resources.run(_paint_whole, whole, 1, "Painting", cost(tiling))
    else:
        # A grid of one cell carries the redshift, cosmology and attributes to each tile.
        first = (slice(0, 1),) * 3
        fields = {name: corner[name][first] for name in model.needs}
        header = replace(corner, box=box.part(first), fields=fields)
        jobs = ((model, path.absolute(), header, box, core, tiling.halos, seed) for core in cores)
        results = resources.run(_paint_tile, jobs, len(cores), "Painting tiles", cost(tiling))
        tiles = _with_mean_checked(results, box, str(path))
    write_tiles(box, cores, tiles, tiling.attributes(), len(model.steps), output, overwrite)


def _paint_whole(model: Model, path: Path, seed: int) -> Grid:
    """The kind of dark matter has been checked already."""
    return model.paint(read_grid(path, model.needs), seed=seed, any_dark_matter=True)


def _paint_tile(
    model: Model, path: Path, header: Grid, box: Box, core: Spans, halos: tuple[int, ...], seed: int
) -> tuple[Grid, dict[str, float]]:
    """The painted tile, and the sums of the fields that it read."""
    canvas = Canvas.tile(partial(read_columns, path, model.needs), box, header, core, halos, seed)
    sums = {
        name: float(canvas.fields[name][canvas.inner].sum(axis=-1).sum(dtype=float))
        for name in model.needs
    }
    return model.painted(canvas, box.part(core), header), sums


def _with_mean_checked(
    results: Iterable[tuple[Grid, dict[str, float]]], box: Box, source: str
) -> Iterator[Grid]:
    """Pass the tiles on, and check the whole box's mean density before its file is kept."""
    means: dict[str, float] = {}
    for tile, sums in results:
        means = {name: means.get(name, 0) + total / box.cells for name, total in sums.items()}
        yield tile
        del tile
    require_unit_mean(source, means, box.periodic)
