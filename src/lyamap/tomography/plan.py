"""Everything that is decided once for a map, so that the whole or any tile of it can then be made."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from lyamap.core.absorption import observed_mean_flux, power_growth
from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError, choose, require_positive
from lyamap.core.grid import Grid
from lyamap.core.machine import require_memory
from lyamap.core.sightlines import Sightlines
from lyamap.core.sky import inherited
from lyamap.numerics.devices import DEVICES, array_library, to_host
from lyamap.numerics.random import settle_seed, stream_key
from lyamap.numerics.separable import gaussian_smoothing
from lyamap.numerics.threads import serial_blas
from lyamap.tomography.coverage import constrained, has_holes, sightline_distance
from lyamap.tomography.forest import ForestModel
from lyamap.tomography.matched import Matched
from lyamap.tomography.method import Estimator, Method
from lyamap.tomography.orca import Orca
from lyamap.tomography.tuning import tuned
from lyamap.tomography.uncertainty import error_maps, simulated_errors
from lyamap.tomography.wiener import Wiener

METHODS: dict[str, type[Method]] = {"matched": Matched, "wiener": Wiener, "orca": Orca}
ERROR_DRAWS = 32
MOST_DRAWS = 10_000


@dataclass(frozen=True)
class MapPlan:
    """A method with all its settings, the whole map's `box`, and what is added to the map."""

    method: Method
    box: Box
    error_draws: int
    error_smoothing_sigma: float
    realisations: int
    marks_holes: bool
    seed: int
    device: str
    attributes: Mapping[str, Any]

    @classmethod
    @serial_blas()
    def of(
        cls, sightlines: Sightlines, method: str | None = None, *, cell: float | None = None, tune: bool = False,
        errors: bool = False, error_smoothing_sigma: float | None = None, error_draws: int = ERROR_DRAWS,
        realisations: int = 0, seed: int | None = None, device: str = "cpu", **settings: Any,
    ) -> "MapPlan":  # fmt: skip
        """The plan for `reconstruct`'s arguments."""
        name = choose("reconstruction method", "matched" if method is None else method, METHODS)
        chosen, seed = _configured(name, settings).settled(sightlines), settle_seed(seed)
        sigma = max(2.0, 0.8 * sightlines.spacing) if error_smoothing_sigma is None else error_smoothing_sigma
        require_positive("error_smoothing_sigma", sigma)
        for label, count, least in (("error_draws", error_draws, 1), ("realisations", realisations, 0)):
            if not least <= count <= MOST_DRAWS:
                raise InputError(f"{label} is {count}. Give a number from {least} to {MOST_DRAWS}.")
        device = choose("device", device, DEVICES)
        box = Box.covering(sightlines.box_size, sightlines.spacing / 5 if cell is None else cell)
        cubes = box.volume / sightlines.spacing**3
        require_memory(f"The box of {sightlines.source}", 40 * cubes, "Make box_size fit the sightlines.")
        if tune:
            chosen = tuned(chosen, steadied(sightlines), settings, np.random.default_rng(stream_key(seed, "tuning")))

        used = {"method": name, **chosen.numbers(), "tuned": tune} | ({"error_draws": error_draws} if errors else {})
        used |= {"prior": chosen.prior.source} if isinstance(chosen, Matched) and chosen.prior else {}
        attributes = {**inherited(sightlines.attributes), "mean_flux": sightlines.mean_flux, "settings": used}
        attributes |= {"sightline_ends": sightlines.ends.astype(np.float32)} if sightlines.frame else {}
        attributes |= {"error_smoothing_sigma": sigma} if errors else {}
        attributes |= {"seed": seed} if tune or errors or realisations else {}
        return cls(
            chosen, box, error_draws * errors, sigma, realisations, has_holes(sightlines), seed, device, attributes
        )

    @property
    def field_count(self) -> int:
        """The number of fields in the map."""
        return 1 + 4 * bool(self.error_draws) + self.realisations + self.marks_holes

    def bytes_for(self, sightlines: Sightlines, size: tuple[float, ...], pixels: int) -> float:
        """The memory for a part of the map with this `size` in Mpc/h and this many pixels."""
        per_cell = 8 + 4 * self.field_count + 50 * bool(self.error_draws) + 16 * bool(sightlines.frame)
        solvers = self.method.bytes_for(sightlines, size, pixels)
        if self.error_draws or self.realisations:
            solvers += ForestModel.bytes_for(sightlines, size, pixels)
        return solvers + per_cell * math.prod(size) / math.prod(self.box.cell_size)

    def reach(self, sightlines: Sightlines) -> float:
        """The overlap that tiles need, in Mpc/h."""
        return max(self.method.reach(sightlines), 5 * self.error_smoothing_sigma * bool(self.error_draws))

    @serial_blas()
    def run(self, sightlines: Sightlines, box: Box) -> Grid:
        """The map in a box, from the pixels in it."""
        gain, ceiling = _evolution(sightlines, box)
        steady = steadied(sightlines)
        delta, iterations = self._estimator(self.method, steady, box)(steady.delta)
        maps = {"delta_flux": gain * delta}
        if isinstance(self.method, Matched):
            maps["delta_flux"] = maps["delta_flux"].clip(-1, ceiling)
        attributes = {**self.attributes, "settings": {**self.attributes["settings"], "iterations": iterations}}
        if self.error_draws or self.realisations:
            scaled, attributes["error_falloff"] = self._simulated(steady, box, delta)
            maps |= {name: gain * values for name, values in scaled.items()}
        if self.error_draws:
            maps["delta_flux_smoothed"] = gaussian_smoothing(box, self.error_smoothing_sigma)(maps["delta_flux"])
            maps["sightline_distance"] = sightline_distance(sightlines.position, box)
        if self.marks_holes:
            maps["constrained"] = constrained(sightlines, box)
        return Grid(box, maps, sightlines.redshift, sightlines.cosmology, attributes, "The map")

    def _estimator(self, method: Method, sightlines: Sightlines, box: Box) -> Estimator:
        estimate = method.estimator(sightlines, box, array_library(self.device))

        def on_host(delta: FloatArray) -> tuple[FloatArray, int]:
            found, iterations = estimate(delta)
            return to_host(found), iterations

        return on_host

    def _simulated(
        self, sightlines: Sightlines, box: Box, delta: FloatArray
    ) -> tuple[dict[str, FloatArray], FloatArray | None]:
        """The realisations and the error maps, and how the errors fall with smoothing."""
        prior = self.method if isinstance(self.method, Matched) else Matched()
        model, tolerance = ForestModel(sightlines, box, prior.spectrum(sightlines)), self.method.tolerance
        # Random draws are noisy anyway, so their solves can stop sooner.
        rough = replace(self.method, tolerance=min(10 * tolerance, max(tolerance, 0.01)))
        estimate = self._estimator(rough, sightlines, box)
        first, second = (np.random.default_rng(stream_key(self.seed, f"{use} {box.origin}")) for use in range(2))
        draws = simulated_errors(model, estimate, self.realisations, first, "Drawing")
        maps: dict[str, FloatArray] = {
            f"delta_flux_realisation_{number}": delta + error for number, (error, _) in enumerate(draws, 1)
        }
        if not self.error_draws:
            return maps, None
        optimal = prior is self.method
        cells, smooth, falloff = error_maps(
            model, estimate, self.error_smoothing_sigma, self.error_draws, optimal, second
        )
        return maps | {"delta_flux_sigma": cells, "delta_flux_smoothed_sigma": smooth}, falloff


