"""The `lyamap-grid` format."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError
from lyamap.core.fields import KINDS, STANDARD_FIELDS, checked, standard_kind
from lyamap.core.grid import Grid, main_field, require_fields, require_shape
from lyamap.core.sightlines import Sightlines
from lyamap.core.sky import Observed
from lyamap.io import hdf5
from lyamap.io.output import require_space, staged_file
from lyamap.numerics.tiles import BLOCK_CELLS, Spans

NUMBERED = {"delta_flux_realisation_": "flux_contrast", "web_eigen": "number"}
OWN = ("box_size", "periodic")


def field_names(path: str | Path) -> list[str]:
    """The fields in a grid file."""
    with hdf5.opened(Path(path), "grid") as file:
        return list(_arrays(file))


def read_outline(path: str | Path) -> tuple[Box, dict[str, Any]]:
    """A grid file's box and its attributes, without any field."""
    with hdf5.opened(Path(path), "grid") as file:
        return _selected(file, None)[0], hdf5.read_header(file, OWN)["attributes"]


def read_grid(path: str | Path, fields: Iterable[str] | None = None) -> Grid:
    """Read a grid, or only some of its fields.

    Parameters
    ----------
    path
        A grid file.
    fields
        The names of the fields to read. By default all of them are read.

    Returns
    -------
    Grid
        Its box is in Mpc/h, and `Grid` gives the other units.

    Examples
    --------
    >>> import lyamap
    >>> lyamap.write(lyamap.evolve(box=25, cells=32, redshift=2, seed=1), "evolved.h5")
    >>> list(lyamap.read_grid("evolved.h5", ["dm_density"]).fields)
    ['dm_density']
    """
    with hdf5.opened(Path(path), "grid") as file:
        box, arrays = _selected(file, fields)
        header = hdf5.read_header(file, OWN)
        return Grid(box, hdf5.load(arrays), **header, kinds=_kinds(arrays))


def read_field(path: str | Path, field: str | None = None, beside: Collection[str] = ()) -> Grid:
    """Read one field, by default the main one.

    The mask `constrained` and the fields named in `beside` come with it, if the file has them.
    """
    present = field_names(path)
    others = [name for name in present if name in (*beside, "constrained")]
    return read_grid(path, [field or main_field(present), *others])


def _selected(file: h5py.File, fields: Iterable[str] | None) -> tuple[Box, dict[str, h5py.Dataset]]:
    arrays = _arrays(file)
    names = list(arrays if fields is None else fields)
    require_fields(file.filename, arrays, names)
    box = Box(hdf5.attribute(file, "box_size"), arrays[names[0]].shape, _is_periodic(file))
    require_shape({name: arrays[name].shape for name in names}, box)
    return box, {name: arrays[name] for name in names}


def _arrays(file: h5py.File) -> dict[str, h5py.Dataset]:
    arrays = {
        name: array
        for name, array in hdf5.datasets(file).items()
        if array.ndim == 3 or name in STANDARD_FIELDS
    }
    if not arrays:
        raise InputError("There are no 3D datasets. A grid needs at least one.")
    return arrays


def _kinds(arrays: Mapping[str, h5py.Dataset]) -> dict[str, str]:
    """The kind of each dataset, as it declares it or, for the numbered fields, by its name."""
    kinds = {}
    for name, array in arrays.items():
        if str(array.attrs.get("kind")) in KINDS:
            kinds[name] = array.attrs["kind"]
        elif name.startswith(tuple(NUMBERED)):
            kinds[name] = next(kind for prefix, kind in NUMBERED.items() if name.startswith(prefix))
    return kinds


def _is_periodic(file: h5py.File) -> bool:
    value = hdf5.attribute(file, "periodic")
    word = str(value).strip().lower().removesuffix(".0")
    if word not in ("true", "1", "false", "0"):
        raise InputError(f"The attribute periodic is {value!r}. Store true or false.")
    return word in ("true", "1")


def write_grid(grid: Grid, path: Path, overwrite: bool) -> None:
    """Write a grid."""
    write_tiles(grid.box, [(slice(None),) * 3], [grid], {}, len(grid.fields), path, overwrite)


