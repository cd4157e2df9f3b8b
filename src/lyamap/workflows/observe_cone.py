"""From a light cone's folder to a mock survey, in memory or a file at a time."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lyamap.core.cosmology import LYMAN_ALPHA
from lyamap.core.errors import InputError
from lyamap.core.forests import Forests
from lyamap.core.machine import require_memory
from lyamap.core.sightlines import Sightlines
from lyamap.core.sky import ComovingFrame, directions
from lyamap.forest.description import Forest
from lyamap.io import quickquasars
from lyamap.io.cone_folder import RECORD, read_cosmology, read_record, transmissions
from lyamap.io.output import require_space, require_writable
from lyamap.io.sightline_parts import write_parts
from lyamap.numerics.random import settle_seed
from lyamap.survey.design import Survey, design_of, require_unchanged
from lyamap.survey.geometry import place
from lyamap.survey.observer import Observer
from lyamap.survey.targets import FOREST, CopiedTargets, DesignedTargets, Targets, density_of
from lyamap.survey.transmissions import Quasars
from lyamap.workflows.reading_jobs import results_of
from lyamap.workflows.resources import Resources

FILE_BYTES, MEMORY_BYTES = 40, 110  # for each pixel
FILE_MEMORY = 12  # times the size of a gzipped transmission file
MEASURED_FILES = 8
REDSHIFT_EDGES = np.arange(1.85, 4.4, 0.25)


def observe_cone(
    folder: str | Path,
    survey: str | Survey | Sightlines = "desi",
    *,
    absorbers: str = "none",
    metals: bool = True,
    seed: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    **changes: float,
) -> Sightlines:
    """Observe a light cone's quasars with a mock survey.

    Parameters
    ----------
    folder
        A folder from `lightcone`, or one of LyaCoLoRe's.
    survey
        "desi" (the default), "eboss", "weave", "pfs", "tmt", "clamato" or a `Survey`. If the cone
        has more quasars than its spacing needs, some are chosen at random. Given `Sightlines`
        instead, the mock has their spacing, pixels, gaps and noise.
    absorbers
        "none" (the default), "kept" for the wings of every damped and sub-damped absorber, or
        "masked" to mask the damped ones as a pipeline would.
    metals
        Whether silicon absorbs too, as it does by default.
    seed
        The seed of the choice of quasars and of the noise. By default a fresh one, which the result
        records.
    workers
        Observe the files on this many local Dask processes. By default threads are used.
    scheduler
        The address of a Dask scheduler, whose workers observe them instead.
    **changes
        Values that replace the fields of the `Survey`, such as `continuum_modes`.

    Returns
    -------
    Sightlines
        The noisy flux contrast in each pixel, in a comoving frame on the sky.

    Examples
    --------
    >>> import lyamap
    >>> lyamap.observe_cone("sky", "eboss", absorbers="masked", seed=1)  # doctest: +SKIP
    """
    plan = _Plan(folder, survey, absorbers, metals, seed, workers, scheduler, **changes)
    remedy = "Write it to a file with observe_file."
    require_memory(f"Observing {folder}", MEMORY_BYTES * plan.pixels, remedy)
    resolution = plan.observer.targets.resolution_sigma
    parts = [part for parts in plan.parts() for part in parts]
    return place(parts, None, plan.observer.cosmology, resolution, plan.attributes)


def observe_file(
    folder: str | Path,
    output: str | Path,
    survey: str | Survey | Sightlines = "desi",
    *,
    overwrite: bool = False,
    **settings: Any,
) -> None:
    """Observe a light cone of any size into a sightlines file, a sky pixel at a time.

    Parameters
    ----------
    folder
        A folder from `lightcone`, or one of LyaCoLoRe's.
    output
        The file to write. It takes 40 bytes for each pixel.
    survey
        A preset's name, by default "desi", a `Survey`, or `Sightlines` to copy.
    overwrite
        Whether to replace an existing file. By default it is refused.
    **settings
        The other arguments of `observe_cone`.

    Examples
    --------
    >>> import lyamap
    >>> lyamap.observe_file("sky", "desi.h5", "desi", seed=1)  # doctest: +SKIP
    """
    folder, output = Path(folder), Path(output)
    inputs = [*quickquasars.required_files(folder).values(), *folder.glob("master*")]
    require_writable(output, overwrite, [*inputs, folder / RECORD])
    plan = _Plan(folder, survey, **settings)
    require_space(output, FILE_BYTES * plan.pixels)
    observer = plan.observer
    frame = ComovingFrame.about(
        directions(plan.chosen.ra, plan.chosen.dec), observer.cosmology.omega_m
    )
    header = observer.cosmology, observer.targets.resolution_sigma, plan.attributes
    write_parts(plan.parts(), frame, *header, output, overwrite)


class _Plan:
    """A folder's `observer`, the quasars that it has `chosen`, and about how many `pixels`."""

    def __init__(
        self,
        folder: str | Path,
        survey: str | Survey | Sightlines,
        absorbers: str = "none",
        metals: bool = True,
        seed: int | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        **changes: float,
    ) -> None:
        self.folder, self.resources = Path(folder), Resources(None, workers, scheduler)
        self.files = list(transmissions(self.folder).values())
        quasars = Quasars.joined([quickquasars.read_quasars(path) for path in self.files])
        cosmology = read_cosmology(self.folder)
        made = read_record(self.folder).get("settings", {})
        density = made["density"] if made and not made["quasars"] else density_of(quasars)
        targets: Targets
        if isinstance(survey, Sightlines):
            require_unchanged(survey.source, changes)
            targets = CopiedTargets(survey, quasars, density, cosmology)
        else:
            targets = DesignedTargets(design_of(survey, changes), density, cosmology)
        forest = Forest(**made["forest"]) if made else _measured_forest(self.files)
        self.observer = Observer(targets, cosmology, forest, settle_seed(seed), absorbers, metals)

        self.chosen = quasars[targets.chosen(quasars, self.observer.seed)]
        ends = np.outer(FOREST, 1 + self.chosen.redshift).clip(targets.wavelength[0])
        self.pixels = float(np.sum(ends[1] - ends[0])) / targets.pixel
        settings = {**targets.settings, "absorbers": self.observer.absorbers, "metals": metals}
        self.attributes = {
            "seed": self.observer.seed,
            "settings": settings | {"cone_seed": made.get("seed")},
            "continuum_modes": targets.continuum_modes,
        }
        if not self.pixels:
            raise self._nothing_seen()

    def parts(self) -> Iterator[list[Forests]]:
        """The forests of each file."""
        size = FILE_MEMORY * max(path.stat().st_size for path in self.files)
        jobs = [partial(_observed, self.observer, path.absolute()) for path in self.files]
        count = 0
        for parts in results_of(jobs, size, self.resources.budget, self.resources, "Observing"):
            count += len(parts)
            yield parts
        if not count:
            raise self._nothing_seen()

    def _nothing_seen(self) -> InputError:
        return InputError(
            f"The survey sees no forest in {self.folder}. Give a larger cone, or a lower `spacing`."
        )


