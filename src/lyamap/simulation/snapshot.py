"""A simulation's output as `prepare` takes it, the settings of that job, and checks on units."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box, dimensions, side_lengths
from lyamap.core.cosmology import Cosmology
from lyamap.core.errors import InputError, choose, require_positive
from lyamap.core.fields import FieldKind
from lyamap.numerics.assignment import WINDOWS

AXES = ("x", "y", "z")
PHOTOIONISATION = 1.2e-12  # 1/s, as in the Nyx boxes behind the package's data, at z = 2
MOST_PIXELS = 2**17  # in a skewer
UNIT_REMEDY = "Give the stored unit with `velocity_unit`: km/s, m/s or cm/s."
SPEED = FieldKind("km/s", -3e5, 3e5, f"That is faster than light, in km/s. {UNIT_REMEDY}")
TEMPERATURE = FieldKind(
    "K", 0, 1e12, "Store temperatures in K, or internal energies in the file's own units."
)


class Sliceable(Protocol):
    """An array that may be on disk, such as NumPy's or h5py's."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Any, /) -> Any: ...


@dataclass(frozen=True, eq=False)
class MeshSnapshot:
    """A snapshot of fields on a periodic mesh, which `prepare` reads in slabs.

    Parameters
    ----------
    box
        The mesh's size and shape.
    arrays
        The fields by name, as arrays that may be on disk, such as NumPy's or h5py's. They may be
        `dm_density`, `matter_density` and `gas_density` (each over its mean), `dm_velocity_x` to
        `_z` and `gas_velocity_x` to `_z` (km/s), `temperature` (K) and `hi_number_density` (per
        proper cm^3).
    redshift
        The snapshot's redshift.
    cosmology
        The simulation's cosmology. Gas needs its `omega_b`.
    source
        What error messages call it, by default "The snapshot".

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> box = lyamap.Box(10, (16, 16, 16))
    >>> arrays = {"dm_density": np.ones(box.shape)}
    >>> snapshot = lyamap.MeshSnapshot(box, arrays, 2.0, lyamap.Cosmology(0.3, 0.7))
    >>> lyamap.prepare(snapshot, cells=8)["dm_density"].shape
    (8, 8, 8)
    """

    box: Box
    arrays: Mapping[str, Sliceable] = field(repr=False)
    redshift: float
    cosmology: Cosmology
    source: str = "The snapshot"


@dataclass(frozen=True, eq=False)
class Particles:
    """Some of a snapshot's particles, as one piece of a `ParticleSnapshot`.

    Dark matter needs only the first three arrays, and the others are None by default. Gas also
    needs `support`, `temperature`, and either `neutral` or `density`.

    Parameters
    ----------
    position
        Comoving positions in Mpc/h, of shape (n, 3).
    velocity
        Peculiar velocities in km/s, of shape (n, 3).
    mass
        Masses in units of today's critical density times (Mpc/h)^3, so that all matter sums to
        Omega_m times the box's volume.
    support
        The radius at which each gas particle's kernel ends, in Mpc/h.
    temperature
        The gas's temperature in K.
    neutral
        The neutral fraction of its hydrogen.
    density
        Its comoving density over today's critical density.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> position = np.random.default_rng(1).uniform(0, 10, (1000, 3))
    >>> piece = lyamap.Particles(position, velocity=np.zeros((1000, 3)), mass=np.full(1000, 0.3))
    >>> round(float(piece.mass.sum()) / 10**3, 2)  # Omega_m
    0.3
    """

    position: FloatArray
    velocity: FloatArray
    mass: FloatArray
    support: FloatArray | None = None
    temperature: FloatArray | None = None
    neutral: FloatArray | None = None
    density: FloatArray | None = None


@dataclass(frozen=True, eq=False)
class ParticleSnapshot:
    """A snapshot of particles in a periodic box, which `prepare` reads in pieces.

    Parameters
    ----------
    size
        The box's three sides, in comoving Mpc/h.
    dark_matter
        A function of no arguments that returns the dark matter as an iterable of `Particles`, or
        None if there is none.
    gas
        The same for the gas.
    redshift
        The snapshot's redshift.
    cosmology
        The simulation's cosmology.
    source
        What error messages call it, by default "The snapshot".

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> position = np.random.default_rng(1).uniform(0, 10, (1000, 3))
    >>> piece = lyamap.Particles(position, velocity=np.zeros((1000, 3)), mass=np.full(1000, 0.3))
    >>> cosmology = lyamap.Cosmology(0.3, 0.7)
    >>> snapshot = lyamap.ParticleSnapshot((10, 10, 10), lambda: [piece], None, 2.0, cosmology)
    >>> lyamap.prepare(snapshot, cells=4)["dm_density"].shape
    (4, 4, 4)
    """

    size: tuple[float, ...]
    dark_matter: Callable[[], Iterable[Particles]] | None
    gas: Callable[[], Iterable[Particles]] | None
    redshift: float
    cosmology: Cosmology
    source: str = "The snapshot"


