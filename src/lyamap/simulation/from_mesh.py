"""A mesh snapshot to the fields of a grid, a slab at a time."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lyamap.core import progress
from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box, dimensions
from lyamap.core.errors import InputError
from lyamap.core.fields import FieldKind, checked
from lyamap.core.machine import require_memory
from lyamap.numerics.threads import by_planes
from lyamap.simulation.averaging import Averages, DepthHistogram
from lyamap.simulation.hydrogen import hydrogen_at_critical, neutral_fraction
from lyamap.simulation.optical_depth import Line, optical_depth
from lyamap.simulation.snapshot import (
    AXES,
    SPEED,
    TEMPERATURE,
    MeshSnapshot,
    Settings,
    Speeds,
    require_warm,
)

SLAB_CELLS = 2**21
BYTES_PER_SLAB_CELL, BYTES_PER_CELL = 64, 64
DENSITY = FieldKind("mean", 0, 1e9, "Store rho over its mean; add 1 to an overdensity.")
KINDS = {
    **dict.fromkeys(("dm_density", "matter_density", "gas_density"), DENSITY),
    **{f"{kind}_velocity_{axis}": SPEED for kind in ("dm", "gas") for axis in AXES},
    "temperature": TEMPERATURE,
    "hi_number_density": FieldKind(
        "1/cm^3", 0, 1e9, "Store HI atoms per proper cm^3, or add `hi=equilibrium`."
    ),
}


def mesh_sums(
    snapshot: MeshSnapshot, settings: Settings
) -> tuple[Box, dict[str, FloatArray], dict[str, Any]]:
    """The grid's box; its densities, weighted sums and flux; and notes on how they were made.

    A mean flux takes two passes, since the factor on optical depth is known only after the first.
    """
    mesh = _Mesh(snapshot, settings)
    sums = Averages(mesh.box.shape, mesh.shape[0])
    histogram = DepthHistogram()
    scale = 1.0

    def add_flux(start: int, hi: FloatArray, temperature: FloatArray, velocity: FloatArray) -> None:
        real = mesh.depth(hi, temperature)
        moved = mesh.depth(hi, temperature, velocity)
        sums.add_flux(start, real, moved, scale)

    for span in mesh.slabs("Averaging the snapshot"):
        if mesh.dark_matter:
            sums.add(span.start, mesh.dark_slab(span))
        if mesh.gas:
            density, hi, temperature, velocity = mesh.gas_slab(span)
            gas = {"gas": density, "hi": hi / mesh.hydrogen, "heat": density * temperature}
            sums.add(span.start, gas)
            del gas
            if settings.mean_flux is None:
                add_flux(span.start, hi, temperature, velocity)
            else:
                histogram.add(np.array_split(mesh.depth(hi, temperature, velocity), len(hi)))
    mesh.require_plausible(sums)
    if mesh.gas and settings.mean_flux is not None:
        scale = histogram.scale_for(settings.mean_flux)
        for span in mesh.slabs("Averaging the flux"):
            _, hi, temperature, velocity = mesh.gas_slab(span)
            add_flux(span.start, hi, temperature, velocity)
    return mesh.box, sums, mesh.notes(scale)


class _Mesh:
    """A snapshot's fields, checked and turned so that the line of sight is last."""

    def __init__(self, snapshot: MeshSnapshot, settings: Settings) -> None:
        self.snapshot, self.settings = snapshot, settings
        self.arrays = snapshot.arrays
        self.shape = tuple(snapshot.box.shape[axis] for axis in settings.order)
        box = settings.box(snapshot.box.size)
        self.box = replace(box, shape=tuple(map(min, box.shape, self.shape, strict=True)))
        self.dark_matter = "dm_density" in self.arrays or "matter_density" in self.arrays
        self.gas = settings.gas and "gas_density" in self.arrays
        self.speeds = {name: Speeds(name) for name in self.arrays if "velocity" in name}
        self._require_fields()
        cosmology, redshift = snapshot.cosmology, snapshot.redshift
        self.stored_hi = self.gas and settings.stored_hi("hi_number_density" in self.arrays)
        self.hydrogen = (cosmology.omega_b or 0) * hydrogen_at_critical(cosmology, redshift)
        per_velocity = cosmology.length_per_velocity(redshift)
        self.pixels = settings.pixels(self.box, self.shape[2], per_velocity)
        self.line = Line.of(self.box.size[2] / self.pixels, cosmology, redshift)
        plane = self.shape[1] * (self.pixels if self.gas else self.shape[2])
        self.thickness = max(1, SLAB_CELLS // plane)
        require_memory(
            f"A grid of {dimensions(self.box.shape)} cells, from planes of {plane:.3g} pixels,",
            BYTES_PER_CELL * self.box.cells + BYTES_PER_SLAB_CELL * plane,
            "Use fewer `cells` or a smaller snapshot.",
        )

    def _require_fields(self) -> None:
        for name, array in self.arrays.items():
            if name not in KINDS:
                raise InputError(f"There is no field {name!r}. Choose from: {', '.join(KINDS)}.")
            if tuple(array.shape) != self.snapshot.box.shape:
                raise InputError(
                    f"{name} has the shape {array.shape}, "
                    f"but the box has {self.snapshot.box.shape}.\n"
                    "Give every field the same shape."
                )
        if self.settings.cells > max(self.shape):
            raise InputError(
                f"The snapshot has {dimensions(self.snapshot.box.shape)} cells, "
                f"fewer than the {self.settings.cells} asked for.\n"
                f"Give `cells` {max(self.shape)} or fewer."
            )
        needed = ("temperature", f"gas_velocity_{self.settings.axis}") if self.gas else ()
        if missing := [name for name in needed if name not in self.arrays]:
            raise InputError(
                f"The gas has no {' or '.join(missing)}; there are {', '.join(self.arrays)}.\n"
                "Add what is missing, choose another `axis`, "
                "or leave the gas out with `gas=False`."
            )
        if (self.gas or self._subtracts_gas) and not 0 < self._baryon_fraction < 1:
            raise InputError(
                f"omega_b is {self.snapshot.cosmology.omega_b}. "
                "Gas needs a value between 0 and omega_m; for a raw grid, give `omega_b`."
            )

    @property
    def _subtracts_gas(self) -> bool:
        """Whether dark matter has to be found as all matter less the gas."""
        has_both = "matter_density" in self.arrays and "gas_density" in self.arrays
        return has_both and "dm_density" not in self.arrays

    @property
    def _baryon_fraction(self) -> float:
        return (self.snapshot.cosmology.omega_b or 0) / self.snapshot.cosmology.omega_m

    def _dark_velocity(self, axis: int) -> str | None:
        """The field that stands for dark matter's velocity along one of the snapshot's axes."""
        names = (f"{kind}_velocity_{AXES[axis]}" for kind in ("dm", "gas"))
        return next((name for name in names if name in self.arrays), None)

    def slabs(self, task: str) -> Iterator[slice]:
        for start in range(0, self.shape[0], self.thickness):
            progress.report(task, start / self.shape[0])
            yield slice(start, start + self.thickness)
        progress.report(task, 1)

    def read(self, name: str, span: slice) -> FloatArray:
        index = (slice(None),) * self.settings.order[0] + (span,)
        is_whole = self.thickness >= self.shape[0]
        label = name if is_whole else f"{name}, in the slab from plane {span.start},"
        values = checked(label, self.arrays[name][index], KINDS[name])
        if name in self.speeds:
            self.speeds[name].add(values)
        return np.ascontiguousarray(values.transpose(self.settings.order))

    def dark_slab(self, span: slice) -> dict[str, FloatArray]:
        """The dark matter's density, and its momentum along each axis that has a velocity."""
        density = self.read("dm_density" if "dm_density" in self.arrays else "matter_density", span)
        if self._subtracts_gas:
            gas = self._baryon_fraction * self.read("gas_density", span)
            density = np.maximum(density - gas, 0) / (1 - self._baryon_fraction)
        slabs = {"dm": density}
        for axis, stored_axis in zip(AXES, self.settings.order, strict=True):
            name = self._dark_velocity(stored_axis)
            if name:
                slabs[axis] = density * self.read(name, span)
        return slabs

    def gas_slab(self, span: slice) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """Density over the mean, HI per cm^3, temperature and line-of-sight velocity."""
        density = self.read("gas_density", span)
        temperature = self.read("temperature", span)
        if self.stored_hi:
            hi = self.read("hi_number_density", span)
        else:
            hydrogen = self.hydrogen * density
            equilibrium = partial(neutral_fraction, photoionisation=self.settings.photoionisation)
            hi = hydrogen * by_planes(equilibrium, hydrogen, temperature)
        return density, hi, temperature, self.read(f"gas_velocity_{self.settings.axis}", span)

    def depth(
        self, hi: FloatArray, temperature: FloatArray, velocity: FloatArray | None = None
    ) -> FloatArray:
        """Optical depth in redshift space, or in real space if there is no `velocity`."""
        per_cell = self.pixels // self.shape[2]

        def in_pixels(cells: FloatArray) -> FloatArray:
            return cells if per_cell == 1 else np.repeat(cells, per_cell, axis=2)

        if velocity is not None:
            velocity = in_pixels(velocity)
        return optical_depth(in_pixels(hi), in_pixels(temperature), velocity, self.line)

    def require_plausible(self, sums: Averages) -> None:
        means = {name: float(values.mean(dtype=np.float64)) for name, values in sums.items()}
        for name in sorted(means.keys() & {"dm", "gas"}):
            if not 0.1 < means[name] < 10:
                raise InputError(
                    f"{name}_density has a mean of {means[name]:.3g}, not about 1.\n"
                    f"{DENSITY.remedy}"
                )
        for speeds in self.speeds.values():
            speeds.finish()
        if self.gas:
            require_warm(means["heat"] / means["gas"])

    def notes(self, scale: float) -> dict[str, Any]:
        notes: dict[str, Any] = {}
        if self.dark_matter and str(self._dark_velocity(self.settings.order[2])).startswith("gas"):
            notes["dm_velocity_source"] = "gas"
        if self.gas:
            notes["optical_depth_scale"] = scale
            notes["optical_depth_shape"] = (*self.shape[:2], self.pixels)
            notes["hi_source"] = "snapshot" if self.stored_hi else "equilibrium"
        return notes
