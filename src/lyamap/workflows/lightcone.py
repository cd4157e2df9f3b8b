"""From a seed and a footprint to a folder of transmission files."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lyamap.cone.footprint import pixel_of, require_nside
from lyamap.cone.skewer_model import SkewerModel
from lyamap.cone.sweep import Cone
from lyamap.core.arrays import IntArray
from lyamap.core.cosmology import LYMAN_ALPHA, Cosmology
from lyamap.core.errors import InputError
from lyamap.forest.description import Forest
from lyamap.io import quickquasars
from lyamap.io.cone_folder import Catalogues, ConeFolder, read_record
from lyamap.io.output import require_space, scratch_in
from lyamap.numerics.random import settle_seed
from lyamap.numerics.threads import serial_blas
from lyamap.simulation.linear_spectrum import Spectrum
from lyamap.survey.quasars import ids_by_position
from lyamap.survey.transmissions import WAVELENGTH, Quasars
from lyamap.workflows.cone_plan import (
    READY_MODEL,
    calibrated,
    expected_counts,
    footprint_of,
    planned_cone,
    regions_of,
    settings_of,
    universe_of,
)
from lyamap.workflows.resources import Resources

DISK_BYTES = 30e3  # for each skewer


@dataclass(frozen=True)
class LightCone:
    """A light cone's `folder` and `seed`, with the numbers of `quasars` and `absorbers` in it."""

    folder: Path
    seed: int
    quasars: int
    absorbers: int


