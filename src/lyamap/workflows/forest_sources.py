"""The surveys that can be correlated, each as a list of parts that are read one at a time."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import h5py
import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.cosmology import LIGHT_SPEED, LYMAN_ALPHA, Cosmology
from lyamap.core.errors import InputError
from lyamap.core.forests import Forests
from lyamap.core.sightlines import Sightlines
from lyamap.forest.fits import PIVOT, PLANCK, observed_mean_flux, pixel_variance
from lyamap.io.reading import reading
from lyamap.io.sightlines import read_span, span_bounds
from lyamap.stats.forest_pixels import wavelength_bin
from lyamap.stats.sightline_power import power_sums
from lyamap.workflows.forest_parts import Part, Preparation

if TYPE_CHECKING:
    from lyamap.survey.transmissions import Skewers

Survey = Sightlines | str | Path | Sequence[str | Path]
PICCA = Cosmology(0.315, PLANCK.hubble)
PIXELS_IN_PART = 2**19
DELTA_RESOLUTION = 0.7  # Mpc/h, as `ingest` takes it
FOREST_REGION = (1040.0, 1200.0)  # Angstrom in a quasar's frame
OBSERVABLE = (1.96, 7.0)  # in redshift: from 3600 Angstrom, where spectrographs start
PAIR_PIXEL, POWER_PIXEL = 2.4, 0.8  # Angstrom, to which skewers are averaged


@dataclass(frozen=True, eq=False)
class Source:
    """A survey's `name` and `cosmology`, and a function that makes each of its `parts`.

    Noiseless skewers `need_mean`, since their deltas are about a guess at the mean flux. They may
    come with `catalogues`, by name. A survey with no sky frame has a `box` size and a `redshift`.
    """

    name: str
    cosmology: Cosmology
    parts: list[Callable[[Preparation], Part]] = field(default_factory=list)
    needs_mean: bool = False
    catalogues: dict[str, Path] = field(default_factory=dict)
    box: tuple[float, ...] | None = None
    redshift: float | None = None


def source_of(survey: Survey) -> Source:
    """Recognise sightlines, their file, a light cone's folder, or a pipeline's delta files."""
    if isinstance(survey, Sightlines):
        return _described(survey, [partial(Preparation.sightlines, survey=survey)])
    paths = [Path(survey)] if isinstance(survey, str | Path) else list(map(Path, survey))
    if not paths:
        raise InputError("There is no survey. Give sightlines, a light cone or delta files.")
    if len(paths) == 1 and paths[0].is_dir() and any(paths[0].glob("*/*/transmission-*")):
        return _light_cone(paths[0])
    if paths[0].is_file() and h5py.is_hdf5(paths[0]):
        if len(paths) > 1:
            raise InputError(f"{paths[0]} is a whole survey. Give it alone, without {paths[1]}.")
        return _sightlines_file(paths[0])
    return _delta_files(paths)


def _described(survey: Sightlines, parts: list[Callable[[Preparation], Part]]) -> Source:
    source = Source(survey.source, survey.cosmology, parts)
    return (
        source if survey.frame else replace(source, box=survey.box_size, redshift=survey.redshift)
    )


def _sightlines_file(path: Path) -> Source:
    spans = [slice(*ends) for ends in pairwise(span_bounds(path, PIXELS_IN_PART))]
    parts = [partial(_sightlines_part, path.absolute(), *one) for one in enumerate(spans)]
    return _described(read_span(path, slice(1)), [*parts])


def _sightlines_part(path: Path, number: int, span: slice, preparation: Preparation) -> Part:
    return preparation.sightlines(read_span(path, span), number)


def _delta_files(paths: list[Path]) -> Source:
    from lyamap.io.picca import fitted_order
    from lyamap.io.pixel_files import find_files

    files = [path.absolute() for path in find_files(paths)]
    orders = {folder: fitted_order(folder) for folder in {path.parent for path in files}}
    parts = [partial(_delta_part, path, n, orders[path.parent]) for n, path in enumerate(files)]
    return Source(str(paths[0]), PICCA, [*parts])


def _delta_part(path: Path, number: int, order: int | None, preparation: Preparation) -> Part:
    from lyamap.io.picca import read_picca, unpacked

    with reading(path):
        forests = None
        if ".fit" in path.name.lower():
            with unpacked(path) as plain:
                forests = read_picca(plain, order)
        if forests is None:
            raise InputError("It is not a delta file. Make sightlines of it with `lyamap ingest`.")
        chosen = preparation.resolution_sigma
        return preparation.on_sky(forests, number, DELTA_RESOLUTION if chosen is None else chosen)


def _light_cone(folder: Path) -> Source:
    from lyamap.io import quickquasars
    from lyamap.io.cone_folder import read_cosmology, transmissions

    files = [path.absolute() for path in transmissions(folder).values()]
    parts = [partial(_transmission_part, path) for path in files]
    names = {"quasars": quickquasars.MASTER, "absorbers": quickquasars.MASTER_DLA}
    catalogues = {kind: folder / name for kind, name in names.items() if (folder / name).is_file()}
    return Source(str(folder), read_cosmology(folder), [*parts], True, catalogues)


def _transmission_part(path: Path, preparation: Preparation) -> Part:
    from lyamap.io.quickquasars import read_skewers

    return skewers_part(read_skewers(path, beta=False), preparation)


def skewers_part(skewers: "Skewers", preparation: Preparation) -> Part:
    """Noiseless skewers: hydrogen alone for the pairs, and with its metals for the 1D power."""
    cuts = replace(preparation.cuts, redshift=preparation.cuts.redshift or OBSERVABLE)

    def forests_of(flux: FloatArray, width: float) -> Forests:
        forests = _averaged(skewers, flux, width, cuts.rest_wavelength or FOREST_REGION)
        return cuts.apply(forests, Counter(), Counter())

    fine = forests_of(skewers.alpha * skewers.metals, POWER_PIXEL)
    velocity, none = LIGHT_SPEED * np.log1p(fine.redshift), np.zeros(len(fine.line))
    power = power_sums(fine.line, fine.redshift, velocity, fine.delta, none, none, is_top_hat=True)
    width = preparation.rebin or PAIR_PIXEL
    coarse = forests_of(skewers.alpha, width)
    blur = width * preparation.cosmology.length_per_angstrom(PIVOT) / 12**0.5
    weight = 1 / pixel_variance(coarse.redshift)
    return replace(preparation, rebin=None).finished(coarse, 0, weight, power, blur)


def _averaged(
    skewers: "Skewers", flux: FloatArray, width: float, region: tuple[float, float]
) -> Forests:
    """The deltas in whole bins of `width` Angstrom, in the `region` of each quasar's frame."""
    edges = np.flatnonzero(np.diff(wavelength_bin(skewers.wavelength, width))) + 1
    wavelength = np.add.reduceat(skewers.wavelength, edges)[:-1] / np.diff(edges)
    quasars = skewers.quasars
    rest = wavelength / (1 + quasars.redshift[:, None])
    line, pixel = np.nonzero((rest > region[0]) & (rest < region[1]))
    redshift = wavelength / LYMAN_ALPHA - 1
    expected = np.diff(edges) * observed_mean_flux(redshift)
    delta = np.add.reduceat(flux, edges, axis=1)[line, pixel] / expected[pixel] - 1
    columns = {"ra": quasars.ra, "dec": quasars.dec, "id": quasars.id}
    columns["source_redshift"] = quasars.redshift
    return Forests(columns, line, redshift[pixel], delta, np.ones(len(line), np.float32))
