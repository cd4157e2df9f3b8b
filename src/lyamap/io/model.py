"""The `lyamap-model` format: the model's tree of parts, as groups, arrays and attributes.

A group's `part` attribute names one of a fixed list of classes, or is "list". A part that is absent is None.
"""

import dataclasses
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lyamap.core.errors import InputError
from lyamap.io import hdf5
from lyamap.io.output import staged_file
from lyamap.io.ready import READY_MODELS, located
from lyamap.mock.bias import BiasStep
from lyamap.mock.conditional import Conditional
from lyamap.mock.dark_matter import DarkMatter
from lyamap.mock.fgpa import FgpaStep
from lyamap.mock.finish import Finish, MonotoneMap
from lyamap.mock.model import Model
from lyamap.mock.network import Network
from lyamap.mock.properties import Convolved, Neighbourhood, Predicted, Source
from lyamap.mock.redshift_space import Shift, ShiftStep
from lyamap.mock.scale import Scale
from lyamap.numerics.filters import CompactFilter

PARTS = {
    part.__name__: part
    for part in (
        *(BiasStep, FgpaStep, ShiftStep, CompactFilter, Conditional, Convolved, Finish, MonotoneMap),
        *(DarkMatter, Neighbourhood, Network, Predicted, Scale, Shift, Source),
    )
}
CONTENT = ("steps", "needs", "cell_size", "fitted_error", "held_out_error", "references")
PACKED_SIZE = 2**12  # values in the smallest array that is worth compressing


def read_model(path: str | Path) -> Model:
    """Read a model from a file, or the ready model of this name."""
    if not (found := located(path)).exists():
        raise InputError(f"{path} does not exist. Check the path, or name a ready model: {', '.join(READY_MODELS)}.")
    with hdf5.opened(found, "model") as file:
        content = {name: _required(file, name) for name in CONTENT}
        header: dict[str, Any] = hdf5.read_header(file, CONTENT) | {"source": str(path)}
        return Model(**content, **header, dark_matter=_read(file, "dark_matter"))


def write_model(model: Model, path: Path, overwrite: bool) -> None:
    """Write a model."""

    def content(file: h5py.File) -> None:
        for name in (*CONTENT, "dark_matter"):
            _write(file, name, getattr(model, name))

    with staged_file(path, overwrite) as scratch:
        hdf5.write_file(scratch, "model", model.redshift, model.cosmology, model.attributes, content)


def _write(parent: h5py.Group, name: str, value: Any) -> None:
    if isinstance(value, np.ndarray):
        packing = {"compression": "gzip", "shuffle": True} if value.size >= PACKED_SIZE else {}
        parent.create_dataset(name, data=value, fletcher32=value.size > 0, **packing)
    elif isinstance(value, tuple):
        group = parent.create_group(name)
        group.attrs.update(part="list", length=len(value))
        for index, item in enumerate(value):
            _write(group, str(index), item)
    elif dataclasses.is_dataclass(value):
        group = parent.create_group(name)
        group.attrs["part"] = type(value).__name__
        for field in dataclasses.fields(value):
            _write(group, field.name, getattr(value, field.name))
    elif value is not None:
        parent.attrs[name] = value


def _read(parent: h5py.Group, name: str) -> Any:
    if isinstance(item := parent.get(name), h5py.Group):
        if (part := hdf5.attribute(item, "part")) == "list":
            return tuple(_required(item, str(index)) for index in range(hdf5.attribute(item, "length")))
        if part not in PARTS:
            raise InputError(f"{item.name} is a {part}, which this release does not know. Upgrade lyamap.")
        fields = dataclasses.fields(PARTS[part])
        return PARTS[part](**{f.name: (_read if "None" in str(f.type) else _required)(item, f.name) for f in fields})
    if item is None and name not in parent.attrs:
        return None
    value = hdf5.attribute(parent, name) if item is None else hdf5.load({name: item})[name]
    if not isinstance(value, str) and not np.all(np.isfinite(value)):
        raise InputError(f"{parent.name}/{name} holds NaN or infinite values. Train the model again.")
    return value


def _required(parent: h5py.Group, name: str) -> Any:
    if (value := _read(parent, name)) is None:
        raise InputError(f"{parent.name}/{name} is missing. Copy the file or train the model again.")
    return value
