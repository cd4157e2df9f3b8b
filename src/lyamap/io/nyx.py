"""Nyx snapshots in gimlet's HDF5 layout."""

import h5py

from lyamap.core.box import Box
from lyamap.io import hdf5
from lyamap.io.foreign import Converted, flat_cosmology, group, in_km_per_s, written
from lyamap.simulation.snapshot import AXES, MeshSnapshot

NAMES = {
    "native_fields/dark_matter_density": "dm_density",
    "native_fields/matter_density": "matter_density",
    "native_fields/baryon_density": "gas_density",
    "native_fields/temperature": "temperature",
    "derived_fields/HI_number_density": "hi_number_density",
    **{f"native_fields/velocity_{axis}": f"gas_velocity_{axis}" for axis in AXES},
    **{f"native_fields/particle_v{axis}": f"dm_velocity_{axis}" for axis in AXES},
}


def read_nyx(file: h5py.File, velocity_unit: str | None = None) -> MeshSnapshot:
    """The snapshot in an open file. `velocity_unit` overrides its labels, which can be wrong."""
    domain = group(file, "domain")
    universe = group(file, "universe")
    box = Box(hdf5.attribute(domain, "size"), tuple(hdf5.numbers(domain, "shape")))
    arrays = {}
    for stored, name in NAMES.items():
        dataset = file.get(stored)
        if isinstance(dataset, h5py.Dataset):
            factor = in_km_per_s(velocity_unit or _label(dataset)) if "velocity" in name else 1.0
            arrays[name] = Converted(written(dataset), factor)
    parameters = ("omega_m", "omega_l", "hubble", "omega_b")
    cosmology = flat_cosmology(*(hdf5.number(universe, name) for name in parameters))
    return MeshSnapshot(box, arrays, hdf5.number(universe, "redshift"), cosmology, file.filename)


def _label(velocity: h5py.Dataset) -> str:
    return str(hdf5.attribute(velocity, "units")) if "units" in velocity.attrs else "km/s"