def steadied(sightlines: Sightlines) -> Sightlines:
    """The survey with the signal's growth along it divided out, so that one prior serves every redshift."""
    if not (frame := sightlines.frame):
        return sightlines
    gain = np.sqrt(power_growth(frame.redshift(*sightlines.position.T), sightlines.redshift))
    scales = (sightlines.spacing, sightlines.pixel_length)
    return replace(sightlines, delta=sightlines.delta / gain, sigma=sightlines.sigma / gain, scales=scales)


def _evolution(sightlines: Sightlines, box: Box) -> tuple[FloatArray, FloatArray]:
    """In each cell, the signal's amplitude over that at the survey's mean redshift, and the delta of a flux of 1."""
    gain, mean_flux = np.ones(1, np.float32), np.full(1, sightlines.mean_flux, np.float32)
    if frame := sightlines.frame:
        redshift = frame.cell_redshifts(box)
        gain = np.sqrt(power_growth(redshift, sightlines.redshift))
        power = float(np.log(sightlines.mean_flux) / np.log(observed_mean_flux(sightlines.redshift)))
        mean_flux = np.maximum(observed_mean_flux(redshift) ** power, 1e-6)
    return gain, 1 / mean_flux - np.float32(1 + 3e-7)


def _configured(name: str, settings: dict[str, Any]) -> Method:
    known = [setting.name for setting in fields(METHODS[name])]
    if unknown := [setting for setting in settings if setting not in known]:
        raise InputError(
            f"The {name} method has no setting {', '.join(unknown)}; it has {', '.join(known)}.\n"
            "Leave that out, or choose another --method."
        )
    return METHODS[name](**settings)
