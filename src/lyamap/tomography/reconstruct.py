"""From sightlines to a map, by any of the methods."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from lyamap.core.box import Box, by
from lyamap.core.errors import InputError, choose, require_memory, require_positive
from lyamap.core.grid import Grid
from lyamap.core.sightlines import Sightlines
from lyamap.numerics.random import settle_seed, stream_key
from lyamap.numerics.separable import gaussian_smoothing
from lyamap.numerics.threads import serial_blas
from lyamap.tomography.forest import ForestModel
from lyamap.tomography.matched import Matched
from lyamap.tomography.method import Method
from lyamap.tomography.orca import Orca
from lyamap.tomography.tuning import tuned
from lyamap.tomography.uncertainty import error_maps, sightline_distance, simulated_errors
from lyamap.tomography.wiener import Wiener

METHODS: dict[str, type[Method]] = {"matched": Matched, "wiener": Wiener, "orca": Orca}
ERROR_DRAWS = 32


@serial_blas()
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
    **settings: Any,
) -> Grid:
    """Map the flux contrast over the sightlines' box, as the field `delta_flux`.

    `method` is "matched" (the default and most accurate), "wiener" or "orca". `cell` is in Mpc/h, by default a fifth
    of the sightlines' spacing. `settings` are the fields of `Matched`, `Wiener` or `Orca`. Those not given come from
    the survey, or with `tune` are chosen by leaving out sightlines.

    `errors` adds `delta_flux_sigma`, `sightline_distance` (Mpc/h), and `delta_flux_smoothed` with its
    `delta_flux_smoothed_sigma`, from `error_draws` simulated surveys. The smoothing is `error_smoothing_sigma` Mpc/h,
    by default 2 or 0.8 of the spacing, whichever is larger. `realisations` adds that many constrained realisations,
    as `delta_flux_realisation_1` and so on.
    """
    name = choose("reconstruction method", "matched" if method is None else method, METHODS)
    chosen, seed = _configured(name, settings), settle_seed(seed)
    sigma = max(2.0, 0.8 * sightlines.spacing) if error_smoothing_sigma is None else error_smoothing_sigma
    require_positive("error_smoothing_sigma", sigma)
    require_positive("error_draws", error_draws)
    require_positive("realisations", realisations, or_zero=True)
    box = Box.covering(sightlines.box_size, sightlines.spacing / 5 if cell is None else cell)
    size = (16.0 + 60 * errors + 4 * realisations) * box.cells
    require_memory(f"A map of {sightlines.source} with {by(box.shape)} cells", size, "Raise --cell.")

    def rng(purpose: str) -> np.random.Generator:
        return np.random.default_rng(stream_key(seed, purpose))

    chosen = chosen.settled(sightlines)
    chosen = tuned(chosen, sightlines, settings, rng("tuning")) if tune else chosen
    estimate, matched = chosen.estimator(sightlines, box, np), chosen if isinstance(chosen, Matched) else Matched()
    delta, iterations = estimate(sightlines.delta)
    used = {"method": name, **chosen.numbers(), "iterations": iterations, "tuned": tune}
    used |= {"prior": matched.prior.source} if matched.prior else {}
    maps, attributes = {"delta_flux": delta}, dict[str, Any](mean_flux=sightlines.mean_flux, settings=used)
    if errors or realisations:
        model = ForestModel(sightlines, box, matched.spectrum(sightlines))
        # Random draws are noisy anyway, so their solves can stop sooner.
        estimate = replace(chosen, tolerance=min(10 * chosen.tolerance, max(chosen.tolerance, 0.01))).estimator(
            sightlines, box, np
        )
        for number, (error, _) in enumerate(
            simulated_errors(model, estimate, realisations, rng("realisations"), "Drawing")
        ):
            maps[f"delta_flux_realisation_{number + 1}"] = delta + error
    if chosen is matched:
        maps["delta_flux"] = delta.clip(-1, np.float32(1 / sightlines.mean_flux - 1) - np.float32(2e-7))
    if errors:
        cells, smooth, falloff = error_maps(model, estimate, sigma, error_draws, chosen is matched, rng("errors"))
        maps |= {"delta_flux_sigma": cells, "delta_flux_smoothed_sigma": smooth}
        maps["delta_flux_smoothed"] = gaussian_smoothing(box, sigma)(maps["delta_flux"])
        maps["sightline_distance"] = sightline_distance(sightlines, box)
        attributes |= {"error_smoothing_sigma": sigma, "error_falloff": falloff}
        used["error_draws"] = error_draws
    attributes |= {"seed": seed} if tune or errors or realisations else {}
    return Grid(box, maps, sightlines.redshift, sightlines.cosmology, attributes, "The map")


def _configured(name: str, settings: dict[str, Any]) -> Method:
    known = [setting.name for setting in fields(METHODS[name])]
    if unknown := [setting for setting in settings if setting not in known]:
        raise InputError(
            f"The {name} method has no setting {', '.join(unknown)}; it has {', '.join(known)}.\n"
            "Leave that out, or choose another --method."
        )
    return METHODS[name](**settings)
