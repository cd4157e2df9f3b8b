"""The `lyamap-model` format: a tree of parts, each a group whose `part` attribute is its tag.

The tags and keys in `PARTS` are the format, and never change; the classes and their fields may.
A key that is added later gets `optional`, so that older files give that field its default. A change
of meaning gets a new tag, and the old tag's `build` becomes a function that converts it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lyamap.cone.skewer_model import SkewerModel
from lyamap.core.cosmology import Cosmology
from lyamap.core.errors import InputError
from lyamap.io import hdf5
from lyamap.io.output import staged_file
from lyamap.mock import bias, fgpa, redshift_space, transfer
from lyamap.mock.calibration import Calibration
from lyamap.mock.conditional import Conditional
from lyamap.mock.dark_matter import DarkMatterCheck
from lyamap.mock.model import Model
from lyamap.mock.network import Network
from lyamap.mock.training_box import Scale
from lyamap.numerics.filters import CompactFilter

PACKED_SIZE = 2**12  # values in the smallest array that is worth compressing

Reader = Callable[[h5py.Group, str], Any]
"""Reads what a group holds under one key. It returns None for an optional key that is absent."""


@dataclass(frozen=True)
class Part:
    """How one tag is read and written: a reader for each key, and what to `build` from them.

    `fields` gives the class's name for any key that differs from it.
    """

    build: Callable[..., Any]
    keys: Mapping[str, Reader]
    fields: Mapping[str, str] = field(default_factory=dict)

    def read(self, group: h5py.Group) -> dict[str, Any]:
        """The arguments of `build`."""
        values = {self.fields.get(key, key): read(group, key) for key, read in self.keys.items()}
        return {name: value for name, value in values.items() if value is not None}

    def write(self, group: h5py.Group, item: Any) -> None:
        """Store an object's fields under their keys."""
        for key in self.keys:
            _write(group, key, getattr(item, self.fields.get(key, key)))


def _damaged(group: h5py.Group, key: str, expected: str) -> InputError:
    return InputError(
        f"{group.name.rstrip('/')}/{key} is missing, or is not {expected}. "
        "Copy the file or train the model again."
    )


def _scalar(kind: Any, expected: str) -> Reader:
    def read(group: h5py.Group, key: str) -> Any:
        value = hdf5.attribute(group, key) if key in group.attrs else None
        if not isinstance(value, kind) or not (isinstance(value, str) or np.isfinite(value)):
            raise _damaged(group, key, expected)
        return value

    return read


number = _scalar(int | float, "a finite number")
count = _scalar(int, "a whole number")
text = _scalar(str, "text")


def array(group: h5py.Group, key: str) -> Any:
    """Read an array of finite numbers."""
    dataset = hdf5.datasets(group).get(key)
    values = None if dataset is None else hdf5.load({key: dataset})[key]
    if values is None or values.dtype.kind not in "iuf" or not np.all(np.isfinite(values)):
        raise _damaged(group, key, "an array of finite numbers")
    return values


def optional(read: Reader) -> Reader:
    """The reader for a key that may be absent."""
    return lambda group, key: read(group, key) if key in group or key in group.attrs else None


def list_of(read: Reader) -> Reader:
    """The reader for a numbered list."""

    def read_list(group: h5py.Group, key: str) -> tuple[Any, ...]:
        items = group.get(key)
        if not isinstance(items, h5py.Group):
            raise _damaged(group, key, "a list")
        return tuple(read(items, str(index)) for index in range(count(items, "length")))

    return read_list


def part(*tags: str) -> Reader:
    """The reader for a part with one of these tags."""

    def read_part(group: h5py.Group, key: str) -> Any:
        item = group.get(key)
        if not isinstance(item, h5py.Group):
            raise _damaged(group, key, "a part of a model")
        tag = text(item, "part")
        if tag not in tags:
            raise InputError(
                f"{item.name} is a {tag}, which this release does not know there. Upgrade lyamap."
            )
        return PARTS[tag].build(**PARTS[tag].read(item))

    return read_part


