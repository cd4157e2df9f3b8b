"""What the package's HDF5 formats have in common: opening, attributes and arrays."""

import io
import json
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from lyamap.core.cosmology import Cosmology
from lyamap.core.errors import InputError
from lyamap.core.machine import require_memory
from lyamap.core.optional import optional
from lyamap.core.version import __version__
from lyamap.io.reading import reading

FORMAT_VERSION = 1
MAKERS = {
    "grid": "a grid file, such as a simulation's or one from `lyamap paint`",
    "sightlines": "a sightlines file, such as one from `lyamap observe`",
    "model": "a model file, from `lyamap train`",
    "skewer-model": "a skewer model, from `lyamap train` with a linear field",
    "ensemble": "an ensemble.h5, from `lyamap ensemble`",
}
HEADER = ("format", "format_version", "lyamap_version", "redshift", "omega_m", "hubble", "omega_b")
READY_FOLDER = Path(__file__).parents[1] / "data"
READY_MODELS = ("forest", "forest-skewers")


@contextmanager
def opened(path: Path, kind: str | None = None) -> Iterator[h5py.File]:
    """One of the package's files, of the given kind if any. Errors in the block name the file."""
    with reading(path), h5py.File(path) as file:
        _check_format(file, kind)
        yield file


def kind_of(file: h5py.File) -> str:
    """Whether the file is a "grid", "sightlines", or another of the `MAKERS`."""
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
    version = number(file, "format_version")
    if version != FORMAT_VERSION:
        raise InputError(
            f"format_version is {version:g}, but this release reads {FORMAT_VERSION}. "
            "Upgrade lyamap."
        )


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
    except TypeError, ValueError:
        raise InputError(f"The attribute {name} is {value!r}. Store one number.") from None


def numbers(group: h5py.Group, name: str, fewest: int = 1) -> NDArray[Any]:
    """An attribute that must be a list of at least so many numbers."""
    values = np.ravel(attribute(group, name))
    if values.dtype.kind not in "iuf" or len(values) < fewest:
        raise InputError(
            f"The attribute {name} is {values.tolist()!r}. Store {fewest} or more numbers."
        )
    return values


def datasets(group: h5py.Group) -> dict[str, h5py.Dataset]:
    """The arrays directly inside a group."""
    arrays = {
        name: item for name, item in group.items() if isinstance(item, h5py.Dataset) and item.shape
    }
    for array in arrays.values():
        require_filters(array)
    return arrays


def require_filters(dataset: h5py.Dataset) -> None:
    """Load the plugins for a compression that HDF5 itself lacks, such as Blosc."""
    settings = dataset.id.get_create_plist()
    for index in range(settings.get_nfilters()):
        if not h5py.h5z.filter_avail(settings.get_filter(index)[0]):
            optional("hdf5plugin", "compression", f"The compressed dataset {dataset.name}")


def load(arrays: Mapping[str, h5py.Dataset]) -> dict[str, NDArray[Any]]:
    """Read datasets, unless their header claims more than the machine can hold."""
    sizes = (np.prod(array.shape, dtype=float) * array.dtype.itemsize for array in arrays.values())
    remedy = "Use a smaller box, or a machine with more memory."
    require_memory(f"Reading {', '.join(arrays)}", sum(sizes), remedy)
    return {name: array[()] for name, array in arrays.items()}


def read_header(file: h5py.File, own: tuple[str, ...] = ()) -> dict[str, Any]:
    """The redshift, the cosmology, and every attribute other than those and the format's `own`."""
    omega_b = number(file, "omega_b") if "omega_b" in file.attrs else None
    attributes = {name: attribute(file, name) for name in file.attrs if name not in HEADER + own}
    for name in ("settings", "data_report", "galaxies"):
        with suppress(KeyError, TypeError, ValueError):  # another program's need not be JSON
            attributes[name] = json.loads(attributes[name])
    return {
        "redshift": number(file, "redshift"),
        "cosmology": Cosmology(number(file, "omega_m"), number(file, "hubble"), omega_b),
        "attributes": attributes,
        "source": str(file.filename),
    }


def write_file(
    path: Path,
    kind: str,
    redshift: float,
    cosmology: Cosmology,
    attributes: Mapping[str, Any],
    content: Callable[[h5py.File], None],
) -> None:
    """Write a new file: the header, and then what `content` adds."""

    def fill(file: h5py.File) -> None:
        write_header(file, kind, redshift, cosmology, attributes)
        content(file)

    write_hdf5(path, fill)


def write_header(
    file: h5py.File, kind: str, redshift: float, cosmology: Cosmology, attributes: Mapping[str, Any]
) -> None:
    """Write the root attributes that every format has, and these."""
    header = {
        **attributes,
        "format": f"lyamap-{kind}",
        "format_version": FORMAT_VERSION,
        "lyamap_version": __version__,
        "redshift": redshift,
        "omega_m": cosmology.omega_m,
        "hubble": cosmology.hubble,
        "omega_b": cosmology.omega_b,
    }
    write_attributes(file, header)


def write_attributes(file: h5py.File, attributes: Mapping[str, Any]) -> None:
    """Add root attributes. Mappings become JSON, and None is left out."""
    for name, value in attributes.items():
        if isinstance(value, Mapping):
            file.attrs[name] = json.dumps(value, default=float)
        elif value is not None:
            file.attrs[name] = value


def write_hdf5(path: Path, fill: Callable[[h5py.File], None]) -> None:
    """Call `fill` on a new file, or on one to add to.

    HDF5 can crash on a full disk or an interrupt. So a failed write is hidden from it until the
    file is closed, and it runs in a thread, since Python raises a signal only in the main one.
    """

    def write() -> None:
        new = not path.exists()
        with _PatientFile(path, "w+" if new else "r+") as stream:
            try:
                # Tracking the order lifts HDF5's limit on the size of an attribute.
                with h5py.File(stream, "w" if new else "r+", track_order=new or None) as file:
                    fill(file)
            finally:
                if stream.error:
                    raise stream.error

    with ThreadPoolExecutor(1) as thread:
        thread.submit(write).result()


class _PatientFile(io.FileIO):
    """A file that keeps a failed write's error for later."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        whole = rest = memoryview(data).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0


def located(path: str | Path) -> Path:
    """The path as it is or, if it names a ready model and no file, that model's file."""
    name = str(path).lower()
    if name in READY_MODELS and not Path(path).is_file():
        return READY_FOLDER / f"{name}.h5"
    return Path(path)
