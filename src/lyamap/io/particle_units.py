"""The units and cosmology of Gadget, Arepo, GIZMO and SWIFT snapshots."""

from typing import NamedTuple

import h5py

from lyamap.core.errors import InputError, choose, require_positive
from lyamap.io import hdf5
from lyamap.io.foreign import flat_cosmology, in_km_per_s
from lyamap.simulation.hydrogen import CRITICAL_DENSITY, MEGAPARSEC

# Each unit's size in Mpc, and its power of h.
LENGTH_UNITS = {"kpc/h": (1e-3, -1), "mpc/h": (1.0, -1), "kpc": (1e-3, 0), "mpc": (1.0, 0)}
GADGET_UNITS = {
    "UnitLength_in_cm": 3.085678e21,
    "UnitMass_in_g": 1.989e43,
    "UnitVelocity_in_cm_per_s": 1e5,
}
SWIFT_UNITS = ("Unit length in cgs (U_L)", "Unit mass in cgs (U_M)", "Unit time in cgs (U_t)")
# GIZMO's units are already divided by h.
GIZMO_UNITS = ("UnitLength_In_CGS", "UnitMass_In_CGS", "UnitVelocity_In_CGS")
# Each kernel's support over twice its standard deviation: Dehnen & Aly (2012), table 1.
KERNELS = {
    "cubic": 1.825742,
    "quartic": 2.018932,
    "quintic": 2.195775,
    "wendlandc2": 1.936492,
    "wendlandc4": 2.207940,
    "wendlandc6": 2.449490,
}
GIZMO_KERNELS = {
    3: "cubic",
    4: "quartic",
    5: "quintic",
    6: "wendlandc2",
    7: "wendlandc4",
    9: "wendlandc6",
}
GADGET_KERNELS = {f"WENDLAND_C{order}_KERNEL": f"wendlandc{order}" for order in (2, 4, 6)}


class Dimension(NamedTuple):
    """Powers of length, mass and speed, and each code's power of a for physical values."""

    length: int = 0
    mass: int = 0
    speed: int = 0
    gadget: float = 0
    swift: float = 0


LENGTH = Dimension(length=1, gadget=1, swift=1)
MASS = Dimension(mass=1)
DIMENSIONS = {
    "position": LENGTH,
    "support": LENGTH,
    "volume": Dimension(length=3, gadget=3, swift=3),
    "mass": MASS,
    "neutral_mass": MASS,
    "density": Dimension(length=-3, mass=1, gadget=-3, swift=-3),
    "velocity": Dimension(speed=1, gadget=0.5),
    "energy": Dimension(speed=2, swift=-2),
}


class Conventions:
    """How a snapshot's values become those of `Particles`. Given units override the file's."""

    def __init__(self, file: h5py.File, length_unit: str | None, velocity_unit: str | None) -> None:
        header = file["Header"]
        code = hdf5.attribute(header, "Code") if "Code" in header.attrs else ""
        self.swift = str(code).strip() == "SWIFT"
        self.redshift = hdf5.number(header, "Redshift")
        require_positive("1 + Redshift", 1 + self.redshift)
        self.hubble_unit = _setting(file, ("h", "HubbleParam"))  # the h in the file's units
        length, mass, speed_or_time = _units(file, self.swift, self.hubble_unit).values()
        hubble = self.hubble_unit
        if "Parameters" in file and "Hubble" in file["Parameters"].attrs:
            # Gadget-4 states H0 in its own units.
            rate = _setting(file, ("Hubble",)) * speed_or_time / length
            hubble *= round(rate * MEGAPARSEC / 1e7, 5)
        self.cosmology = flat_cosmology(
            _setting(file, ("Omega_m", "Omega0", "Omega_Matter")),
            _setting(file, ("Omega_lambda", "OmegaLambda", "Omega_Lambda")),
            hubble,
            _setting(file, ("Omega_b", "OmegaBaryon", "Omega_Baryon"), 0),
        )
        self.support_ratio = KERNELS["cubic"] / (1 if self.swift else KERNELS[_kernel(file)])
        self.length = length / MEGAPARSEC
        self.mass = mass / (CRITICAL_DENSITY * MEGAPARSEC**3)
        speed = length / speed_or_time if self.swift else speed_or_time
        self.speed = in_km_per_s(velocity_unit) if velocity_unit else 1e-5 * speed
        self.length_h: int | None = None
        if length_unit:
            unit = choose("length unit", length_unit, LENGTH_UNITS)
            self.length, self.length_h = LENGTH_UNITS[unit]

    def factor(self, name: str, dataset: h5py.Dataset | None = None) -> float:
        """What to multiply a quantity by.

        Any powers of a and h that its dataset states take the place of the code's usual ones.
        """
        if name not in DIMENSIONS:
            return 1.0
        kind = DIMENSIONS[name]
        usual_a = kind.swift if self.swift else kind.gadget
        usual_h = 0 if self.swift else -1
        a_power = _stated(dataset, ("a-scale exponent", "a_scaling"), usual_a)
        length_and_mass = kind.length + kind.mass
        h_power = _stated(dataset, ("h-scale exponent", "h_scaling"), usual_h * length_and_mass)
        if self.length_h is not None and kind.length:
            h_power = self.length_h * kind.length + usual_h * kind.mass
        unit = self.length**kind.length * self.mass**kind.mass * self.speed**kind.speed
        comoving = (1 + self.redshift) ** (kind.length - a_power)
        hubble = self.cosmology.hubble
        in_units = hubble if self.length_h is not None else self.hubble_unit
        return float(unit * comoving * in_units**h_power * hubble**length_and_mass)


def _units(file: h5py.File, swift: bool, hubble: float) -> dict[str, float]:
    """The units of length and of mass, and that of speed or for SWIFT of time, in cgs."""
    if GIZMO_UNITS[0] in file["Header"].attrs:
        powers = zip(GIZMO_UNITS, (1, 1, 0), strict=True)
        units = {name: _setting(file, (name,)) * hubble**power for name, power in powers}
    else:
        defaults = dict.fromkeys(SWIFT_UNITS) if swift else GADGET_UNITS
        units = {name: _setting(file, (name,), default) for name, default in defaults.items()}
    for name, value in units.items():
        require_positive(name, value)
    return units


def _kernel(file: h5py.File) -> str:
    """The gas's kernel, which lyamap replaces by the cubic spline of the same width."""
    options = file["Config"].attrs if "Config" in file else {}
    for option, kernel in GADGET_KERNELS.items():
        if option in options:
            return kernel
    number = int(_setting(file, ("Kernel_Function_ID",), 3))
    return GIZMO_KERNELS.get(number, "cubic")


def _setting(file: h5py.File, names: tuple[str, ...], default: float | None = None) -> float:
    """A number from any of the groups in which these codes keep their parameters."""
    for place in ("Cosmology", "Header", "Units", "Parameters", "HydroScheme"):
        for name in names:
            if place in file and name in file[place].attrs:
                return hdf5.number(file[place], name)
    if default is None:
        raise InputError(
            f"The attribute {' or '.join(names)} is missing. Use a whole cosmological snapshot."
        )
    return default


def _stated(dataset: h5py.Dataset | None, names: tuple[str, ...], default: float) -> float:
    stated = [name for name in names if dataset is not None and name in dataset.attrs]
    power = hdf5.number(dataset, stated[0]) if stated else default
    if not abs(power) <= 10:
        raise InputError(
            f"The attribute {stated[0]} is {power:g}. "
            "Store the power of a or h that makes it physical."
        )
    return power
