"""Gadget, Arepo, GIZMO and SWIFT snapshots in HDF5, in one file or many."""

import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError
from lyamap.io import hdf5
from lyamap.io.foreign import Converted, group, written
from lyamap.io.particle_units import Conventions
from lyamap.io.reading import reading
from lyamap.simulation.hydrogen import ELECTRONS, HYDROGEN_FRACTION, temperature_of
from lyamap.simulation.snapshot import Particles, ParticleSnapshot

PIECE = 2**19  # particles
GAS, DARK_MATTER = 0, 1
# A moving-mesh cell's kernel reaches 2.5 of its radii. This is that over volume^(1/3).
CELL_SUPPORT = 2.5 * math.cbrt(3 / (4 * math.pi))
NAMES = {
    "position": ("IntCoordinates", "Coordinates"),
    "velocity": ("Velocities", "Velocity"),
    "mass": ("Masses", "Mass"),
    "support": ("SmoothingLength", "SmoothingLengths"),
    "volume": ("Volume",),
    "density": ("Density", "Densities"),
    "temperature": ("Temperature", "Temperatures"),
    "energy": ("InternalEnergy", "InternalEnergies"),
    "electrons": ("ElectronAbundance",),
    "neutral": ("NeutralHydrogenAbundance",),
    "neutral_mass": ("AtomicHydrogenMasses",),
    "neutral_mass_fraction": ("HI", "GrackleHI"),
}


def read_particles(
    file: h5py.File, length_unit: str | None = None, velocity_unit: str | None = None
) -> ParticleSnapshot:
    """The snapshot of which this open file is the whole or a part. Given units override its own."""
    conventions = Conventions(file, length_unit, velocity_unit)
    parts = part_files(Path(file.filename))
    counts = [_counts(part, conventions.redshift) for part in parts]
    kinds = {}
    for kind in (GAS, DARK_MATTER):
        in_each = zip(parts, counts, strict=True)
        filled = {part: count[kind] for part, count in in_each if count[kind]}
        _require_total(file["Header"], kind, sum(filled.values()))
        kinds[kind] = partial(_pieces, filled, kind, conventions) if filled else None
    with h5py.File(parts[int(np.argmax(np.sum(counts, axis=1)))]) as fullest:
        sample = _positions(fullest, DARK_MATTER) or _positions(fullest, GAS)
        size = hdf5.numbers(file["Header"], "BoxSize") * conventions.factor("position", sample)
    return ParticleSnapshot(
        tuple(size),
        kinds[DARK_MATTER],
        kinds[GAS],
        conventions.redshift,
        conventions.cosmology,
        file.filename,
    )


def part_files(path: Path) -> list[Path]:
    """Every file of the snapshot to which this one belongs."""
    with h5py.File(path) as file:
        header = group(file, "Header")
        count = 1
        if "NumFilesPerSnapshot" in header.attrs:
            count = int(hdf5.number(header, "NumFilesPerSnapshot"))
    if count <= 1:
        return [path]
    name = re.fullmatch(r"(.*)\.\d+(\.\w+)", path.name)
    if not name:
        raise InputError(
            f"The header counts {count} files, but this name has no number. "
            "Name them as snap.0.hdf5."
        )
    parts = []
    for number in range(count):
        parts.append(path.with_name(f"{name[1]}.{number}{name[2]}"))
        if not parts[-1].is_file():
            raise InputError(
                f"The snapshot has {count} files, but {parts[-1]} is missing. "
                "Put them in one folder."
            )
    return parts


def _counts(part: Path, redshift: float) -> list[int]:
    """The numbers of gas and dark matter particles in one file, which may lack either group."""
    with reading(part), h5py.File(part) as file:
        found = hdf5.number(group(file, "Header"), "Redshift")
        if not abs(found - redshift) < 1e-6:
            raise InputError(
                f"The redshift is {found:g}, but another part's is {redshift:g}. Use one snapshot."
            )
        positions = (_positions(file, kind) for kind in (GAS, DARK_MATTER))
        return [0 if position is None else len(written(position)) for position in positions]


def _positions(file: h5py.File, kind: int) -> h5py.Dataset | None:
    return file.get(f"PartType{kind}/Coordinates") or file.get(f"PartType{kind}/IntCoordinates")


