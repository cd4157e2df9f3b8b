"""From sightlines to a map. A plan decides everything once, so that any tile can then be made."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from lyamap.core.absorption import observed_mean_flux, power_growth
from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box, dimensions
from lyamap.core.errors import InputError, choose, require_positive
from lyamap.core.grid import Grid
from lyamap.core.machine import require_memory
from lyamap.core.sightlines import Sightlines
from lyamap.numerics.devices import DEVICES, array_library, to_host
from lyamap.numerics.random import settle_seed, stream_key
from lyamap.numerics.separable import gaussian_smoothing
from lyamap.numerics.threads import serial_blas
from lyamap.tomography.coverage import constrained, has_holes, sightline_distance
from lyamap.tomography.gaussian_model import ForestModel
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
        cls,
        sightlines: Sightlines,
        method: str | None = None,
        *,
        cell: float | None = None,
        tune: bool = False,
        errors: bool = False,
        error_smoothing_sigma: float | None = None,
        error_draws: int = ERROR_DRAWS,
        realisations: int = 0,
        seed: int | None = None,
        device: str = "cpu",
        **settings: Any,
    ) -> "MapPlan":
        """The plan for `reconstruct`'s arguments."""
        name = choose("reconstruction method", "matched" if method is None else method, METHODS)
        chosen, seed = _configured(name, settings).settled(sightlines), settle_seed(seed)
        sigma = (
            max(2.0, 0.8 * sightlines.spacing)
            if error_smoothing_sigma is None
            else error_smoothing_sigma
        )
        require_positive("error_smoothing_sigma", sigma)
        for label, count, least in (
            ("error_draws", error_draws, 1),
            ("realisations", realisations, 0),
        ):
            if not least <= count <= MOST_DRAWS:
                raise InputError(f"{label} is {count}. Give a number from {least} to {MOST_DRAWS}.")
        device = choose("device", device, DEVICES)
        box = Box.covering(sightlines.box_size, sightlines.spacing / 5 if cell is None else cell)
        cubes = box.volume / sightlines.spacing**3
        require_memory(
            f"The box of {sightlines.source}", 40 * cubes, "Make box_size fit the sightlines."
        )
        if tune:
            chosen = tuned(
                chosen,
                without_evolution(sightlines),
                settings,
                np.random.default_rng(stream_key(seed, "tuning")),
            )

        used = {"method": name, **chosen.recorded(), "tuned": tune} | (
            {"error_draws": error_draws} if errors else {}
        )
        attributes = {"mean_flux": sightlines.mean_flux, "settings": used}
        attributes |= (
            {"sightline_ends": sightlines.ends.astype(np.float32)} if sightlines.frame else {}
        )
        attributes |= {"error_smoothing_sigma": sigma} if errors else {}
        attributes |= {"seed": seed} if tune or errors or realisations else {}
        return cls(
            chosen,
            box,
            error_draws * errors,
            sigma,
            realisations,
            has_holes(sightlines),
            seed,
            device,
            attributes,
        )

    @property
    def field_count(self) -> int:
        """The number of fields in the map."""
        return 1 + 4 * bool(self.error_draws) + self.realisations + self.marks_holes

    @property
    def realisation_names(self) -> list[str]:
        """The fields that hold the constrained realisations."""
        return [f"delta_flux_realisation_{number + 1}" for number in range(self.realisations)]

    def bytes_for(self, sightlines: Sightlines, size: tuple[float, ...], pixels: int) -> float:
        """The memory for a part of the map with this `size` in Mpc/h and this many pixels."""
        per_cell = (
            8 + 4 * self.field_count + 50 * bool(self.error_draws) + 16 * bool(sightlines.frame)
        )
        solvers = self.method.bytes_for(sightlines, size, pixels)
        if self.error_draws or self.realisations:
            solvers += ForestModel.bytes_for(sightlines, size, pixels)
        return solvers + per_cell * math.prod(size) / math.prod(self.box.cell_size)

    def reach(self, sightlines: Sightlines) -> float:
        """The overlap that tiles need, in Mpc/h."""
        return max(
            self.method.reach(sightlines), 5 * self.error_smoothing_sigma * bool(self.error_draws)
        )

    @serial_blas()
    def run(self, sightlines: Sightlines, box: Box) -> Grid:
        """The map in a box, from the pixels in it."""
        gain, ceiling = _evolution(sightlines, box)
        steady = without_evolution(sightlines)
        delta, iterations = self._estimator(self.method, steady, box)(steady.delta)
        maps = {"delta_flux": self.method.bounded(gain * delta, ceiling)}
        attributes = {
            **self.attributes,
            "settings": {**self.attributes["settings"], "iterations": iterations},
        }
        if self.error_draws or self.realisations:
            scaled, attributes["error_falloff"] = self._simulated(steady, box, delta)
            maps |= {name: gain * values for name, values in scaled.items()}
        if self.error_draws:
            maps["delta_flux_smoothed"] = gaussian_smoothing(box, self.error_smoothing_sigma)(
                maps["delta_flux"]
            )
            maps["sightline_distance"] = sightline_distance(sightlines.position, box)
        if self.marks_holes:
            maps["constrained"] = constrained(sightlines, box)
        kinds = dict.fromkeys(self.realisation_names, "flux_contrast")
        return Grid.made_from(sightlines, box, maps, attributes, "The map", kinds)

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
        model, tolerance = (
            ForestModel(sightlines, box, self.method.spectrum(sightlines)),
            self.method.tolerance,
        )
        # Random draws are noisy anyway, so their solves can stop sooner.
        rough = replace(self.method, tolerance=min(10 * tolerance, max(tolerance, 0.01)))
        estimate = self._estimator(rough, sightlines, box)
        first, second = (
            np.random.default_rng(stream_key(self.seed, f"{use} {box.origin}")) for use in range(2)
        )
        draws = simulated_errors(model, estimate, self.realisations, first, "Drawing")
        maps: dict[str, FloatArray] = {
            name: delta + error
            for (error, _), name in zip(draws, self.realisation_names, strict=True)
        }
        if not self.error_draws:
            return maps, None
        optimal = self.method.IS_POSTERIOR_MEAN
        cells, smooth, falloff = error_maps(
            model, estimate, self.error_smoothing_sigma, self.error_draws, optimal, second
        )
        return maps | {"delta_flux_sigma": cells, "delta_flux_smoothed_sigma": smooth}, falloff


