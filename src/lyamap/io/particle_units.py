"""The units and cosmology of Gadget, Arepo and SWIFT snapshots."""

from typing import NamedTuple

import h5py

from lyamap.core.errors import InputError, choose, require_positive
from lyamap.io import hdf5
from lyamap.io.foreign import flat_cosmology, in_km_per_s
from lyamap.simulation.hydrogen import CRITICAL_DENSITY, MEGAPARSEC

LENGTH_UNITS = {"kpc/h": (1e-3, -1), "mpc/h": (1.0, -1), "kpc": (1e-3, 0), "mpc": (1.0, 0)}  # Mpc, and the power of h
GADGET_UNITS = {"UnitLength_in_cm": 3.085678e21, "UnitMass_in_g": 1.989e43, "UnitVelocity_in_cm_per_s": 1e5}
SWIFT_UNITS = ("Unit length in cgs (U_L)", "Unit mass in cgs (U_M)", "Unit time in cgs (U_t)")
CUBIC_SPLINE_RATIO = 1.825742  # support over SWIFT's smoothing length


class Dimension(NamedTuple):
    """Powers of length, mass and speed, and the powers of a that make each code's values physical."""

    length: int = 0
    mass: int = 0
    speed: int = 0
    gadget: float = 0
    swift: float = 0


LENGTH, MASS = Dimension(length=1, gadget=1, swift=1), Dimension(mass=1)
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
    """How a snapshot's values become those of `Particles`. The two units, where given, override the file's."""

    def __init__(self, file: h5py.File, length_unit: str | None, velocity_unit: str | None) -> None:
        header = file["Header"]
        self.swift = "Code" in header.attrs and str(hdf5.attribute(header, "Code")).strip() == "SWIFT"
        self.redshift = hdf5.number(header, "Redshift")
        require_positive("1 + Redshift", 1 + self.redshift)
        self.cosmology = flat_cosmology(
            _setting(file, ("Omega_m", "Omega0", "Omega_Matter")),
            _setting(file, ("Omega_lambda", "OmegaLambda", "Omega_Lambda")),
            _setting(file, ("h", "HubbleParam")),
            _setting(file, ("Omega_b", "OmegaBaryon", "Omega_Baryon"), 0),
        )
        self.support_ratio = _setting(file, ("Kernel gamma",), CUBIC_SPLINE_RATIO) if self.swift else 1.0
        units = dict.fromkeys(SWIFT_UNITS) if self.swift else GADGET_UNITS
        values = {name: _setting(file, (name,), default) for name, default in units.items()}
        for name, value in values.items():
            require_positive(name, value)
        length, mass, last = values.values()
        self.length, self.mass = length / MEGAPARSEC, mass / (CRITICAL_DENSITY * MEGAPARSEC**3)
        self.speed = in_km_per_s(velocity_unit) if velocity_unit else 1e-5 * (length / last if self.swift else last)
        self.length_h: int | None = None
        if length_unit:
            self.length, self.length_h = LENGTH_UNITS[choose("length unit", length_unit, LENGTH_UNITS)]

    def factor(self, name: str, dataset: h5py.Dataset | None = None) -> float:
        """What to multiply a quantity by. The powers of a and h that its dataset states come before the code's."""
        if (kind := DIMENSIONS.get(name)) is None:
            return 1.0
        usual_h = 0 if self.swift else -1
        a_power = _stated(dataset, ("a-scale exponent", "a_scaling"), kind.swift if self.swift else kind.gadget)
        h_power = _stated(dataset, ("h-scale exponent", "h_scaling"), usual_h * (kind.length + kind.mass))
        if self.length_h is not None and kind.length:
            h_power = self.length_h * kind.length + usual_h * kind.mass
        unit = self.length**kind.length * self.mass**kind.mass * self.speed**kind.speed
        comoving = (1 + self.redshift) ** (kind.length - a_power)
        return float(unit * comoving * self.cosmology.hubble ** (h_power + kind.length + kind.mass))


def _setting(file: h5py.File, names: tuple[str, ...], default: float | None = None) -> float:
    """A number from any of the groups in which these codes keep their parameters."""
    for place in ("Cosmology", "Header", "Units", "Parameters", "HydroScheme"):
        for name in names:
            if place in file and name in file[place].attrs:
                return hdf5.number(file[place], name)
    if default is None:
        raise InputError(f"The attribute {' or '.join(names)} is missing. Use a whole cosmological snapshot.")
    return default


def _stated(dataset: h5py.Dataset | None, names: tuple[str, ...], default: float) -> float:
    stated = [name for name in names if dataset is not None and name in dataset.attrs]
    power = hdf5.number(dataset, stated[0]) if stated else default
    if not abs(power) <= 10:
        raise InputError(f"The attribute {stated[0]} is {power:g}. Store the power of a or h that makes it physical.")
    return power
