"""A plan decides everything about a map once, so that any tile or patch can then be made."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError, choose, require_positive
from lyamap.core.grid import Grid
from lyamap.core.machine import require_memory
from lyamap.core.sightlines import Sightlines
from lyamap.numerics.devices import DEVICES, array_library, to_host
from lyamap.numerics.random import settle_seed, stream_key
from lyamap.numerics.separable import gaussian_smoothing
from lyamap.numerics.threads import serial_blas
from lyamap.tomography.cleaning import Cleaning
from lyamap.tomography.coverage import constrained, has_holes, sightline_distance
from lyamap.tomography.evolution import evolution, without_evolution
from lyamap.tomography.expectation import expectation, sightline_weight
from lyamap.tomography.gaussian_model import ForestModel
from lyamap.tomography.matched import Matched
from lyamap.tomography.method import Estimate, Estimator, Method
from lyamap.tomography.orca import Orca
from lyamap.tomography.ordered import Mask
from lyamap.tomography.prior import mesh_step
from lyamap.tomography.shuffles import shuffled_peaks
from lyamap.tomography.tuning import tuned
from lyamap.tomography.uncertainty import default_draws, error_maps, simulated_errors
from lyamap.tomography.wiener import Wiener

METHODS: dict[str, type[Method]] = {"matched": Matched, "wiener": Wiener, "orca": Orca}
SHUFFLES = 16
MOST_DRAWS = 10_000
FLOOR_SHARE = 0.2  # of the variance that sightlines do not share


@dataclass(frozen=True)
class MapPlan:
    """A method with all its settings, the whole map's `box`, and what is added to the map."""

    method: Method
    box: Box
    sigma_floor: float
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
        method: str | None,
        cleaning: Cleaning,
        *,
        cell: float | None = None,
        tune: bool = False,
        errors: bool = False,
        error_smoothing_sigma: float | None = None,
        error_draws: int | None = None,
        realisations: int = 0,
        seed: int | None = None,
        device: str = "cpu",
        **settings: Any,
    ) -> MapPlan:
        """The plan for `reconstruct`'s arguments, and sightlines that have had their `cleaning`."""
        name = choose("reconstruction method", "matched" if method is None else method, METHODS)
        chosen = _configured(name, settings)
        seed = settle_seed(seed)
        sigma = error_smoothing_sigma
        if sigma is None:
            sigma = max(2.0, 0.8 * sightlines.spacing)
        require_positive("error_smoothing_sigma", sigma)
        if error_draws is not None:
            _require_draws("error_draws", error_draws, 1)
        _require_draws("realisations", realisations, 0)
        device = choose("device", device, DEVICES)
        box = Box.covering(sightlines.box_size, sightlines.spacing / 5 if cell is None else cell)
        cubes = box.volume / sightlines.spacing**3
        require_memory(
            f"The box of {sightlines.source}", 40 * cubes, "Make box_size fit the sightlines."
        )
        stationary = without_evolution(sightlines)
        floor = _sigma_floor(chosen, stationary) if cleaning.learns else 0.0
        stationary = _with_floor(stationary, floor)
        chosen = chosen.settled(stationary)
        if tune:
            rng = np.random.default_rng(stream_key(seed, "tuning"))
            chosen = tuned(chosen, stationary, settings, rng)

        used = {"method": name, **chosen.recorded(), "tuned": tune, "clean": cleaning.learns}
        if floor:
            used["sigma_floor"] = floor
        attributes: dict[str, Any] = {"mean_flux": sightlines.mean_flux, "settings": used}
        attributes["sightline_ends"] = sightlines.ends.astype(np.float32)
        attributes["expectation"] = expectation(chosen, stationary, box)
        draws = 0
        if errors:
            draws = error_draws or default_draws(box, sigma, chosen.IS_POSTERIOR_MEAN)
            used["error_draws"] = draws
            attributes["error_smoothing_sigma"] = sigma
            attributes["shuffles"] = (error_draws + 1) // 2 if error_draws else SHUFFLES
        if tune or errors or realisations:
            attributes["seed"] = seed
        holes = has_holes(sightlines)
        return cls(chosen, box, floor, draws, sigma, realisations, holes, seed, device, attributes)

    @property
    def field_count(self) -> int:
        """The number of fields in the map."""
        error_fields = 4 if self.error_draws else 0
        return 2 + error_fields + self.realisations + int(self.marks_holes)

    @property
    def realisation_names(self) -> list[str]:
        """The fields that hold the constrained realisations."""
        return [f"delta_flux_realisation_{number + 1}" for number in range(self.realisations)]

    def bytes_for(self, sightlines: Sightlines, size: tuple[float, ...], pixels: int) -> float:
        """The memory for a part of the map with this `size` in Mpc/h and this many pixels."""
        per_cell = 8 + 4 * self.field_count
        if self.error_draws:
            per_cell += 50
        if sightlines.frame:
            per_cell += 16
        solvers = self.method.bytes_for(sightlines, size, pixels)
        if self.error_draws or self.realisations:
            solvers += ForestModel.bytes_for(sightlines, size, pixels)
        return solvers + per_cell * math.prod(size) / math.prod(self.box.cell_size)

    def reach(self, sightlines: Sightlines) -> float:
        """The overlap that tiles need, in Mpc/h."""
        smoothing = 5 * self.error_smoothing_sigma if self.error_draws else 0
        return max(self.method.reach(sightlines), smoothing)

    @serial_blas()
    def run(self, sightlines: Sightlines, box: Box, own: Mask | None = None) -> Grid:
        """The map in a box, from the pixels in it.

        Its `chi_squared` and `degrees_of_freedom` count the pixels marked `own`, by default all.
        """
        gain, ceiling = evolution(sightlines, box)
        stationary = _with_floor(without_evolution(sightlines), self.sigma_floor)
        estimate = self._estimator(self.method, stationary, box)
        delta, iterations, weights = estimate(stationary.delta)
        del estimate
        maps = {"delta_flux": self.method.bounded(gain * delta, ceiling)}
        settings = {**self.attributes["settings"], "iterations": iterations}
        attributes = {**self.attributes, "settings": settings}
        if weights is not None:
            attributes |= _misfit(stationary, weights, own)
        if self.error_draws or self.realisations:
            simulated, attributes["error_falloff"] = self._simulated(stationary, box, delta)
            maps |= {name: gain * values for name, values in simulated.items()}
        if self.error_draws:
            smooth = gaussian_smoothing(box, self.error_smoothing_sigma)
            maps["delta_flux_smoothed"] = smooth(maps["delta_flux"])
            del smooth
            maps["sightline_distance"] = sightline_distance(sightlines.position, box)
        if self.marks_holes:
            maps["constrained"] = constrained(sightlines, box)
        maps["sightline_weight"] = sightline_weight(stationary, box)
        if self.error_draws:
            attributes["shuffled_peaks"] = self._shuffled_peaks(stationary, box, maps)
        kinds = dict.fromkeys(self.realisation_names, "flux_contrast")
        return Grid.made_from(sightlines, box, maps, attributes, "The map", kinds)

    def _shuffled_peaks(
        self, sightlines: Sightlines, box: Box, maps: Mapping[str, FloatArray]
    ) -> FloatArray:
        def mapper(mesh: Box) -> Callable[[FloatArray], FloatArray]:
            gain, ceiling = evolution(sightlines, mesh)
            # A rough solve would lower the peaks, and make false alarms seem rarer than they are.
            estimate = self._estimator(self.method, sightlines, mesh)
            return lambda delta: self.method.bounded(gain * estimate(delta).map, ceiling)

        rng = np.random.default_rng(stream_key(self.seed, f"2 {box.origin}"))
        sigma, shuffles = self.error_smoothing_sigma, self.attributes["shuffles"]
        return shuffled_peaks(sightlines, box, mapper, maps, sigma, shuffles, rng)

    def _estimator(self, method: Method, sightlines: Sightlines, box: Box) -> Estimator:
        estimate = method.estimator(sightlines, box, array_library(self.device))

        def on_host(delta: FloatArray) -> Estimate:
            found, iterations, weights = estimate(delta)
            if weights is not None:
                weights = to_host(weights)
            return Estimate(to_host(found), iterations, weights)

        return on_host

    def _simulated(
        self, sightlines: Sightlines, box: Box, delta: FloatArray
    ) -> tuple[dict[str, FloatArray], FloatArray | None]:
        """The realisations and the error maps, and how the errors fall with smoothing."""
        model = ForestModel(sightlines, box, self.method.spectrum(sightlines))
        estimate = self._estimator(self.method.rough(), sightlines, box)
        realisation_rng = np.random.default_rng(stream_key(self.seed, f"0 {box.origin}"))
        error_rng = np.random.default_rng(stream_key(self.seed, f"1 {box.origin}"))
        draws = simulated_errors(model, estimate, self.realisations, realisation_rng, "Drawing")
        maps: dict[str, FloatArray] = {
            name: delta + error for error, name in zip(draws, self.realisation_names, strict=True)
        }
        if not self.error_draws:
            return maps, None
        cells, smooth, falloff = error_maps(
            sightlines, model, estimate, self.error_smoothing_sigma, self.error_draws, error_rng
        )
        uncertainty = sightlines.attributes.get("mean_flux_sigma")
        if uncertainty and not sightlines.continuum_modes:  # a continuum fit takes out any constant
            # The mean flux was learned from the data, and its error moves every pixel alike.
            moved = estimate(np.full_like(sightlines.delta, uncertainty)).map
            cells = np.hypot(cells, moved)
            smooth = np.hypot(smooth, gaussian_smoothing(box, self.error_smoothing_sigma)(moved))
        maps |= {"delta_flux_sigma": cells, "delta_flux_smoothed_sigma": smooth}
        return maps, falloff


