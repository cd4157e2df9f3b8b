"""Many independent mock surveys from seeds: make a light cone, observe it and measure it."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

from lyamap.cone.skewer_model import SkewerModel
from lyamap.cone.sweep import Cone
from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.errors import InputError, choose
from lyamap.core.sightlines import Sightlines
from lyamap.forest.description import Forest
from lyamap.forest.fits import PIVOT
from lyamap.io.ensemble import ensemble_folder
from lyamap.io.pixel_store import PixelStore
from lyamap.io.tracers import Tracers
from lyamap.numerics.threads import serial_blas
from lyamap.stats.cone_ensemble import ConeEnsemble, entries
from lyamap.stats.forest_pixels import TRACER_EVOLUTION
from lyamap.stats.pairs import Bins
from lyamap.survey.cuts import Cuts
from lyamap.survey.design import SURVEYS, Survey, design_of
from lyamap.survey.observer import Observer
from lyamap.survey.targets import CopiedTargets, DesignedTargets, Targets
from lyamap.survey.transmissions import Quasars, Skewers
from lyamap.workflows import cone_plan
from lyamap.workflows.correlate import STORED_SHARE, tracer_points
from lyamap.workflows.ensemble import made_members, require_count
from lyamap.workflows.forest_parts import TILE_NSIDE, Part, Preparation
from lyamap.workflows.forest_sources import Source, skewers_part
from lyamap.workflows.pair_tiles import Gathered
from lyamap.workflows.resources import Resources

NOISELESS = "none"


def cone_ensemble(
    folder: str | Path,
    *,
    count: int,
    centre: tuple[float, float] | None = None,
    radius: float | None = None,
    footprint: str | Path | None = None,
    survey: str | Survey | Sightlines = "desi",
    absorbers: str = "none",
    metals: bool = True,
    density: float | None = None,
    redshift_error: float = 0.0,
    forest: Forest | None = None,
    model: SkewerModel | str | Path = cone_plan.READY_MODEL,
    bin_size: float = 4.0,
    r_max: float = 200.0,
    rebin: float | None = None,
    seed: int | None = None,
    memory: float | str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> ConeEnsemble:
    """Make many mock surveys, and write the covariance of their correlations and 1D power.

    Each is a light cone in the Planck 2018 cosmology, which is observed and measured without its
    skewers being kept. A rerun carries on where the last one stopped, and may raise `count`.

    Parameters
    ----------
    folder
        Where to write the results, and to keep each mock's statistics.
    count
        The number of mocks, from 2 to 99,999.
    centre
        The right ascension and declination of a round patch, in degrees.
    radius
        Its radius in degrees.
    footprint
        In place of those, a file with a list of nested HEALPix pixels or with a HEALPix map.
    survey
        How the skewers are observed: a preset such as "desi" (the default), a `Survey`, or real
        `Sightlines` whose spacing, gaps and noise to copy. "none" measures them without noise.
    absorbers
        "none" (the default), "kept" or "masked", as for `observe_cone`.
    metals
        Whether the survey sees silicon too, as it does by default.
    density
        The quasars in each square degree from z = 1.8 to 4, by default DESI's 90.
    redshift_error
        The rms Gaussian error of the quasars' redshifts in km/s, by default 0.
    forest
        The forest to match, by default the measured one.
    model
        A `SkewerModel`, its file or a ready one's name.
    bin_size
        The width of the bins of r_par, r_perp and r in Mpc/h, by default 4.
    r_max
        The largest separation in Mpc/h, by default 200.
    rebin
        Average pixels in bins of this many Angstrom before pairing them. By default a survey keeps
        its pixels, and noiseless skewers have 2.4.
    seed
        The seed from which each mock's own is derived. By default a rerun keeps the last run's,
        and a new run draws one.
    memory
        Each process's budget, in bytes or as text such as "8GB". By default it is half of the
        machine's memory, or of a worker's.
    workers
        Make the mocks on this many local Dask processes. By default they are made in this one.
    scheduler
        The address of a Dask scheduler, whose workers make the mocks instead.
    overwrite
        Whether to start again. By default a run carries on from what is in the folder.

    Returns
    -------
    ConeEnsemble
        Every mock's multipoles, 1D power and correlation functions, with their mean and covariance.

    Examples
    --------
    >>> import lyamap
    >>> mocks = lyamap.cone_ensemble("mocks", count=50, centre=(0, 0), radius=2)  # doctest: +SKIP
    """
    resources, bins = Resources(memory, workers, scheduler), Bins(bin_size, r_max)
    require_count(count)
    Cuts(rebin=rebin)
    sky = cone_plan.footprint_of(centre, radius, footprint, TILE_NSIDE)
    universe = cone_plan.universe_of(None, None, None, None, seed=0)
    cone = cone_plan.planned_cone(universe, model, forest, sky, density, redshift_error, TILE_NSIDE)
    size = _regions(cone, resources.budget)[1] / (1 - STORED_SHARE)
    preparation = Preparation(universe.cosmology, Cuts(), rebin)
    observer = _observer(cone, survey, absorbers, metals)
    settings = cone_plan.settings_of(cone) | {"footprint": sky.name, "survey": NOISELESS}
    if observer:
        settings |= {"survey": observer.targets.settings}
        settings |= {"absorbers": observer.absorbers, "metals": metals}
    settings |= {"bin_size": bins.width, "r_max": bins.reach, "rebin": rebin, "keep_boxes": False}

    with ensemble_folder(Path(folder), PIVOT, universe.cosmology) as store:
        store.plan(settings, seed, count, overwrite)
        ready = functools.cache(lambda: cone_plan.calibrated(cone))

        def job(number: int, seed: int) -> tuple[Any, ...]:
            own = replace(ready(), universe=replace(universe, seed=seed))
            seen = replace(observer, seed=seed) if observer else None
            return own, seen, preparation, bins, resources.budget

        member_bytes = 50e3 + 50.0 * bins.count**2
        found = ConeEnsemble.of(made_members(store, _member, job, resources, size, member_bytes))
        store.write_results(found)
    return found


def _observer(
    cone: Cone, survey: str | Survey | Sightlines, absorbers: str, metals: bool
) -> Observer | None:
    cosmology = cone.universe.cosmology
    targets: Targets
    if isinstance(survey, Sightlines):
        targets = CopiedTargets(survey, Quasars.joined([]), cone.density, cosmology)
    elif isinstance(survey, str) and choose("survey", survey, [*SURVEYS, NOISELESS]) == NOISELESS:
        if absorbers != "none" or not metals:
            raise InputError("`absorbers` and `metals` are a survey's settings. Give a `survey`.")
        return None
    else:
        targets = DesignedTargets(design_of(survey, {}), cone.density, cosmology)
    return Observer(targets, cosmology, cone.forest, 0, absorbers, metals)


def _regions(cone: Cone, budget: float) -> tuple[list[IntArray], float]:
    pixels, counts = cone_plan.expected_counts(cone, None)
    return cone_plan.regions_of(pixels, counts, cone.nside, Resources(budget * (1 - STORED_SHARE)))


@serial_blas()
def _member(
    cone: Cone, observer: Observer | None, preparation: Preparation, bins: Bins, budget: float
) -> dict[str, FloatArray]:
    source = Source("A mock", cone.universe.cosmology, needs_mean=observer is None)
    catalogues = []
    with PixelStore(STORED_SHARE * budget) as store:
        gathered = Gathered(source, store)
        for region in _regions(cone, budget)[0]:
            for _, skewers in cone.skewers(region):
                for part in _parts(skewers, observer, preparation):
                    gathered.add(part)
                catalogues.append(skewers.quasars)
                del skewers
        if not store.pixels:
            raise InputError("A mock has no forests. Raise `radius` or `density`.")
        quasars = Quasars.joined(catalogues)
        tracers = Tracers((quasars.ra, quasars.dec, quasars.redshift), quasars.id)
        points = tracer_points(tracers, source, TRACER_EVOLUTION)
        found = gathered.measure(points, bins, None, Resources(budget))
    return entries(found)


def _parts(skewers: Skewers, observer: Observer | None, preparation: Preparation) -> list[Part]:
    if observer is None:
        return [skewers_part(skewers, preparation)]
    resolution = observer.targets.resolution_sigma
    return [preparation.on_sky(forests, 0, resolution) for forests in observer.forests(skewers)]
