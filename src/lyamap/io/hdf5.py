"""What the package's HDF5 formats have in common: opening, attributes and arrays."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from lyamap.core.cosmology import Cosmology
from lyamap.core.errors import InputError, require_memory
from lyamap.core.version import __version__
from lyamap.io.output import staged_file
from lyamap.io.reading import reading
from lyamap.io.sink import writing

FORMAT_VERSION = 1
MAKERS = {
    "grid": "a grid file, such as a simulation's or one from `lyamap paint`",
    "sightlines": "a sightlines file, such as one from `lyamap observe`",
    "model": "a model file, from `lyamap train`",
}
HEADER = ("format", "format_version", "lyamap_version", "redshift", "omega_m", "hubble", "omega_b")


@contextmanager
def opened(path: Path, kind: str | None = None) -> Iterator[h5py.File]:
    """One of the package's files, of the given kind if any. Faults found in the block are reported with its name."""
    with reading(path), h5py.File(path) as file:
        _check_format(file, kind)
        yield file


def kind_of(file: h5py.File) -> str:
    """Whether the file is a "grid", "sightlines" or a "model"."""
    return str(attribute(file, "format")).strip().lower().removeprefix("lyamap-")


def _check_format(file: h5py.File, kind: str | None) -> None:
    found = kind_of(file) if "format" in file.attrs else None
    if found not in MAKERS:
        raise InputError(
            f"{file.filename} is not a lyamap file: its format attribute is {found or 'missing'}.\n"
            f"Give {MAKERS[kind] if kind else 'a grid, sightlines or model file'}."
        )
    if kind not in (None, found):
        raise InputError(f"{file.filename} is a {found} file.\nGive {MAKERS[str(kind)]}.")
    if (version := number(file, "format_version")) != FORMAT_VERSION:
        raise InputError(f"format_version is {version:g}, but this release reads {FORMAT_VERSION}. Upgrade lyamap.")


def attribute(group: h5py.Group, name: str) -> Any:
    """An attribute, with scalars as Python values."""
    if name not in group.attrs:
        raise InputError(f"The attribute {name} is missing. Add it to the file.")
    value = group.attrs[name]
    if isinstance(value, np.generic | np.ndarray) and value.size == 1:
        value = value.item()
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def number(group: h5py.Group, name: str) -> float:
    """An attribute that must be one number."""
    value = attribute(group, name)
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InputError(f"The attribute {name} is {value!r}. Store one number.") from None


def datasets(group: h5py.Group) -> dict[str, h5py.Dataset]:
    """The arrays directly inside a group."""
    return {name: item for name, item in group.items() if isinstance(item, h5py.Dataset) and item.shape}


def load(arrays: Mapping[str, h5py.Dataset]) -> dict[str, NDArray[Any]]:
    """Read datasets, unless their header claims more than the machine can hold."""
    size = sum(np.prod(array.shape, dtype=float) * array.dtype.itemsize for array in arrays.values())
    require_memory(f"Reading {', '.join(arrays)}", size, "Use a smaller box, or a machine with more memory.")
    return {name: array[()] for name, array in arrays.items()}


def read_header(file: h5py.File, own: tuple[str, ...] = ()) -> dict[str, Any]:
    """The redshift, the cosmology, and every attribute other than those and the format's `own`."""
    omega_b = number(file, "omega_b") if "omega_b" in file.attrs else None
    attributes = {name: attribute(file, name) for name in file.attrs if name not in HEADER + own}
    with suppress(KeyError, TypeError, ValueError):  # another program's settings need not be JSON
        attributes["settings"] = json.loads(attributes["settings"])
    return {
        "redshift": number(file, "redshift"),
        "cosmology": Cosmology(number(file, "omega_m"), number(file, "hubble"), omega_b),
        "attributes": attributes,
        "source": str(file.filename),
    }


@contextmanager
def created(
    path: Path, kind: str, redshift: float, cosmology: Cosmology, attributes: Mapping[str, Any], overwrite: bool
) -> Iterator[h5py.File]:
    """A new file with its header written, which appears at `path` only if the block succeeds."""
    with staged_file(path, overwrite) as scratch, writing(scratch) as file:
        write_header(file, kind, redshift, cosmology, attributes)
        yield file


def write_header(
    file: h5py.File, kind: str, redshift: float, cosmology: Cosmology, attributes: Mapping[str, Any]
) -> None:
    """Write the root attributes. Mappings become JSON, and None is left out."""
    values = (f"lyamap-{kind}", FORMAT_VERSION, __version__, redshift, cosmology.omega_m, cosmology.hubble)
    for name, value in {**attributes, **dict(zip(HEADER, (*values, cosmology.omega_b), strict=True))}.items():
        if value is not None:
            file.attrs[name] = json.dumps(value, default=float) if isinstance(value, Mapping) else value