def _sigma_floor(method: Method, sightlines: Sightlines) -> float:
    """The least noise that a pixel is given.

    What a sightline has of its own, such as metal lines, is far from Gaussian, and its spectrum is
    known only roughly. Pixels that are better than that would be fitted too closely.
    """
    k = np.linspace(0, np.pi / sightlines.pixel_length, 65)[1:]
    power = method.spectrum(sightlines).unshared_power(mesh_step(sightlines), k)
    seen = power * np.exp(-((k * sightlines.resolution_sigma) ** 2))
    return math.sqrt(FLOOR_SHARE * seen.mean() / sightlines.pixel_length)


def _with_floor(sightlines: Sightlines, floor: float) -> Sightlines:
    if sightlines.sigma.min() >= floor:
        return sightlines
    return replace(sightlines, sigma=sightlines.sigma.clip(floor))


def _misfit(sightlines: Sightlines, weights: FloatArray, own: Mask | None) -> dict[str, float]:
    """The chi-squared of some pixels under the method's model, and their degrees of freedom."""
    own = np.ones(len(weights), bool) if own is None else own
    freedom = 1 - sightlines.continuum_modes * sightlines.count / len(own)
    return {
        "chi_squared": float(np.sum(sightlines.delta * weights, dtype=float, where=own)),
        "degrees_of_freedom": max(freedom, 0) * int(own.sum()),
    }


def closing_attributes(parts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The attributes that add up over a map's tiles or patches, from those of each."""
    closing: dict[str, Any] = {}
    if "chi_squared" in parts[0]:
        for name in ("chi_squared", "degrees_of_freedom"):
            closing[name] = sum(part[name] for part in parts)
    if "shuffled_peaks" in parts[0]:
        closing["shuffled_peaks"] = np.concatenate([part["shuffled_peaks"] for part in parts])
    return closing


def _require_draws(name: str, count: int, fewest: int) -> None:
    if not fewest <= count <= MOST_DRAWS:
        raise InputError(f"{name} is {count}. Give a number from {fewest} to {MOST_DRAWS}.")


def _configured(name: str, settings: dict[str, Any]) -> Method:
    known = [setting.name for setting in fields(METHODS[name])]
    if unknown := [setting for setting in settings if setting not in known]:
        raise InputError(
            f"The {name} method has no setting {', '.join(unknown)}; it has {', '.join(known)}.\n"
            "Leave that out, or choose another `method`."
        )
    return METHODS[name](**settings)
