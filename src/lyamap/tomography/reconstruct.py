"""From sightlines to a map, in memory."""

from dataclasses import replace
from typing import Any

from lyamap.core.box import dimensions
from lyamap.core.grid import Grid
from lyamap.core.machine import require_memory
from lyamap.core.sightlines import Sightlines
from lyamap.core.sky import is_wide
from lyamap.core.survey_index import SurveyIndex
from lyamap.tomography.cleaning import Cleaning
from lyamap.tomography.masks import Columns
from lyamap.tomography.plan import MapPlan
from lyamap.tomography.wide import WidePlan


def reconstruct(
    sightlines: Sightlines,
    method: str | None = None,
    *,
    cell: float | None = None,
    clean: bool | None = None,
    masks: Columns | None = None,
    absorbers: Columns | None = None,
    tune: bool = False,
    errors: bool = False,
    error_smoothing_sigma: float | None = None,
    error_draws: int | None = None,
    realisations: int = 0,
    seed: int | None = None,
    device: str = "cpu",
    **settings: Any,
) -> Grid:
    """Map the flux contrast over the sightlines' box.

    A wide field is solved in patches, each along its own line of sight, which are then blended.

    Parameters
    ----------
    sightlines
        The survey's pixels.
    method
        "matched" (the default and most accurate), "wiener" or "orca".
    cell
        The side of the map's cells in Mpc/h. By default it is a fifth of the sightlines' spacing.
    clean
        Whether to learn what is wrong with the data, and mend it or leave it out: outliers, sky
        lines, damped absorbers, bad sightlines and stretches, the noise's scale, the mean flux and
        the continuum. By default "matched" does, and the published methods do not.
    masks
        A table of pixels to leave out. Each row has an `id` or a `sightline`, a range such as
        `wavelength_min` and `wavelength_max`, or both. Ranges may also be of `rest_wavelength` or
        `redshift` or, in a box with no sky frame, of `depth` in Mpc/h.
    absorbers
        A table of known absorbers, with `id` or `sightline`, `redshift` or `depth`, and
        `log_column`. Their cores are left out, and their wings are corrected.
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
        The number of simulated surveys that calibrate the errors; half as many shuffled ones are
        mapped too. By default there are 6 to 48, the more the smaller the volume, and 16 shuffles.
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
        `constrained`, which is 0 far from every sightline. The attribute `data_report` says what
        was found in the data.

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
    cleaning = Cleaning.of(method, clean, masks, absorbers)
    settings |= {"cell": cell, "tune": tune, "seed": seed, "device": device}
    settings |= {"errors": errors, "error_smoothing_sigma": error_smoothing_sigma}
    settings |= {"error_draws": error_draws, "realisations": realisations}
    if is_wide(sightlines.frame, sightlines.box_size):
        return WidePlan.of(SurveyIndex.of(sightlines), method, cleaning, **settings).run()
    sightlines, findings = cleaning(sightlines.distinct())
    plan = MapPlan.of(sightlines, method, cleaning, **settings)
    require_memory(
        f"A map of {sightlines.source} with {dimensions(plan.box.shape)} cells",
        plan.bytes_for(sightlines, plan.box.size, len(sightlines.delta)),
        "Use larger cells and smoothing lengths, or reconstruct_file, which works in tiles.",
    )
    plan = replace(plan, attributes={**plan.attributes, **findings.attributes(sightlines)})
    return plan.run(sightlines, plan.box)
