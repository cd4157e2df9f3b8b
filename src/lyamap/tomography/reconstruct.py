"""From sightlines to a map. A plan decides everything once, so that any tile can then be made."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box, dimensions
from lyamap.core.errors import InputError, choose, require_positive
from lyamap.core.grid import Grid
from lyamap.core.machine import require_memory
from lyamap.core.sightlines import Sightlines
from lyamap.forest.fits import observed_mean_flux, power_growth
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
        chosen = _configured(name, settings)
        seed = settle_seed(seed)
        sigma = error_smoothing_sigma
        if sigma is None:
            sigma = max(2.0, 0.8 * sightlines.spacing)
        require_positive("error_smoothing_sigma", sigma)
        _require_draws("error_draws", error_draws, 1)
        _require_draws("realisations", realisations, 0)
        device = choose("device", device, DEVICES)
        box = Box.covering(sightlines.box_size, sightlines.spacing / 5 if cell is None else cell)
        cubes = box.volume / sightlines.spacing**3
        require_memory(
            f"The box of {sightlines.source}", 40 * cubes, "Make box_size fit the sightlines."
        )
        stationary = without_evolution(sightlines)
        chosen = chosen.settled(stationary)
        if tune:
            rng = np.random.default_rng(stream_key(seed, "tuning"))
            chosen = tuned(chosen, stationary, settings, rng)

        used = {"method": name, **chosen.recorded(), "tuned": tune}
        attributes: dict[str, Any] = {"mean_flux": sightlines.mean_flux, "settings": used}
        if sightlines.frame:
            attributes["sightline_ends"] = sightlines.ends.astype(np.float32)
        if errors:
            used["error_draws"] = error_draws
            attributes["error_smoothing_sigma"] = sigma
        if tune or errors or realisations:
            attributes["seed"] = seed
        draws = error_draws if errors else 0
        holes = has_holes(sightlines)
        return cls(chosen, box, draws, sigma, realisations, holes, seed, device, attributes)

    @property
    def field_count(self) -> int:
        """The number of fields in the map."""
        error_fields = 4 if self.error_draws else 0
        return 1 + error_fields + self.realisations + int(self.marks_holes)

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
    def run(self, sightlines: Sightlines, box: Box) -> Grid:
        """The map in a box, from the pixels in it."""
        gain, ceiling = _evolution(sightlines, box)
        stationary = without_evolution(sightlines)
        delta, iterations = self._estimator(self.method, stationary, box)(stationary.delta)
        maps = {"delta_flux": self.method.bounded(gain * delta, ceiling)}
        settings = {**self.attributes["settings"], "iterations": iterations}
        attributes = {**self.attributes, "settings": settings}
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
        model = ForestModel(sightlines, box, self.method.spectrum(sightlines))
        tolerance = self.method.tolerance
        # Random draws are noisy anyway, so their solves can stop sooner.
        rough = replace(self.method, tolerance=min(10 * tolerance, max(tolerance, 0.01)))
        estimate = self._estimator(rough, sightlines, box)
        realisation_rng = np.random.default_rng(stream_key(self.seed, f"0 {box.origin}"))
        error_rng = np.random.default_rng(stream_key(self.seed, f"1 {box.origin}"))
        draws = simulated_errors(model, estimate, self.realisations, realisation_rng, "Drawing")
        maps: dict[str, FloatArray] = {
            name: delta + error
            for (error, _), name in zip(draws, self.realisation_names, strict=True)
        }
        if not self.error_draws:
            return maps, None
        optimal = self.method.IS_POSTERIOR_MEAN
        cells, smooth, falloff = error_maps(
            model, estimate, self.error_smoothing_sigma, self.error_draws, optimal, error_rng
        )
        return maps | {"delta_flux_sigma": cells, "delta_flux_smoothed_sigma": smooth}, falloff


def without_evolution(sightlines: Sightlines) -> Sightlines:
    """The survey with the signal's growth divided out, so that one prior serves every redshift."""
    frame = sightlines.frame
    if not frame:
        return sightlines
    gain = np.sqrt(power_growth(frame.redshift(*sightlines.position.T), sightlines.redshift))
    scales = (sightlines.spacing, sightlines.pixel_length)
    return replace(
        sightlines, delta=sightlines.delta / gain, sigma=sightlines.sigma / gain, scales=scales
    )


