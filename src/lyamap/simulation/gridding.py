"""A snapshot of either kind to a grid."""

from dataclasses import asdict

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid
from lyamap.numerics.assignment import mass_weighted
from lyamap.numerics.threads import serial_blas
from lyamap.simulation.from_mesh import mesh_sums
from lyamap.simulation.from_particles import particle_sums
from lyamap.simulation.snapshot import AXES, MeshSnapshot, ParticleSnapshot, Settings

HIGHEST_REDSHIFT = 1000


@serial_blas()
def grid_from(snapshot: MeshSnapshot | ParticleSnapshot, settings: Settings) -> Grid:
    """The snapshot's dark matter, gas and flux on a grid whose last axis is the line of sight."""
    if not -1e-5 < snapshot.redshift < HIGHEST_REDSHIFT:
        raise InputError(
            f"The redshift is {snapshot.redshift:g}. Give one from 0 to {HIGHEST_REDSHIFT}."
        )
    if isinstance(snapshot, MeshSnapshot):
        has_gas = "gas_density" in snapshot.arrays
    else:
        has_gas = snapshot.gas is not None
    if settings.mean_flux is not None and not (has_gas and settings.gas):
        raise InputError(
            f"There is no gas to give a mean flux of {settings.mean_flux:g}. Leave out `mean_flux`."
        )
    if isinstance(snapshot, MeshSnapshot):
        box, sums, notes = mesh_sums(snapshot, settings)
    else:
        box, sums, notes = particle_sums(snapshot, settings)
    if not sums:
        raise InputError(
            "There is neither dark matter nor gas to put on a grid. Use a snapshot with a density."
        )
    # Simulations stop just short of the redshift that was asked for.
    redshift = abs(round(snapshot.redshift, 5))
    attributes = {**notes, "settings": asdict(settings)}
    return Grid(box, _fields(sums), redshift, snapshot.cosmology, attributes, snapshot.source)


def _fields(sums: dict[str, FloatArray]) -> dict[str, FloatArray]:
    """Densities over their means, and mass-weighted means. Each sum is dropped once it is used."""
    fields: dict[str, FloatArray] = {}
    for name in ("flux_redshift", "flux_real"):
        if name in sums:
            fields[name] = np.minimum(sums.pop(name), 1)
    if "dm" in sums:
        for axis in AXES:
            if axis in sums:
                fields[f"dm_velocity_{axis}"] = mass_weighted(sums.pop(axis), sums["dm"])
        fields["dm_density"] = _over_mean(sums.pop("dm"))
    if "gas" in sums:
        gas, hi = sums.pop("gas"), sums.pop("hi")
        neutral = hi.sum(dtype=np.float64) / gas.sum(dtype=np.float64)
        if not 0 < neutral < 0.999:
            raise InputError(
                f"The neutral fraction of all hydrogen is {neutral:.3g}, "
                "but a forest needs both HI and HII.\n"
                "Add `hi=equilibrium`, or leave the gas out with `gas=False`."
            )
        fields["temperature"] = mass_weighted(sums.pop("heat"), gas)
        fields["hii_density"] = _over_mean(np.maximum(gas - hi, 0))
        fields["hi_density"] = _over_mean(hi)
    return fields


def _over_mean(mass: FloatArray) -> FloatArray:
    return (mass / float(mass.mean(dtype=np.float64))).astype(np.float32, copy=False)