@dataclass(frozen=True)
class Settings:
    """How to make the grid; `prepare` describes the fields."""

    cells: int
    mean_flux: float | None = None
    axis: str = "z"
    gas: bool = True
    hi: str | None = None
    photoionisation: float = PHOTOIONISATION
    window: str = "cic"
    gas_window: str = "sph"
    kernel_scale: float = 1.0
    refine: int = 2
    pixel: float | None = None

    def __post_init__(self) -> None:
        choices = {
            "axis": AXES,
            "window": WINDOWS,
            "gas_window": ("sph", *WINDOWS),
            "hi": ("snapshot", "equilibrium"),
        }
        for name, options in choices.items():
            value = getattr(self, name)
            if value is not None:
                label = f"{name.replace('_', ' ')} choice"
                object.__setattr__(self, name, choose(label, value, options))
        for name, most in (("cells", 10**6), ("refine", 32)):
            value = getattr(self, name)
            if not (1 <= value <= most and value == int(value)):
                raise InputError(f"{name} is {value}. Give a whole number from 1 to {most}.")
            object.__setattr__(self, name, int(value))
        if self.mean_flux is not None and not 0 < self.mean_flux < 1:
            raise InputError(f"mean_flux is {self.mean_flux:g}. Give a value between 0 and 1.")
        if not 1e-18 <= self.photoionisation <= 1e-8:
            raise InputError(
                f"photoionisation is {self.photoionisation:g}. Give a rate in 1/s, such as 1e-12."
            )
        if self.pixel is not None and not 0.1 <= self.pixel < math.inf:
            raise InputError(f"pixel is {self.pixel:g}. Give a width of 0.1 km/s or more.")
        require_positive("kernel_scale", self.kernel_scale)

    @property
    def order(self) -> list[int]:
        """The snapshot's axes as the grid holds them, with the line of sight last."""
        return sorted(range(3), key=lambda axis: AXES[axis] == self.axis)

    def box(self, size: tuple[float, ...]) -> Box:
        """The grid for a snapshot of `size` Mpc/h, with `cells` along its longest side."""
        sides = [side_lengths(size)[axis] for axis in self.order]
        if not 0.5 <= max(sides) <= 2e4:
            raise InputError(
                f"The box is {dimensions(sides)} Mpc/h, outside 0.5 to 20,000, "
                "so its unit is probably another.\nGive a particle snapshot's with `length_unit` "
                "(kpc/h, Mpc/h, kpc or Mpc), and a mesh's size in Mpc/h."
            )
        shape = tuple(max(1, round(self.cells * side / max(sides))) for side in sides)
        return Box(tuple(sides), shape)

    def pixels(self, box: Box, step: int, per_velocity: float, widest: float = math.inf) -> int:
        """The number of pixels in a skewer, which is a multiple of `step`.

        `per_velocity` is in Mpc/h per km/s, and `widest` is the default for `pixel`, in km/s.
        """
        longest = per_velocity * (self.pixel or widest)
        fewest = max(self.refine * box.shape[2], box.size[2] / longest)
        if fewest > MOST_PIXELS:
            raise InputError(
                f"A skewer would have {fewest:.3g} pixels, over the limit of {MOST_PIXELS}.\n"
                "Use fewer `cells`, a lower `refine` or a wider `pixel`."
            )
        return step * math.ceil(fewest / step)

    def stored_hi(self, present: bool) -> bool:
        """Whether to take HI from a snapshot in which it is or is not `present`."""
        if self.hi == "snapshot" and not present:
            raise InputError(
                "There is no neutral hydrogen field. Leave out `hi`, to solve for equilibrium."
            )
        return present and self.hi != "equilibrium"


class Speeds:
    """The rms of a velocity field so far, which shows a wrong unit."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.squares = 0.0
        self.count = 0

    def add(self, velocity: FloatArray) -> None:
        """Count values in km/s, and refuse them at once if they are too fast."""
        self.squares += float(np.square(velocity).sum())
        self.count += velocity.size
        self._require(self.squares < self.count * 5e3**2)

    def finish(self) -> None:
        """Refuse a field that moves, but far too slowly."""
        self._require(not 0 < self.squares < self.count * 0.5**2)

    def _require(self, plausible: bool) -> None:
        if not plausible:
            rms = math.sqrt(self.squares / self.count)
            raise InputError(
                f"{self.name} has an rms of {rms:.3g} km/s, where about 100 is usual.\n"
                f"{UNIT_REMEDY}"
            )


def require_warm(temperature: float) -> None:
    """Refuse gas whose mean temperature, in K, shows a wrong unit."""
    if not 10 <= temperature <= 1e9:
        raise InputError(
            f"The gas has a mean temperature of {temperature:.3g} K.\n{TEMPERATURE.remedy}"
        )