def _observed(observer: Observer, path: Path) -> list[Forests]:
    skewers = quickquasars.read_skewers(path, beta=False)
    if observer.metals and skewers.metals.min(initial=1) >= 1:
        observer = replace(observer, metals=False)
    return observer.forests(skewers)


def _measured_forest(files: list[Path]) -> Forest:
    """The real forest, with the mean flux that another program's files have."""
    sums = np.zeros((3, len(REDSHIFT_EDGES) - 1))
    for path in files[:: len(files) // MEASURED_FILES + 1]:
        skewers = quickquasars.read_skewers(path, beta=False)
        redshift = skewers.wavelength / LYMAN_ALPHA - 1
        is_forest = skewers.wavelength < FOREST[1] * (1 + skewers.quasars.redshift[:, None])
        count = is_forest.sum(axis=0)
        totals = count, count * redshift, skewers.alpha.sum(axis=0, dtype=float, where=is_forest)
        sums += [np.histogram(redshift, REDSHIFT_EDGES, weights=one)[0] for one in totals]
    count, redshift, flux = sums[:, sums[0] >= 0.02 * sums[0].max()]
    if not np.all((flux > 0) & (flux < count)):
        raise InputError(f"{files[0]} has no forest with a mean flux from 0 to 1. Check the files.")
    return Forest(tables=({"redshift": redshift / count, "mean_flux": flux / count},))
