"""Made-up simulations, and writers for each code's conventions. A benchmark uses them too."""

import h5py
import numpy as np
from scipy.spatial import KDTree

from lyamap import Cosmology
from lyamap.core.linear_theory import linear_power

COSMOLOGY, REDSHIFT = Cosmology(0.3, 0.685, 0.047), 2.5
A, H = 1 / (1 + REDSHIFT), COSMOLOGY.hubble
CRITICAL = 27.7454  # 1e10 Msun/h per (Mpc/h)^3, for a solar mass of 1.989e33 g
MPC, MASS_UNIT = 3.085678e24, 1.989e43
ENERGY_PER_KELVIN = (
    1.5 * 1.380649e-16 / (0.588235 * 1.6735e-24) / 1e10
)  # (km/s)^2, for ionised primordial gas


def zeldovich(count, side, seed=0):
    """Dark matter and SPH gas, in comoving Mpc/h, peculiar km/s, 1e10 Msun/h and K."""
    rng = np.random.default_rng(seed)
    k = np.stack(np.meshgrid(*[2 * np.pi * np.fft.fftfreq(count, side / count)] * 3, indexing="ij"))
    size = np.maximum(np.linalg.norm(k, axis=0), 1e-3)
    amplitude = COSMOLOGY.growth_factor(REDSHIFT) * np.sqrt(
        linear_power(size, COSMOLOGY) * (count / side) ** 3
    )
    modes = amplitude * np.fft.fftn(rng.standard_normal(size.shape))
    shift = np.fft.ifftn(1j * k / size**2 * modes, axes=(1, 2, 3)).real.reshape(3, -1).T
    position = ((np.indices(size.shape).reshape(3, -1).T + 0.5) * side / count + shift) % side
    velocity, mass = (
        shift / COSMOLOGY.length_per_velocity(REDSHIFT),
        np.full(count**3, CRITICAL * (side / count) ** 3),
    )
    distance = KDTree(position, boxsize=side).query(position, 33)[0]
    contrast = cubic_spline(distance, distance[:, -1:]).sum(axis=1) * (side / count) ** 3
    temperature = 1e4 * contrast**0.55 * rng.lognormal(0, 0.1, count**3)
    gas = {
        "mass": COSMOLOGY.omega_b * mass,
        "density": COSMOLOGY.omega_b * CRITICAL * contrast,
        "support": 2 * side / count / np.cbrt(contrast),  # 33.5 neighbours
        "temperature": temperature,
        "neutral": 5e-6 * contrast * (temperature / 1e4) ** -0.7,
    }
    motion = {"position": position, "velocity": velocity}
    return {0: motion | gas, 1: motion | {"mass": (COSMOLOGY.omega_m - COSMOLOGY.omega_b) * mass}}


def cubic_spline(distance, support):
    q = distance / support
    return (
        8
        / (np.pi * support**3)
        * np.where(q < 0.5, 1 - 6 * q**2 + 6 * q**3, 2 * np.maximum(1 - q, 0) ** 3)
    )


def write_gadget(path, kinds, side, files=1, totals=None, arepo=False):
    """kpc/h, 1e10 Msun/h and velocities over sqrt(a). Dark matter's mass is in the header."""
    with h5py.File(path, "w") as file:
        table = [0, kinds[1]["mass"][0] if 1 in kinds else 0, 0, 0, 0, 0]
        _header(file, kinds, files, totals).update(
            BoxSize=1e3 * side, Redshift=REDSHIFT, Time=A, MassTable=table
        )
        file["Header"].attrs.update(
            Omega0=COSMOLOGY.omega_m, OmegaLambda=1 - COSMOLOGY.omega_m, HubbleParam=H
        )
        for kind, values in kinds.items():
            columns = {
                "Coordinates": 1e3 * values["position"],
                "Velocities": values["velocity"] / np.sqrt(A),
            }
            if kind == 0:
                columns |= {"Masses": values["mass"], "Density": values["density"] / 1e9}
                columns["InternalEnergy"] = ENERGY_PER_KELVIN * values["temperature"]
                columns["ElectronAbundance"] = np.full(len(values["mass"]), 1.157895)
                columns |= {} if arepo else {"SmoothingLength": 1e3 * values["support"]}
                columns |= (
                    {"NeutralHydrogenAbundance": values["neutral"]} if "neutral" in values else {}
                )
            for name, column in columns.items():
                file[f"PartType{kind}/{name}"] = column.astype(np.float32)
    return path