FILTER = part("CompactFilter")
SCALE = part("Scale")
SOURCES = list_of(part("Source"))
PARTS = {
    "BiasStep": Part(
        bias.BiasStep,
        {
            "target": text,
            "properties": part("Convolved", "Predicted"),
            "conditional": part("Conditional"),
            "correlation": optional(FILTER),
            "finish": part("Finish"),
            "errors": array,
            "cells_per_filled_bin": number,
        },
        {"finish": "final_transfer"},
    ),
    "FgpaStep": Part(
        fgpa.FgpaStep,
        {"target": text, "optical_depth": array, "shifts": optional(array), "errors": array},
    ),
    "ShiftStep": Part(
        redshift_space.ShiftStep, {"target": text, "source": text, "shift": part("Shift")}
    ),
    "Shift": Part(redshift_space.Shift, {"bias": number, "dispersion": number, "exponent": number}),
    "Source": Part(bias.Source, {"name": text, "shift": optional(part("Shift")), "sigma": number}),
    "Convolved": Part(
        bias.Convolved,
        {"sources": SOURCES, "kernel": FILTER, "invariants": list_of(text), "scale": SCALE},
    ),
    "Predicted": Part(
        bias.Predicted, {"inputs": part("Neighbourhood"), "network": part("Network")}
    ),
    "Neighbourhood": Part(bias.Neighbourhood, {"sources": SOURCES, "scales": list_of(SCALE)}),
    "Network": Part(Network, {"layers": list_of(array)}),
    "Conditional": Part(
        Conditional, {"edges": list_of(array), "first": array, "count": array, "values": array}
    ),
    "Finish": Part(
        transfer.FinalTransfer,
        {
            "scale": SCALE,
            "transfer": FILTER,
            "pdf_map": part("MonotoneMap"),
            "quantiles": optional(array),
        },
    ),
    "MonotoneMap": Part(
        transfer.MonotoneMap, {"lowest": number, "highest": number, "table": array}
    ),
    "CompactFilter": Part(CompactFilter, {"gain": array}),
    "Scale": Part(Scale, {"floor": optional(number)}),
    "DarkMatter": Part(
        DarkMatterCheck,
        {
            "edges": array,
            "mean": array,
            "spread": array,
            "cells": count,
            "solver": optional(text),
            "steps": optional(count),
            "particles": optional(count),
        },
    ),
}
PARTS["Calibration"] = Part(
    Calibration,
    {
        **dict.fromkeys(("redshift", "cell", "log_depth", "depth_power"), number),
        **dict.fromkeys(("transfer", "response", "mixed", "final", "errors"), array),
        "dark_matter": optional(part("DarkMatter")),
    },
)
FIT = {  # what a model holds for each of its redshifts and cell sizes
    "steps": list_of(part("BiasStep", "FgpaStep", "ShiftStep")),
    "needs": list_of(text),
    "cell_size": list_of(number),
    "fitted_error": number,
    "held_out_error": number,
    "references": list_of(text),
    "dark_matter": optional(part("DarkMatter")),
}
PARTS["Cosmology"] = Part(
    Cosmology, {"omega_m": number, "hubble": number, "omega_b": optional(number)}
)
PARTS["Fit"] = Part(Model, {**FIT, "redshift": number, "cosmology": part("Cosmology")})
ROOT = Part(
    Model,
    {
        **FIT,
        "others": optional(list_of(part("Fit"))),
        "calibrations": optional(list_of(part("Calibration"))),
    },
)
SKEWER_ROOT = Part(
    SkewerModel,
    {
        "conditional": part("Conditional"),
        "redshifts": array,
        "parameters": array,
        "step": number,
        "errors": optional(array),
    },
)


def read_model(path: str | Path) -> Model:
    """Read a model from a file, or the ready model of this name."""
    return _read(path, "model", ROOT)


def read_skewer_model(path: str | Path) -> SkewerModel:
    """Read a skewer model from a file, or the ready one of this name."""
    return _read(path, "skewer-model", SKEWER_ROOT)


def read_any_model(path: str | Path) -> Model | SkewerModel:
    """Read a model of either kind."""
    with hdf5.opened(_existing(path)) as file:
        is_for_skewers = hdf5.kind_of(file) == "skewer-model"
    return read_skewer_model(path) if is_for_skewers else read_model(path)


def _existing(path: str | Path) -> Path:
    found = hdf5.located(path)
    if not found.exists():
        names = ", ".join(hdf5.READY_MODELS)
        raise InputError(f"{path} does not exist. Check the path, or name a ready model: {names}.")
    return found


def _read(path: str | Path, kind: str, root: Part) -> Any:
    with hdf5.opened(_existing(path), kind) as file:
        header = hdf5.read_header(file, tuple(root.keys)) | {"source": str(path)}
        return root.build(**root.read(file), **header)


def write_model(model: Model | SkewerModel, path: Path, overwrite: bool) -> None:
    """Write a model of either kind."""
    kind, root = ("model", ROOT) if isinstance(model, Model) else ("skewer-model", SKEWER_ROOT)
    header = (kind, model.redshift, model.cosmology, model.attributes)
    with staged_file(path, overwrite) as scratch:
        hdf5.write_file(scratch, *header, lambda file: root.write(file, model))


def _write(parent: h5py.Group, key: str, value: Any) -> None:
    tags = [tag for tag, known in PARTS.items() if known.build is type(value)]
    if tags:
        group = parent.create_group(key)
        group.attrs["part"] = tags[0]
        PARTS[tags[0]].write(group, value)
    elif isinstance(value, tuple):
        group = parent.create_group(key)
        group.attrs.update(part="list", length=len(value))
        for index, item in enumerate(value):
            _write(group, str(index), item)
    elif isinstance(value, np.ndarray):
        packing = {"compression": "gzip", "shuffle": True} if value.size >= PACKED_SIZE else {}
        parent.create_dataset(key, data=value, fletcher32=value.size > 0, **packing)
    elif value is not None:
        parent.attrs[key] = value
