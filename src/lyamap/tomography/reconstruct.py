"""From sightlines to a map, by any of the methods."""

from typing import Any

from lyamap.core.box import by
from lyamap.core.grid import Grid
from lyamap.core.machine import require_memory
from lyamap.core.sightlines import Sightlines
from lyamap.tomography.plan import ERROR_DRAWS, MapPlan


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
    settings |= {"errors": errors, "error_smoothing_sigma": error_smoothing_sigma, "error_draws": error_draws}
    settings |= {"cell": cell, "tune": tune, "realisations": realisations, "seed": seed, "device": device}
    sightlines = sightlines.distinct()
    plan = MapPlan.of(sightlines, method, **settings)
    require_memory(
        f"A map of {sightlines.source} with {by(plan.box.shape)} cells",
        plan.bytes_for(sightlines, plan.box.size, len(sightlines.delta)),
        "Use larger cells and smoothing lengths, or reconstruct_file, which works in tiles.",
    )
    return plan.run(sightlines, plan.box)