def _require_total(header: h5py.Group, kind: int, found: int) -> None:
    """Refuse a snapshot whose files do not hold as many particles as its header counts."""
    low = int(hdf5.numbers(header, "NumPart_Total", 2)[kind])
    high = 0
    if "NumPart_Total_HighWord" in header.attrs:
        high = int(hdf5.numbers(header, "NumPart_Total_HighWord", 2)[kind])
    # Some codes split a total into two words of 32 bits; others keep it whole in the first too.
    total = low if low >= 2**32 else low % 2**32 + (high << 32)
    if total != found:
        raise InputError(
            f"The header counts {total} particles of type {kind}, "
            f"but there are Coordinates for {found}.\n"
            "Use a whole snapshot."
        )


def _pieces(parts: dict[Path, int], kind: int, conventions: Conventions) -> Iterator[Particles]:
    for part, count in parts.items():
        with reading(part), h5py.File(part) as file:
            columns = _Columns(file[f"PartType{kind}"], count, conventions)
            for start in range(0, count, PIECE):
                yield columns.piece(slice(start, min(start + PIECE, count)), kind)


class _Columns:
    """The datasets of one kind of particle in one file."""

    def __init__(self, particles: h5py.Group, count: int, conventions: Conventions) -> None:
        self.particles = particles
        self.count = count
        self.conventions = conventions
        self.names = {
            name: stored
            for name, options in NAMES.items()
            for stored in options
            if stored in particles
        }

    def read(self, name: str, rows: slice) -> FloatArray:
        if name not in self.names:
            raise InputError(
                f"{self.particles.name} has no {' or '.join(NAMES[name])}; "
                f"it holds {', '.join(self.particles)}.\n"
                "Use a snapshot that has it. Gas can be left out with `gas=False`."
            )
        dataset = written(self.particles[self.names[name]])
        shape = (self.count, 3) if name in ("position", "velocity") else (self.count,)
        if dataset.shape != shape:
            raise InputError(
                f"{dataset.name} has the shape {dataset.shape}. Give it the shape {shape}."
            )
        stored = dataset.astype(np.float64) if name == "position" else dataset
        factor = self.conventions.factor(name, dataset)
        if self.names[name] == "IntCoordinates":  # the whole range of the integers spans the box
            box_size = hdf5.number(self.particles.file["Header"], "BoxSize")
            factor *= box_size / 256.0**dataset.dtype.itemsize
        return Converted(stored, factor)[rows]

    def piece(self, rows: slice, kind: int) -> Particles:
        position = self.read("position", rows)
        velocity = self.read("velocity", rows)
        mass = self._mass(rows, kind)
        if kind == DARK_MATTER:
            return Particles(position, velocity, mass)
        with np.errstate(all="ignore"):  # what is not finite is refused later, by name
            density = self.read("density", rows) if "density" in self.names else None
            support = self._support(rows, mass)
            temperature = self._temperature(rows)
            neutral = self._neutral(rows, mass)
        return Particles(position, velocity, mass, support, temperature, neutral, density)

    def _mass(self, rows: slice, kind: int) -> FloatArray:
        header = self.particles.file["Header"]
        table = hdf5.numbers(header, "MassTable", 2) if "MassTable" in header.attrs else np.zeros(2)
        if "mass" in self.names or not table[kind]:
            return self.read("mass", rows)
        return np.full(rows.stop - rows.start, table[kind] * self.conventions.factor("mass"))

    def _support(self, rows: slice, mass: FloatArray) -> FloatArray:
        if "volume" in self.names:
            return CELL_SUPPORT * np.cbrt(self.read("volume", rows))
        if "support" in self.names:
            return self.conventions.support_ratio * self.read("support", rows)
        return CELL_SUPPORT * np.cbrt(mass / self.read("density", rows))

    def _temperature(self, rows: slice) -> FloatArray:
        if "temperature" in self.names:
            return self.read("temperature", rows)
        electrons = self.read("electrons", rows) if "electrons" in self.names else ELECTRONS
        return temperature_of(self.read("energy", rows), electrons)

    def _neutral(self, rows: slice, mass: FloatArray) -> FloatArray | None:
        species = self.particles.file.get("SubgridScheme/NamedColumns/SpeciesFractions")
        if "neutral" in self.names:
            # With Grackle's chemistry, GIZMO stores HI as a fraction of all the mass.
            grackle = any(name.startswith("Grackle") for name in self.particles)
            return self.read("neutral", rows) / (HYDROGEN_FRACTION if grackle else 1)
        if species is not None and "SpeciesFractions" in self.particles and b"HI" in list(species):
            return self.particles["SpeciesFractions"][rows, list(species).index(b"HI")]
        if "neutral_mass" in self.names:
            return self.read("neutral_mass", rows) / (HYDROGEN_FRACTION * mass)
        if "neutral_mass_fraction" in self.names:
            return self.read("neutral_mass_fraction", rows) / HYDROGEN_FRACTION
        return None
