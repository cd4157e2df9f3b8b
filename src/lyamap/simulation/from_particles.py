"""A particle snapshot to the fields of a grid, a piece at a time."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from lyamap.core import progress
from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box, dimensions
from lyamap.core.errors import InputError
from lyamap.core.fields import FieldKind, checked
from lyamap.core.machine import require_memory
from lyamap.numerics.assignment import deposit
from lyamap.numerics.threads import by_planes
from lyamap.simulation import sph
from lyamap.simulation.averaging import Averages, DepthHistogram
from lyamap.simulation.hydrogen import hydrogen_at_critical, neutral_fraction
from lyamap.simulation.optical_depth import Line
from lyamap.simulation.snapshot import (
    AXES,
    SPEED,
    TEMPERATURE,
    Particles,
    ParticleSnapshot,
    Settings,
    Speeds,
    require_warm,
)

WIDEST_PIXEL = 20.0  # km/s, about the narrowest lines' full width
BYTES_PER_CELL = 100
SLAB_PLANES = 8
UNITS = "Check the file's units, or give `length_unit` (kpc/h, Mpc/h, kpc or Mpc)."
KINDS = {
    "velocity": SPEED,
    "mass": FieldKind("critical (Mpc/h)^3", 0, 1e13, UNITS),
    "temperature": TEMPERATURE,
    "neutral": FieldKind(
        "1", -1e-6, 1.02, "Store the neutral fraction of hydrogen, or add `hi=equilibrium`."
    ),
    "density": FieldKind("critical", 1e-20, 1e18, UNITS),
}
MASS_RANGES = {"dark matter": (0.5, 1.5), "gas": (0.01, 1.5)}  # as parts of Omega_m


def particle_sums(
    snapshot: ParticleSnapshot, settings: Settings
) -> tuple[Box, dict[str, FloatArray], dict[str, Any]]:
    """The grid's box; its masses, mass-weighted sums and flux; and notes on how they were made."""
    box = settings.box(snapshot.size)
    gas = snapshot.gas if settings.gas else None
    per_velocity = snapshot.cosmology.length_per_velocity(snapshot.redshift)
    pixels = settings.pixels(box, box.shape[2], per_velocity, WIDEST_PIXEL)
    nx, ny, _ = box.shape
    skewers = Box(box.size, (settings.refine * nx, settings.refine * ny, pixels))
    task = f"A grid of {dimensions(box.shape)} cells"
    size = BYTES_PER_CELL * box.cells
    if gas:
        task += f", with {dimensions(skewers.shape)} pixels of optical depth,"
        size += 8 * skewers.cells
    require_memory(task, size, "Use fewer `cells`, a lower `refine` or a wider `pixel`.")

    sums: dict[str, FloatArray] = {}
    notes: dict[str, Any] = {}
    if snapshot.dark_matter:
        pieces = _checked(snapshot.dark_matter(), "dark matter", box, snapshot, settings)
        sums |= _dark_matter(pieces, box, settings.window)
        notes["omega_dm_on_grid"] = float(sums["dm"].sum()) / box.volume
    if gas:
        pieces = _checked(gas(), "gas", box, snapshot, settings)
        masses, depths, notes["hi_source"] = _gas(pieces, box, skewers, snapshot, settings)
        require_warm(float(masses["heat"].sum() / masses["gas"].sum()))
        flux, scale = _flux(depths, box, settings.mean_flux)
        sums |= masses | flux
        notes["omega_gas_on_grid"] = float(sums["gas"].sum()) / box.volume
        notes |= {"optical_depth_scale": scale, "optical_depth_shape": skewers.shape}
    return box, sums, notes


def _dark_matter(pieces: Iterable[Particles], box: Box, window: str) -> dict[str, FloatArray]:
    sums: dict[str, FloatArray] = {name: np.zeros(box.shape) for name in ("dm", *AXES)}
    for piece in pieces:
        deposit(sums["dm"], box, piece.position, piece.mass, window)
        for axis, velocity in zip(AXES, piece.velocity.T, strict=True):
            deposit(sums[axis], box, piece.position, piece.mass * velocity, window)
    return sums