def write_tiles(
    box: Box,
    cores: Sequence[Spans],
    tiles: Iterable[Grid],
    attributes: Mapping[str, Any],
    field_count: int,
    path: Path,
    overwrite: bool,
    closing: Callable[[], Mapping[str, Any]] = dict,
) -> None:
    """Write a grid from tiles that fill the cells in `cores`, holding one tile at a time.

    The file's header is that of the first tile, with the attributes from `closing` added last.
    """
    require_space(path, 4.0 * field_count * box.cells)
    remaining = iter(cores)

    def add(tile: Grid, core: Spans, file: h5py.File) -> None:
        if not file.attrs:
            header = {**tile.attributes, **tile.sky_attributes(), **attributes}
            header |= {"box_size": box.size, "periodic": box.periodic}
            hdf5.write_header(file, "grid", tile.redshift, tile.cosmology, header)
            for name in tile.fields:
                dataset = file.create_dataset(name, box.shape, np.float32)
                dataset.attrs.update(units=tile.kind(name).units, kind=tile.kinds[name])
        for name in tile.fields:
            file[name][core] = tile[name]

    with staged_file(path, overwrite) as scratch:
        for tile in tiles:
            hdf5.write_hdf5(scratch, partial(add, tile, next(remaining)))
            del tile
        if last := closing():
            hdf5.write_hdf5(scratch, partial(hdf5.write_attributes, attributes=last))


def write_sparse(
    box: Box,
    parent: Sightlines,
    blank: Mapping[str, float],
    fillers: Iterable[Callable[[h5py.File], None]],
    closing: Callable[[], Mapping[str, Any]],
    path: Path,
    overwrite: bool,
) -> None:
    """Write a map of a survey whose fields start as `blank`, and are changed by each filler.

    Blocks of cells that no filler touches take no space. `closing` gives the attributes at the end.
    """
    chunks = tuple(min(BLOCK_CELLS, cells) for cells in box.shape)

    def start(file: h5py.File) -> None:
        for name, value in blank.items():
            dataset = file.create_dataset(name, box.shape, "f4", chunks=chunks, fillvalue=value)
            dataset.attrs.update(units=standard_kind(name).units, kind=STANDARD_FIELDS[name])

    header = {"box_size": box.size, "periodic": box.periodic, **Observed.sky_attributes(parent)}
    with staged_file(path, overwrite) as scratch:
        hdf5.write_file(scratch, "grid", parent.redshift, parent.cosmology, header, start)
        for fill in fillers:
            hdf5.write_hdf5(scratch, fill)
        hdf5.write_hdf5(scratch, partial(hdf5.write_attributes, attributes=closing()))


def read_columns(
    path: str | Path, fields: Iterable[str], x: IntArray, y: IntArray
) -> dict[str, FloatArray]:
    """The fields' whole columns at each pair of these indices, which may repeat or wrap round."""
    with hdf5.opened(Path(path), "grid") as file:
        return {
            name: checked(name, _columns(file[name], x, y), standard_kind(name)) for name in fields
        }


def read_planes(path: str | Path, field: str, span: slice) -> FloatArray:
    """A field's planes of x."""
    with hdf5.opened(Path(path), "grid") as file:
        return checked(field, file[field][span], standard_kind(field))


def _columns(array: h5py.Dataset, x: IntArray, y: IntArray) -> FloatArray:
    rows, row_of = np.unique(x, return_inverse=True)
    columns, column_of = np.unique(y, return_inverse=True)
    block = np.block([[[array[i, j]] for j in _runs(columns)] for i in _runs(rows)])
    return block[row_of[:, None], column_of]


def _runs(indices: IntArray) -> list[slice]:
    """Sorted indices as slices of consecutive ones, which HDF5 reads quickly."""
    gaps = np.flatnonzero(np.diff(indices) > 1) + 1
    return [slice(run[0], run[-1] + 1) for run in np.split(indices, gaps)]


def read_corner(path: str | Path, fields: Iterable[str], cells: int) -> tuple[Box, Grid]:
    """A grid's box, and its first corner, which holds about this many cells."""
    with hdf5.opened(Path(path), "grid") as file:
        box, arrays = _selected(file, fields)
        nx, ny = (min(side, round(math.cbrt(cells))) for side in box.shape[:2])
        nz = min(cells // (nx * ny), box.shape[2])
        spans = (slice(0, nx), slice(0, ny), slice(0, nz))
        corner = box if box.part(spans).shape == box.shape else box.part(spans)
        header = hdf5.read_header(file, OWN)
        return box, Grid(corner, {name: array[spans] for name, array in arrays.items()}, **header)
