"""A survey's correlation functions and 1D power, from its files."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lyamap.cone.footprint import require_nside
from lyamap.core.errors import InputError, require_within
from lyamap.io.pixel_store import PixelStore
from lyamap.stats.forest_pixels import TRACER_EVOLUTION, ForestPixels, evolution_weight
from lyamap.stats.pairs import Bins
from lyamap.stats.survey import Correlations
from lyamap.survey.cuts import Cuts
from lyamap.survey.design import COARSEST_RESOLUTION
from lyamap.workflows.forest_parts import FAR_AWAY, Preparation, box_places, sky_places
from lyamap.workflows.forest_sources import Source, Survey, source_of
from lyamap.workflows.pair_tiles import Gathered
from lyamap.workflows.reading_jobs import results_of
from lyamap.workflows.resources import Resources

if TYPE_CHECKING:
    from astropy.table import Table

    from lyamap.io.tracers import Tracers

PART_BYTES = 0.5e9  # to read one part: a transmission file of DESI's
STORED_SHARE = 0.2  # of the memory, for the pixels between their reading and their pairing
OWN_TRACERS = ("none", "quasars", "absorbers")
NO_ID = np.iinfo(np.int64).min


def correlate(
    survey: Survey,
    *,
    tracers: "str | Path | Table | None" = None,
    bin_size: float = 4.0,
    r_max: float = 200.0,
    redshift: tuple[float, float] | None = None,
    rest_wavelength: tuple[float, float] | None = None,
    rebin: float | None = None,
    continuum_modes: int | None = None,
    resolution_sigma: float | None = None,
    tracer_evolution: float = TRACER_EVOLUTION,
    omega_m: float | None = None,
    nside: int | None = None,
    memory: float | str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Correlations:
    """Measure a survey's correlation functions and 1D power, with picca's conventions.

    Parameters
    ----------
    survey
        `Sightlines` or their file, a light cone's folder, or picca's or QSOnic's delta files or
        their folder.
    tracers
        A table or its file, with ra, dec and redshift, or x, y and z for a survey in a box. The
        word "quasars" stands for the survey's own, "absorbers" for a light cone's, and "none" for
        none. By default a light cone is crossed with its quasars, and anything else with nothing.
    bin_size
        The width of the bins of r_par and r_perp in Mpc/h, by default 4.
    r_max
        The largest r_par and r_perp in Mpc/h, by default 200.
    redshift
        The range of the pixels to keep. By default all are kept, or a light cone's above 1.96.
    rest_wavelength
        The range to keep in each quasar's frame, in Angstrom. By default it is 1040 to 1200 for a
        light cone, and otherwise everything.
    rebin
        Average pixels in bins of this many Angstrom before pairing them. By default it is 2.4 for
        a light cone, and other surveys keep their pixels.
    continuum_modes
        The terms, mean and then slope, to project out of each forest: 0, 1 or 2. By default they
        are those that the survey's continuum fit removed.
    resolution_sigma
        The Gaussian sigma in Mpc/h to remove from the 1D power. By default it is that of the
        sightlines, or 0.7 for delta files.
    tracer_evolution
        The exponent of 1 + z in the tracers' bias, for their weights. By default it is 1.44.
    omega_m
        The matter density, for distances. By default it is the survey's, or 0.315 for delta files.
    nside
        The HEALPix resolution of the sub-samples. By default it is 16, or as much finer as gives
        50 of them.
    memory
        Each process's budget, in bytes or as text such as "8GB". By default it is half of the
        machine's memory, or of a worker's. The result does not depend on it.
    workers
        Read the files and count the pairs on this many local Dask processes. By default threads
        are used.
    scheduler
        The address of a Dask scheduler, whose workers do so instead. They must be able to read
        the survey's files.

    Returns
    -------
    Correlations
        The `auto` and `cross` correlations, the `power_1d`, and a `fit` of the biases.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> box = lyamap.Box(32, (16, 16, 16))
    >>> fields = {"flux_redshift": np.full(box.shape, 0.8)}
    >>> grid = lyamap.Grid(box, fields, 2.3, lyamap.Cosmology(0.3, 0.685))
    >>> lyamap.correlate(lyamap.observe(grid, seed=1), r_max=20).auto.xi.shape
    (5, 5)
    """
    resources, bins = Resources(memory, workers, scheduler), Bins(bin_size, r_max)
    cuts = Cuts(redshift=redshift, rest_wavelength=rest_wavelength, rebin=rebin)
    source = source_of(survey)
    _require_settings(source, continuum_modes, resolution_sigma, tracer_evolution, nside)
    if omega_m is not None:
        source = replace(source, cosmology=replace(source.cosmology, omega_m=omega_m))
    cuts = replace(cuts, rebin=None)
    preparation = Preparation(source.cosmology, cuts, rebin, continuum_modes, resolution_sigma)
    if tracers is None:
        tracers = "quasars" if source.needs_mean else "none"
    if isinstance(tracers, str) and tracers.lower() in OWN_TRACERS:
        tracers = tracers.lower()
    catalogue = _catalogue(source, tracers)

    with PixelStore(STORED_SHARE * resources.budget) as store:
        gathered = Gathered(source, store)
        jobs = [partial(make, preparation) for make in source.parts]
        budget = (1 - STORED_SHARE) * resources.budget
        for part in results_of(jobs, PART_BYTES, budget, resources, "Reading"):
            gathered.add(part)
        if not store.pixels:
            raise InputError(
                f"{source.name} has no pixels to use.\n"
                "Give Lyman-alpha forests, and check `redshift` and `rest_wavelength`."
            )
        if catalogue is None and str(tracers) == "quasars":
            catalogue = _own_quasars(gathered)
        points = None
        if catalogue:
            points = tracer_points(catalogue, source, tracer_evolution)
            gathered.schemes |= {catalogue.blinding} if catalogue.blinding else set()
        found = gathered.measure(points, bins, nside, resources)
    _require_pairs(found, source)
    chosen = {"redshift_range": redshift, "rest_wavelength": rest_wavelength, "rebin": rebin}
    return replace(found, settings={"survey": source.name, **found.settings, **chosen})


def tracer_points(tracers: "Tracers", source: Source, evolution: float) -> ForestPixels:
    """Tracers as weighted points whose deltas are 1."""
    first, second, third = tracers.coordinates
    ids = NO_ID if tracers.id is None else tracers.id
    if source.box:
        places = box_places(first, second, ids, source.box)
        redshift, distance = np.full(len(third), source.redshift), FAR_AWAY + third
    else:
        places = sky_places(first, second, ids)
        redshift, distance = third, source.cosmology.distance(third)
    values = {"redshift": redshift, "distance": distance, "delta": 1}
    weight = evolution_weight(redshift, evolution)
    return ForestPixels.of(places, np.arange(len(places)), weight=weight, **values)


def _catalogue(source: Source, tracers: Any) -> "Tracers | None":
    """The tracers that can be read before the survey is."""
    if isinstance(tracers, str) and tracers in OWN_TRACERS:
        if tracers == "absorbers" and tracers not in source.catalogues:
            raise InputError(f"{source.name} lists no absorbers. Give `tracers` their catalogue.")
        if tracers not in source.catalogues:
            return None
        tracers = source.catalogues[tracers]
    from lyamap.io.tracers import read_tracers

    return read_tracers(Path(tracers) if isinstance(tracers, str) else tracers, not source.box)


def _own_quasars(gathered: Gathered) -> "Tracers":
    from lyamap.io.tracers import Tracers

    columns = [np.concatenate(one) for one in zip(*gathered.sources, strict=True)]
    if not columns or not np.any(columns[2] > 0):
        raise InputError(
            f"{gathered.source.name} has no redshifts for its sources. Give `tracers` a catalogue."
        )
    ra, dec, redshift, ids = (column[columns[2] > 0] for column in columns)
    once = np.unique(ids, return_index=True)[1]
    return Tracers((ra[once], dec[once], redshift[once]), ids[once])


def _require_settings(
    source: Source, modes: int | None, resolution: float | None, evolution: float, nside: int | None
) -> None:
    if modes not in (None, 0, 1, 2):
        raise InputError(f"continuum_modes is {modes}. Give 0, 1 for the mean, or 2 for the slope.")
    if resolution is not None:
        require_within("resolution_sigma", resolution, 0, COARSEST_RESOLUTION, "Mpc/h")
    if not abs(evolution) <= 10:
        raise InputError(f"tracer_evolution is {evolution:g}. Give an exponent, such as 1.44.")
    if nside is not None:
        require_nside(nside)
        if source.box:
            raise InputError(f"{source.name} lies in a box, not on the sky. Leave out `nside`.")


def _require_pairs(found: Correlations, source: Source) -> None:
    if not found.auto.weight.any():
        raise InputError(
            f"{source.name} has no two forests within `r_max` of each other. Give more forests."
        )
    if found.cross and not found.cross.weight.any():
        raise InputError(
            f"No tracer is within `r_max` of a forest of {source.name}.\n"
            "Check the places and the redshifts in `tracers`."
        )
