"""The `lyamap-grid` format."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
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
from lyamap.io import hdf5
from lyamap.io.output import require_space, staged_file
from lyamap.numerics.tiles import Spans

NUMBERED = {"delta_flux_realisation_": "flux_contrast", "web_eigen": "number"}
OWN = ("box_size", "periodic")


def field_names(path: str | Path) -> list[str]:
    """The fields in a grid file."""
    with hdf5.opened(Path(path), "grid") as file:
        return list(_arrays(file))


def read_grid(path: str | Path, fields: Iterable[str] | None = None) -> Grid:
    """Read a grid, with all of its fields or only those named. Its box is in Mpc/h; `Grid` gives the other units."""
    with hdf5.opened(Path(path), "grid") as file:
        box, arrays = _selected(file, fields)
        header = hdf5.read_header(file, OWN)
        return Grid(box, hdf5.load(arrays), **header, kinds=_kinds(arrays))


def read_field(path: str | Path, field: str | None = None, beside: Collection[str] = ()) -> Grid:
    """Read one field, by default the main one, with `constrained` and those `beside` it that the file has."""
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
    """The kinds that datasets declare. Release 0.1.0 declared none, but only it used these names."""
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
) -> None:
    """Write a grid from tiles that fill these cells, holding one at a time. The header is the first tile's."""
    require_space(path, 4.0 * field_count * box.cells)
    remaining = iter(cores)

    def add(tile: Grid, core: Spans, file: h5py.File) -> None:
        if not file.attrs:
            header = {
                **tile.attributes,
                **tile.sky_attributes(),
                **attributes,
                "box_size": box.size,
                "periodic": box.periodic,
            }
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


def read_columns(
    path: str | Path, fields: Iterable[str], x: IntArray, y: IntArray
) -> dict[str, FloatArray]:
    """The whole columns of the named fields at each pair of these indices, which may repeat or wrap round."""
    with hdf5.opened(Path(path), "grid") as file:
        return {
            name: checked(name, _columns(file[name], x, y), standard_kind(name)) for name in fields
        }


def _columns(array: h5py.Dataset, x: IntArray, y: IntArray) -> FloatArray:
    (rows, row_of), (columns, column_of) = (
        np.unique(index, return_inverse=True) for index in (x, y)
    )
    x_runs, y_runs = (
        np.split(index, np.flatnonzero(np.diff(index) > 1) + 1) for index in (rows, columns)
    )
    block = np.block(
        [[[array[i[0] : i[-1] + 1, j[0] : j[-1] + 1]] for j in y_runs] for i in x_runs]
    )
    return block[row_of[:, None], column_of]


def read_corner(path: str | Path, fields: Iterable[str], cells: int) -> tuple[Box, Grid]:
    """A grid's box, and its first corner, which holds about this many cells."""
    with hdf5.opened(Path(path), "grid") as file:
        box, arrays = _selected(file, fields)
        nx, ny = (min(side, round(math.cbrt(cells))) for side in box.shape[:2])
        spans = (slice(0, nx), slice(0, ny), slice(0, min(cells // (nx * ny), box.shape[2])))
        corner = box if box.part(spans).shape == box.shape else box.part(spans)
        header = hdf5.read_header(file, OWN)
        return box, Grid(corner, {name: array[spans] for name, array in arrays.items()}, **header)