def _gas(
    pieces: Iterable[Particles],
    box: Box,
    skewers: Box,
    snapshot: ParticleSnapshot,
    settings: Settings,
) -> tuple[dict[str, FloatArray], FloatArray, str]:
    """The gas's sums on the box, its optical depths on the skewers, and where its HI came from.

    The sums are of mass, of neutral mass, and of mass times temperature.
    """
    sums = np.zeros((3, *box.shape))
    depths = np.zeros((2, *skewers.shape), np.float32)
    line = Line.of(skewers.cell_size[2], snapshot.cosmology, snapshot.redshift)
    hydrogen = hydrogen_at_critical(snapshot.cosmology, snapshot.redshift)
    source = "snapshot"
    for piece in pieces:
        if piece.support is None or piece.temperature is None:
            raise InputError(
                "The gas has no smoothing lengths or no temperatures. Add them, or add `gas=False`."
            )
        if settings.stored_hi(piece.neutral is not None) and piece.neutral is not None:
            neutral = np.clip(piece.neutral, 0, 1)
        elif piece.density is not None:
            balance = partial(neutral_fraction, photoionisation=settings.photoionisation)
            neutral = by_planes(balance, hydrogen * piece.density, piece.temperature)
            source = "equilibrium"
        else:
            raise InputError(
                "The gas has no densities, which equilibrium needs. Add them, or add `gas=False`."
            )
        weights = np.stack([piece.mass, piece.mass * neutral, piece.mass * piece.temperature])
        if settings.gas_window == "sph":
            sph.spread(sums, box, piece.position, piece.support, weights)
        else:
            for mesh, row in zip(sums, weights, strict=True):
                deposit(mesh, box, piece.position, row, settings.gas_window)
        gas = hydrogen * weights[1], piece.temperature, piece.velocity[:, 2]
        sph.absorb(depths, skewers, piece.position, piece.support, *gas, line)
    return dict(zip(("gas", "hi", "heat"), sums, strict=True)), depths, source


def _flux(depths: FloatArray, box: Box, mean_flux: float | None) -> tuple[Averages, float]:
    """The flux in the box's cells, and the factor by which its optical depth was scaled."""
    flux = Averages(box.shape, depths.shape[1])
    scale = 1.0
    if mean_flux is not None:
        histogram = DepthHistogram()
        histogram.add(depths[1])
        scale = histogram.scale_for(mean_flux)
    for start in range(0, depths.shape[1], SLAB_PLANES):
        real, moved = depths[:, start : start + SLAB_PLANES]
        flux.add_flux(start, real, moved, scale)
    return flux, scale


def _checked(
    pieces: Iterable[Particles], kind: str, box: Box, snapshot: ParticleSnapshot, settings: Settings
) -> Iterator[Particles]:
    """The pieces with the line of sight last. After the last, their totals must be plausible."""
    cosmology = snapshot.cosmology
    task = f"Assigning {kind}"
    speeds = Speeds(f"The {kind} velocity")
    least, most = MASS_RANGES[kind]
    expected = (cosmology.omega_b or 0) / cosmology.omega_m if kind == "gas" else 1
    share = 0.0  # of all the matter in the box
    volume = 0.0  # that the particles fill, over the box's
    extent = 0.0  # the largest coordinate
    for piece in pieces:
        piece = _checked_piece(piece, kind, max(box.size), settings)
        speeds.add(piece.velocity)
        share += float(piece.mass.sum(dtype=np.float64)) / (cosmology.omega_m * box.volume)
        extent = max(extent, float(piece.position.max()))
        if piece.density is not None:
            volume += float(np.sum(piece.mass / piece.density, dtype=np.float64)) / box.volume
        if share > most:
            break
        yield piece
        progress.report(task, min(share / (expected or 0.2), 0.99))
    progress.report(task, 1)
    if not least <= share <= most:
        raise InputError(
            f"The {kind} weighs {'over ' if share > most else ''}{share:.3g} times all the matter "
            f"that Omega_m = {cosmology.omega_m:g} puts in {dimensions(box.size)} Mpc/h.\n"
            f"Use a whole periodic box. {UNITS}"
        )
    if extent < 0.01 * max(box.size):
        raise InputError(
            f"The {kind} ends at {extent:.3g} Mpc/h in a box of {dimensions(box.size)}.\n"
            "Store both in one unit."
        )
    if volume and not 0.01 < volume < 100:
        raise InputError(
            f"By its mass over its density, the {kind} fills the box {volume:.3g} times.\n{UNITS}"
        )
    speeds.finish()


def _checked_piece(piece: Particles, kind: str, side: float, settings: Settings) -> Particles:
    position_remedy = f"The box is {side:.4g} Mpc/h. Store both in one unit."
    support_remedy = (
        f"A smoothing length must be above 0 and within the box of {side:.4g} Mpc/h. "
        "Check its unit."
    )
    kinds = KINDS | {
        "position": FieldKind("Mpc/h", -side, 2 * side, position_remedy),
        "support": FieldKind("Mpc/h", 1e-12, side / settings.kernel_scale, support_remedy),
    }
    count = len(piece.position)
    arrays = {}
    for name, values in vars(piece).items():
        if values is None or (name == "neutral" and settings.hi == "equilibrium"):
            continue
        is_vector = name in ("position", "velocity")
        shape = (count, 3) if is_vector else (count,)
        if np.shape(values) != shape:
            raise InputError(
                f"The {kind} {name} has the shape {np.shape(values)}. Give it the shape {shape}."
            )
        dtype = np.float64 if name == "position" else np.float32
        arrays[name] = checked(f"The {kind} {name}", values, kinds[name], dtype)
        if is_vector and settings.axis != "z":
            arrays[name] = arrays[name].take(settings.order, axis=1)
    if "support" in arrays:
        arrays["support"] = arrays["support"] * settings.kernel_scale
    return Particles(**arrays)