def without_evolution(sightlines: Sightlines) -> Sightlines:
    """The survey with the signal's growth along it divided out, so that one prior serves every redshift."""
    if not (frame := sightlines.frame):
        return sightlines
    gain = np.sqrt(power_growth(frame.redshift(*sightlines.position.T), sightlines.redshift))
    scales = (sightlines.spacing, sightlines.pixel_length)
    return replace(
        sightlines, delta=sightlines.delta / gain, sigma=sightlines.sigma / gain, scales=scales
    )


def _evolution(sightlines: Sightlines, box: Box) -> tuple[FloatArray, FloatArray]:
    """In each cell, the signal's amplitude over that at the survey's mean redshift, and the delta of a flux of 1."""
    gain, mean_flux = np.ones(1, np.float32), np.full(1, sightlines.mean_flux, np.float32)
    if frame := sightlines.frame:
        redshift = frame.cell_redshifts(box)
        gain = np.sqrt(power_growth(redshift, sightlines.redshift))
        power = float(
            np.log(sightlines.mean_flux) / np.log(observed_mean_flux(sightlines.redshift))
        )
        mean_flux = np.maximum(observed_mean_flux(redshift) ** power, 1e-6)
    return gain, 1 / mean_flux - np.float32(1 + 3e-7)


def _configured(name: str, settings: dict[str, Any]) -> Method:
    known = [setting.name for setting in fields(METHODS[name])]
    if unknown := [setting for setting in settings if setting not in known]:
        raise InputError(
            f"The {name} method has no setting {', '.join(unknown)}; it has {', '.join(known)}.\n"
            "Leave that out, or choose another `method`."
        )
    return METHODS[name](**settings)


def reconstruct(
    sightlines: Sightlines,
    method: str | None = None,
    *,
    cell: float | None = None,
    tune: bool = False,
    errors: bool = False,
    error_smoothing_sigma: float | None = None,
    error_draws: int = ERROR_DRAWS,
    realisations: int = 0,
    seed: int | None = None,
    device: str = "cpu",
    **settings: Any,
) -> Grid:
    """Map the flux contrast over the sightlines' box, as the field `delta_flux`.

    `method` is "matched" (the default and most accurate), "wiener" or "orca". `cell` is in Mpc/h, by default a fifth
    of the sightlines' spacing. `settings` are the fields of `Matched`, `Wiener` or `Orca`. Those not given come from
    the survey, or with `tune` are chosen by leaving out sightlines.

    `errors` adds `delta_flux_sigma`, `sightline_distance` (Mpc/h), and `delta_flux_smoothed` with its
    `delta_flux_smoothed_sigma`, from `error_draws` simulated surveys. The smoothing is `error_smoothing_sigma` Mpc/h,
    by default 2 or 0.8 of the spacing, whichever is larger. `realisations` adds that many constrained realisations,
    as `delta_flux_realisation_1` and so on. A survey on the sky, or with holes, also gets `constrained`, which is 0
    far from every sightline. `device` is "cpu" or "cuda".
    """
    settings |= {
        "errors": errors,
        "error_smoothing_sigma": error_smoothing_sigma,
        "error_draws": error_draws,
    }
    settings |= {
        "cell": cell,
        "tune": tune,
        "realisations": realisations,
        "seed": seed,
        "device": device,
    }
    sightlines = sightlines.distinct()
    plan = MapPlan.of(sightlines, method, **settings)
    require_memory(
        f"A map of {sightlines.source} with {dimensions(plan.box.shape)} cells",
        plan.bytes_for(sightlines, plan.box.size, len(sightlines.delta)),
        "Use larger cells and smoothing lengths, or reconstruct_file, which works in tiles.",
    )
    return plan.run(sightlines, plan.box)
