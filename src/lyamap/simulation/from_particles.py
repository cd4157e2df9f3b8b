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
    box, gas = settings.box(snapshot.size), snapshot.gas if settings.gas else None
    pixels = settings.pixels(
        box, box.shape[2], snapshot.cosmology.length_per_velocity(snapshot.redshift), WIDEST_PIXEL
    )
    skewers = Box(
        box.size, (settings.refine * box.shape[0], settings.refine * box.shape[1], pixels)
    )
    require_memory(
        f"A grid of {dimensions(box.shape)} cells"
        + (f", with {dimensions(skewers.shape)} pixels of optical depth," if gas else ""),
        BYTES_PER_CELL * box.cells + (8 * skewers.cells if gas else 0),
        "Use fewer `cells`, a lower `refine` or a wider `pixel`.",
    )
    sums: dict[str, FloatArray] = {}
    notes: dict[str, Any] = {}
    if snapshot.dark_matter:
        pieces = _checked(snapshot.dark_matter(), "dark matter", box, snapshot, settings)
        sums |= _dark_matter(pieces, box, settings.window)
        notes["omega_dm_on_grid"] = float(sums["dm"].sum()) / box.volume
    if gas:
        masses, depths, notes["hi_source"] = _gas(
            _checked(gas(), "gas", box, snapshot, settings), box, skewers, snapshot, settings
        )
        require_warm(float(masses["heat"].sum() / masses["gas"].sum()))
        flux, scale = _flux(depths, box, settings.mean_flux)
        sums |= masses | flux
        notes["omega_gas_on_grid"] = float(sums["gas"].sum()) / box.volume
        notes |= {"optical_depth_scale": scale, "optical_depth_shape": skewers.shape}
    return box, sums, notes


def _dark_matter(pieces: Iterable[Particles], box: Box, window: str) -> dict[str, FloatArray]:
    sums: dict[str, FloatArray] = {name: np.zeros(box.shape) for name in ("dm", *AXES)}
    for piece in pieces:
        for mesh, weights in zip(
            sums.values(), (piece.mass, *(piece.mass * v for v in piece.velocity.T)), strict=True
        ):
            deposit(mesh, box, piece.position, weights, window)
    return sums


def _gas(
    pieces: Iterable[Particles],
    box: Box,
    skewers: Box,
    snapshot: ParticleSnapshot,
    settings: Settings,
) -> tuple[dict[str, FloatArray], FloatArray, str]:
    """Sums of mass, of neutral mass and of mass times temperature; optical depths; and where HI came from."""
    sums, depths = np.zeros((3, *box.shape)), np.zeros((2, *skewers.shape), np.float32)
    line = Line.of(skewers.cell_size[2], snapshot.cosmology, snapshot.redshift)
    hydrogen, source = hydrogen_at_critical(snapshot.cosmology, snapshot.redshift), "snapshot"
    for piece in pieces:
        if piece.support is None or piece.temperature is None:
            raise InputError(
                "The gas has no smoothing lengths or no temperatures. Add them, or add `gas=False`."
            )
        if settings.stored_hi(piece.neutral is not None) and piece.neutral is not None:
            neutral = np.clip(piece.neutral, 0, 1)
        elif piece.density is not None:
            balance = partial(neutral_fraction, photoionisation=settings.photoionisation)
            neutral, source = (
                by_planes(balance, hydrogen * piece.density, piece.temperature),
                "equilibrium",
            )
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
    flux, scale = Averages(box.shape, depths.shape[1]), 1.0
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
    """The pieces with the line of sight last. After the last of them, their totals must be plausible."""
    speeds, share, extent, task = Speeds(f"The {kind} velocity"), 0.0, 0.0, f"Assigning {kind}"
    cosmology, (least, most) = snapshot.cosmology, MASS_RANGES[kind]
    expected = (cosmology.omega_b or 0) / cosmology.omega_m if kind == "gas" else 1
    volume = 0.0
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
            f"The {kind} weighs {'over ' * (share > most)}{share:.3g} times all the matter that Omega_m = "
            f"{cosmology.omega_m:g} puts in {dimensions(box.size)} Mpc/h.\nUse a whole periodic box. {UNITS}"
        )
    if extent < 0.01 * max(box.size):
        raise InputError(
            f"The {kind} ends at {extent:.3g} Mpc/h in a box of {dimensions(box.size)}.\nStore both in one unit."
        )
    if volume and not 0.01 < volume < 100:
        raise InputError(
            f"By its mass over its density, the {kind} fills the box {volume:.3g} times.\n{UNITS}"
        )
    speeds.finish()


def _checked_piece(piece: Particles, kind: str, side: float, settings: Settings) -> Particles:
    kinds = KINDS | {
        "position": FieldKind(
            "Mpc/h", -side, 2 * side, f"The box is {side:.4g} Mpc/h. Store both in one unit."
        ),
        "support": FieldKind(
            "Mpc/h",
            1e-12,
            side / settings.kernel_scale,
            f"A smoothing length must be above 0 and within the box of {side:.4g} Mpc/h. Check its unit.",
        ),
    }
    arrays = {}
    for name, values in vars(piece).items():
        if values is None or (name == "neutral" and settings.hi == "equilibrium"):
            continue
        if np.shape(values) != (
            shape := (len(piece.position), *[3] * (name in ("position", "velocity")))
        ):
            raise InputError(
                f"The {kind} {name} has the shape {np.shape(values)}. Give it the shape {shape}."
            )
        array = checked(
            f"The {kind} {name}",
            values,
            kinds[name],
            np.float64 if name == "position" else np.float32,
        )
        arrays[name] = (
            array.take(settings.order, axis=1)
            if array.ndim == 2 and settings.axis != "z"
            else array
        )
    if "support" in arrays:
        arrays["support"] = arrays["support"] * settings.kernel_scale
    return Particles(**arrays)
