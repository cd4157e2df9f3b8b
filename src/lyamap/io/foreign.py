"""What the readers of other programs' files have in common."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lyamap.core.cosmology import Cosmology
from lyamap.core.errors import InputError, choose
from lyamap.io import hdf5
from lyamap.simulation.snapshot import Sliceable

VELOCITY_UNITS = {"km/s": 1.0, "m/s": 1e-3, "cm/s": 1e-5}


def in_km_per_s(unit: str) -> float:
    """A velocity unit's size in km/s."""
    return VELOCITY_UNITS[choose("velocity unit", unit, VELOCITY_UNITS)]


def group(file: h5py.Group, name: str) -> h5py.Group:
    """A group that the format requires."""
    if not isinstance(found := file.get(name), h5py.Group):
        raise InputError(f"The group {name} is missing. Use a whole snapshot.")
    return found


def written(dataset: h5py.Dataset) -> h5py.Dataset:
    """The dataset, if it holds data. HDF5 reads zeros where data or a linked file is absent."""
    if dataset.dtype.kind not in "fiu":
        raise InputError(f"{dataset.name} holds {dataset.dtype} values. Store real numbers.")
    hdf5.require_filters(dataset)
    if dataset.is_virtual:
        for name in {source.file_name for source in dataset.virtual_sources()} - {"."}:
            part = Path(dataset.file.filename).parent / name
            if not part.is_file():
                raise InputError(
                    f"{dataset.name} links to {part}, which is missing. "
                    "Keep a snapshot's files together."
                )
    elif dataset.size and not dataset.id.get_storage_size():
        raise InputError(
            f"{dataset.name} claims the shape {dataset.shape}, but holds no data. "
            "Make the file again."
        )
    return dataset


def flat_cosmology(
    omega_m: float, omega_lambda: float, hubble: float, omega_b: float | None
) -> Cosmology:
    """A snapshot's cosmology, which must be flat."""
    if not abs(omega_m + omega_lambda - 1) < 0.02:
        raise InputError(
            f"Omega_m is {omega_m:g} and Omega_Lambda is {omega_lambda:g}. Use a flat cosmology."
        )
    return Cosmology(omega_m, hubble, omega_b or None)


@dataclass(frozen=True)
class Converted:
    """An array on disk that reads as `factor` times its values, plus `offset`."""

    stored: Sliceable
    factor: float = 1.0
    offset: float = 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    def __getitem__(self, index: Any) -> Any:
        values = self.stored[index]
        if (self.factor, self.offset) == (1, 0):
            return values
        # Values that are not finite are refused later, under their field's name.
        with np.errstate(over="ignore", invalid="ignore"):
            return values * self.factor + self.offset