def write_swift(path, kinds, side):
    """SWIFT's conventions: Mpc and 1e10 Msun without h, peculiar velocities, comoving energies."""
    with h5py.File(path, "w") as file:
        header = _header(file, kinds, 1, None)
        header.update(
            {"Code": np.bytes_("SWIFT"), "BoxSize": [side / H] * 3, "MassTable": np.zeros(6)}
        )
        header.update(
            {"Redshift": [REDSHIFT], "Scale-factor": [A], "Time": [2.7e-3], "Dimension": [3]}
        )
        parameters = {
            "Omega_m": COSMOLOGY.omega_m,
            "Omega_lambda": 1 - COSMOLOGY.omega_m,
            "Omega_b": COSMOLOGY.omega_b,
        }
        file.create_group("Cosmology").attrs.update(
            {name: [value] for name, value in (parameters | {"h": H}).items()}
        )
        units = {
            "length in cgs (U_L)": MPC,
            "mass in cgs (U_M)": MASS_UNIT,
            "time in cgs (U_t)": MPC / 1e5,
        }
        units |= {"current in cgs (U_I)": 1.0, "temperature in cgs (U_T)": 1.0}
        file.create_group("Units").attrs.update(
            {f"Unit {name}": [value] for name, value in units.items()}
        )
        file.create_group("HydroScheme").attrs["Kernel gamma"] = [1.936492]
        for kind, values in kinds.items():
            columns = {
                "Coordinates": (values["position"] / H, 1),
                "Velocities": (values["velocity"], 0),
            }
            columns["Masses"] = values["mass"] / H, 0
            if kind == 0:
                columns["Densities"] = values["density"] * H**2, -3
                columns["SmoothingLengths"] = (
                    values["support"] / H / 1.825742,
                    1,
                )  # twice the kernel's sigma
                columns["InternalEnergies"] = ENERGY_PER_KELVIN * values["temperature"] * A**2, -2
            if "neutral" in values:
                file["SubgridScheme/NamedColumns/SpeciesFractions"] = np.array([b"HI", b"HII"])
                columns["SpeciesFractions"] = (
                    np.column_stack([values["neutral"], 1 - values["neutral"]]),
                    0,
                )
            for name, (column, power) in columns.items():
                dtype = "f8" if name == "Coordinates" else "f4"
                dataset = file.create_dataset(f"PartType{kind}/{name}", data=column, dtype=dtype)
                dataset.attrs.update(
                    {"a-scale exponent": [float(power)], "h-scale exponent": [0.0]}
                )
    return path


def _header(file, kinds, files, totals):
    counts = np.array(
        [len(kinds[kind]["mass"]) if kind in kinds else 0 for kind in range(6)], np.uint32
    )
    header = file.create_group("Header").attrs
    header.update(
        NumPart_ThisFile=counts,
        NumPart_Total=counts if totals is None else np.uint32([*totals, 0, 0, 0, 0]),
    )
    header.update(NumPart_Total_HighWord=0 * counts, NumFilesPerSnapshot=files)
    return header


def mesh_fields(shape, seed=0):
    """Nyx's fields, as lognormal noise."""
    rng = np.random.default_rng(seed)
    gas, dark = (
        field / field.mean() for field in np.exp(0.6 * rng.standard_normal((2, *shape), np.float32))
    )
    fields = {"baryon_density": gas, "dark_matter_density": dark, "temperature": 1e4 * gas**0.55}
    names = [f"{kind}{axis}" for kind in ("velocity_", "particle_v") for axis in "xyz"]
    return fields | {name: 100 * rng.standard_normal(shape, np.float32) for name in names}


def write_nyx(
    path, fields, size, cosmology=COSMOLOGY, redshift=REDSHIFT, velocity_unit="km/s", dtype="<f4"
):
    with h5py.File(path, "w") as file:
        file.attrs["format"] = np.bytes_("nyx-lyaf")
        file.create_group("domain").attrs.update(shape=next(iter(fields.values())).shape, size=size)
        file.create_group("universe").attrs.update(
            vars(cosmology), omega_l=1 - cosmology.omega_m, redshift=redshift
        )
        for name, values in fields.items():
            dataset = file.create_dataset(f"native_fields/{name}", data=values, dtype=dtype)
            if name.startswith(("velocity", "particle_v")):
                dataset.attrs["units"] = np.bytes_(velocity_unit)
    return path
