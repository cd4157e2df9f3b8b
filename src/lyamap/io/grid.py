"""The `lyamap-grid` format."""

from collections.abc import Collection, Iterable
from pathlib import Path

import h5py

from lyamap.core.box import Box
from lyamap.core.errors import InputError
from lyamap.core.fields import QUANTITIES, quantity
from lyamap.core.grid import Grid, main_field, require_fields
from lyamap.io import hdf5


def field_names(path: str | Path) -> list[str]:
    """The fields in a grid file."""
    with hdf5.opened(Path(path), "grid") as file:
        return list(_arrays(file))


def read_grid(path: str | Path, fields: Iterable[str] | None = None) -> Grid:
    """Read a grid, with all of its fields or only those named."""
    with hdf5.opened(Path(path), "grid") as file:
        arrays = _arrays(file)
        names = list(arrays if fields is None else fields)
        require_fields(str(path), arrays, names)
        box = Box(hdf5.attribute(file, "box_size"), arrays[names[0]].shape, _is_periodic(file))
        header = hdf5.read_header(file, ("box_size", "periodic"))
        return Grid(box, hdf5.load({name: arrays[name] for name in names}), **header)


def read_field(path: str | Path, field: str | None = None, beside: Collection[str] = ()) -> Grid:
    """Read one field, by default the main one, and those `beside` it that the file has."""
    present = field_names(path)
    return read_grid(path, [field or main_field(present), *(name for name in present if name in beside)])


def _arrays(file: h5py.File) -> dict[str, h5py.Dataset]:
    arrays = {name: array for name, array in hdf5.datasets(file).items() if array.ndim == 3 or name in QUANTITIES}
    if not arrays:
        raise InputError("There are no 3D datasets. A grid needs at least one.")
    return arrays


def _is_periodic(file: h5py.File) -> bool:
    value = hdf5.attribute(file, "periodic")
    word = str(value).strip().lower().removesuffix(".0")
    if word not in ("true", "1", "false", "0"):
        raise InputError(f"The attribute periodic is {value!r}. Store true or false.")
    return word in ("true", "1")


def write_grid(grid: Grid, path: Path, overwrite: bool) -> None:
    """Write a grid."""
    attributes = {**grid.attributes, "box_size": grid.box.size, "periodic": grid.box.periodic}
    with hdf5.created(path, "grid", grid.redshift, grid.cosmology, attributes, overwrite) as file:
        for name, values in grid.fields.items():
            file.create_dataset(name, data=values).attrs["units"] = quantity(name).units