def _evolution(sightlines: Sightlines, box: Box) -> tuple[FloatArray, FloatArray]:
    """In each cell, the signal's relative amplitude, and the delta at which the flux is 1.

    The amplitude is over that at the survey's mean redshift. Both vary only on the sky.
    """
    gain = np.ones(1, np.float32)
    mean_flux = np.full(1, sightlines.mean_flux, np.float32)
    if sightlines.frame:
        redshift = sightlines.frame.cell_redshifts(box)
        gain = np.sqrt(power_growth(redshift, sightlines.redshift))
        usual = observed_mean_flux(sightlines.redshift)
        depth_ratio = float(np.log(sightlines.mean_flux) / np.log(usual))
        mean_flux = np.maximum(observed_mean_flux(redshift) ** depth_ratio, 1e-6)
    return gain, 1 / mean_flux - np.float32(1 + 3e-7)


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
    """Map the flux contrast over the sightlines' box.

    Parameters
    ----------
    sightlines
        The survey's pixels.
    method
        "matched" (the default and most accurate), "wiener" or "orca".
    cell
        The side of the map's cells in Mpc/h. By default it is a fifth of the sightlines' spacing.
    tune
        Whether to choose the `settings` that are not given by leaving out sightlines, and seeing
        how well they are predicted. By default they come from the survey.
    errors
        Whether to add the fields `delta_flux_sigma`, `sightline_distance` (Mpc/h), and
        `delta_flux_smoothed` with its `delta_flux_smoothed_sigma`. False by default.
    error_smoothing_sigma
        The Gaussian smoothing of those last two, in Mpc/h. By default it is 2 Mpc/h or 0.8 of the
        spacing, whichever is larger.
    error_draws
        The number of simulated surveys from which the errors are found, by default 32.
    realisations
        The number of constrained realisations to add, by default 0. They are named
        `delta_flux_realisation_1` and so on.
    seed
        The seed for tuning, errors and realisations. By default a fresh one, which the map records
        if it was used.
    device
        "cpu" (the default) or "cuda".
    **settings
        The fields of the method's class. `Matched` has `forest`, `prior`, `amplitude` and
        `sightline_power`. `Wiener` has `variance`, `sigma_perp` and `sigma_par` (Mpc/h).
        `Orca` has `k0` to `k3`, `alpha` and `smoothing_sigma` (Mpc/h). All have
        `tolerance` and `max_iterations`.

    Returns
    -------
    Grid
        The map, as the field `delta_flux`. A survey on the sky, or with holes, also gets the field
        `constrained`, which is 0 far from every sightline.

    Examples
    --------
    >>> import lyamap
    >>> dark = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> fields = {"flux_real": 0.8 ** dark["dm_density"]}
    >>> flux = lyamap.Grid(dark.box, fields, dark.redshift, dark.cosmology)
    >>> sightlines = lyamap.observe(flux, "pfs", seed=2)
    >>> flux_map = lyamap.reconstruct(sightlines, cell=1.0)
    >>> flux_map["delta_flux"].shape
    (25, 25, 25)
    """
    sightlines = sightlines.distinct()
    plan = MapPlan.of(
        sightlines,
        method,
        cell=cell,
        tune=tune,
        errors=errors,
        error_smoothing_sigma=error_smoothing_sigma,
        error_draws=error_draws,
        realisations=realisations,
        seed=seed,
        device=device,
        **settings,
    )
    require_memory(
        f"A map of {sightlines.source} with {dimensions(plan.box.shape)} cells",
        plan.bytes_for(sightlines, plan.box.size, len(sightlines.delta)),
        "Use larger cells and smoothing lengths, or reconstruct_file, which works in tiles.",
    )
    return plan.run(sightlines, plan.box)