def lightcone(
    folder: str | Path,
    *,
    centre: tuple[float, float] | None = None,
    radius: float | None = None,
    footprint: str | Path | None = None,
    quasars: str | Path | None = None,
    density: float | None = None,
    redshift_error: float = 0.0,
    forest: Forest | None = None,
    model: SkewerModel | str | Path = READY_MODEL,
    cosmology: Cosmology | None = None,
    spectrum: Spectrum | str | None = None,
    sigma_8: float | None = None,
    tilt: float | None = None,
    nside: int = 16,
    seed: int | None = None,
    memory: float | str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> LightCone:
    """Make quasars and their Lyman-alpha forests from z = 1.8 to 4, in LyaCoLoRe's files.

    One seed is one sky, so patches that are made apart agree and may share a folder. A rerun
    carries on where the last one stopped.

    Parameters
    ----------
    folder
        Where to write the transmission files, `master.fits` and `master_DLA.fits`.
    centre
        The right ascension and declination of a round patch, in degrees.
    radius
        Its radius in degrees. 180 is the whole sky.
    footprint
        In place of those, a file with a list of nested HEALPix pixels or with a HEALPix map.
    quasars
        The file of your own catalogue of ra, dec, redshift and perhaps IDs. A patch or a footprint
        then only cuts it. By default quasars are drawn from the matter.
    density
        The quasars in each square degree from z = 1.8 to 4. By default it is DESI's 90, of which 59
        lie above z = 2.1.
    redshift_error
        The rms Gaussian error of drawn quasars' redshifts in km/s, by default 0.
    forest
        The forest to match, by default the measured one.
    model
        A `SkewerModel`, its file or a ready one's name. It is first calibrated, which takes about
        a minute, unless that has been done for this forest and cosmology.
    cosmology
        By default Planck 2018's.
    spectrum
        Today's linear power: a `Spectrum`, "built-in" or "camb". By default it is Planck 2018's, or
        the built-in one in another cosmology.
    sigma_8
        The spectrum's amplitude. By default it is 0.811, or a table's own.
    tilt
        The spectral index of a built-in spectrum or of CAMB's, by default 0.9649.
    nside
        The HEALPix resolution of the files, by default 16. It is also that of a list of pixels that
        does not state its own.
    seed
        The seed of the sky. By default it is the folder's, or else a fresh one, which is recorded.
    memory
        Each process's budget, in bytes or as text such as "8GB". By default it is half of the
        machine's memory, or of a worker's. The result does not depend on it.
    workers
        Make regions of the sky on this many local Dask processes. By default threads are used.
    scheduler
        The address of a Dask scheduler, whose workers make the regions instead. They must be able
        to write in `folder`.
    overwrite
        Whether to discard any light cone in the folder. By default it is added to.

    Returns
    -------
    LightCone
        The `folder` and the `seed`, and the numbers of `quasars` and `absorbers` in the folder.

    Examples
    --------
    >>> import lyamap
    >>> cone = lyamap.lightcone("sky", centre=(180, 30), radius=0.5, seed=1)  # doctest: +SKIP
    """
    resources, folder = Resources(memory, workers, scheduler), Path(folder)
    if seed is None and not overwrite:
        seed = read_record(folder).get("settings", {}).get("seed")
    if quasars and (density is not None or redshift_error):
        raise InputError("`quasars` has its own. Leave out `density` and `redshift_error`.")
    require_nside(nside)
    catalogue = _catalogue(Path(quasars)) if quasars else None
    sky = footprint_of(centre, radius, footprint, nside, catalogue)
    universe = universe_of(cosmology, spectrum, sigma_8, tilt, settle_seed(seed))
    cone = planned_cone(universe, model, forest, sky, density, redshift_error, nside)

    settings = settings_of(cone) | {"quasars": None if catalogue is None else _digest(catalogue)}
    store = ConeFolder(folder, settings, sky.name, overwrite)
    if catalogue is not None:
        catalogue = catalogue[sky.contains(catalogue.ra, catalogue.dec)]
        if not len(catalogue):
            raise InputError(f"{quasars} has no quasar in the footprint. Change one of them.")
        if catalogue.redshift.max() < WAVELENGTH[0] / LYMAN_ALPHA - 1:
            raise InputError(
                f"The quasars of {quasars} reach only z = {catalogue.redshift.max():.3g}, so they "
                "have no forest in a light cone. Give some above z = 1.9."
            )
    pixels, counts = expected_counts(cone, catalogue)
    is_missing = np.isin(pixels, store.missing(pixels.tolist()))
    pixels, counts = pixels[is_missing], counts[is_missing]
    require_space(folder / quickquasars.MASTER, DISK_BYTES * float(counts.sum()))
    regions, size = regions_of(pixels, counts, nside, resources)

    with scratch_in(folder, folder) as scratch:
        if regions:
            cone = calibrated(cone)
        jobs = ((cone, one, _within(catalogue, one, nside), scratch.absolute()) for one in regions)
        results = resources.run(_write_region, jobs, len(regions), "Making the light cone", size)
        for made, region in zip(results, regions, strict=True):
            store.add(scratch, region.tolist(), made)
        everyone, absorbers = store.finish(scratch, universe.cosmology)
    return LightCone(folder, universe.seed, len(everyone), len(absorbers))


@serial_blas()
def _write_region(
    cone: Cone, pixels: IntArray, catalogue: Quasars | None, scratch: Path
) -> dict[int, Catalogues]:
    made = {}
    for pixel, skewers in cone.skewers(pixels, catalogue):
        cards = {"HPXNSIDE": cone.nside, "HPXPIXEL": pixel, "SEED": cone.universe.seed}
        name = quickquasars.transmission_name(pixel, cone.nside)
        quickquasars.write_skewers(scratch / name, skewers, cards)
        made[pixel] = skewers.quasars, skewers.absorbers
        del skewers
    return made


def _catalogue(path: Path) -> Quasars:
    from lyamap.io.catalogue import read_quasars

    ra, dec, redshift, ids = read_quasars(path)
    return Quasars(ra, dec, redshift, redshift, ids_by_position(ra, dec) if ids is None else ids)


def _digest(catalogue: Quasars) -> str:
    columns = vars(catalogue[np.argsort(catalogue.id)]).values()
    return hashlib.blake2b(b"".join(one.tobytes() for one in columns), digest_size=8).hexdigest()


def _within(catalogue: Quasars | None, pixels: IntArray, nside: int) -> Quasars | None:
    if catalogue is None:
        return None
    return catalogue[np.isin(pixel_of(catalogue.ra, catalogue.dec, nside), pixels)]
