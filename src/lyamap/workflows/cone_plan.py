"""From a light cone's arguments to the `Cone`, and to the regions in which it is made."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from lyamap.cone import universe as tiles
from lyamap.cone.calibration import calibrate_skewers, target_of
from lyamap.cone.footprint import Cap, Footprint, PixelSet, pixel_area, pixel_centres, pixel_of
from lyamap.cone.quasars import MOST_DENSITY
from lyamap.cone.skewer_model import SkewerModel
from lyamap.cone.sweep import Cone
from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.cosmology import Cosmology
from lyamap.core.errors import InputError, require_positive, require_within
from lyamap.core.version import __version__
from lyamap.forest.description import Forest
from lyamap.forest.fits import PLANCK
from lyamap.forest.tracers import quasar_density
from lyamap.io.model import read_skewer_model
from lyamap.simulation.linear_spectrum import Spectrum, linear_spectrum
from lyamap.survey.transmissions import BYTES_PER_SKEWER, Quasars
from lyamap.workflows.resources import PROCESS_BYTES, Resources

READY_MODEL = "forest-skewers"
PLANCK_SIGMA_8, PLANCK_TILT = 0.811, 0.9649
LARGEST_REGION = 2500.0  # square degrees; a killed run loses the regions under way
SMALLEST_REGION = 150.0  # square degrees; smaller ones would mostly repeat each other's tiles
SAMPLE_BYTES = 12e3  # of memory, for each skewer of a region
LARGEST_ERROR = 3000.0  # km/s
CATALOGUE_NSIDE = 256
MOST_FILES = 250_000


def footprint_of(
    centre: Sequence[float] | None,
    radius: float | None,
    path: str | Path | None,
    nside: int,
    catalogue: Quasars | None = None,
) -> Footprint:
    """The round patch, or the footprint in a file, or else the sky about a catalogue's quasars."""
    if path and centre is None and radius is None:
        from lyamap.io.footprint import read_footprint

        return read_footprint(Path(path), nside)
    if not path and centre is not None and radius is not None:
        return Cap(*centre, radius)  # type: ignore[call-arg]
    if catalogue is not None and (path, centre, radius) == (None, None, None):
        pixels = pixel_of(catalogue.ra, catalogue.dec, CATALOGUE_NSIDE)
        return PixelSet(np.unique(pixels), CATALOGUE_NSIDE)
    raise InputError("Give either `centre` and `radius`, or `footprint`, to say where on the sky.")


def universe_of(
    cosmology: Cosmology | None,
    spectrum: Spectrum | str | None,
    sigma_8: float | None,
    tilt: float | None,
    seed: int,
) -> tiles.Universe:
    """A universe that is Planck 2018's in whatever is not given."""
    cosmology = cosmology or PLANCK
    if spectrum is None:
        spectrum = tiles.planck_spectrum() if cosmology == PLANCK and tilt is None else "built-in"
    if isinstance(spectrum, str):
        sigma_8 = PLANCK_SIGMA_8 if sigma_8 is None else sigma_8
        tilt = PLANCK_TILT if tilt is None else tilt
    if cosmology.omega_m < 0.1:
        raise InputError(f"omega_m is {cosmology.omega_m:g}. A light cone needs 0.1 or more.")
    power = linear_spectrum(spectrum, cosmology, sigma_8, tilt)
    power.require_range(0.003, 1.0)
    return tiles.Universe(cosmology, power, seed)


def planned_cone(
    universe: tiles.Universe,
    model: SkewerModel | str | Path,
    forest: Forest | None,
    footprint: Footprint,
    density: float | None,
    redshift_error: float,
    nside: int,
) -> Cone:
    """The cone for these arguments, whose model may still have to be `calibrated`.

    With no `forest`, a calibrated model keeps its own.
    """
    density = round(quasar_density(), 6) if density is None else density
    require_positive("density", density)
    require_within("density", density, 0, MOST_DENSITY, "in a square degree")
    require_within("redshift_error", redshift_error, 0, LARGEST_ERROR, "km/s")
    model = model if isinstance(model, SkewerModel) else read_skewer_model(model)
    forest = forest or Forest(**model.settings.get("calibration", {}).get("forest", {}))
    return Cone(universe, model, forest, footprint, float(density), float(redshift_error), nside)


def calibrated(cone: Cone) -> Cone:
    """The cone, with a model that is calibrated for its forest and its universe."""
    target = cone.forest, cone.universe.cosmology, cone.universe.spectrum
    if cone.model.settings.get("calibration") == json.loads(json.dumps(target_of(*target))):
        return cone
    return replace(cone, model=calibrate_skewers(cone.model, *target))


def settings_of(cone: Cone) -> dict[str, Any]:
    """What decides a cone's skewers, wherever they lie."""
    universe, model = cone.universe, cone.model
    content = model.parameters.tobytes() + model.conditional.values.tobytes()
    return {
        "seed": universe.seed,
        "density": cone.density,
        "redshift_error": cone.redshift_error,
        "nside": cone.nside,
        "model": hashlib.blake2b(content, digest_size=8).hexdigest(),
        **asdict(universe.cosmology),
        **target_of(cone.forest, universe.cosmology, universe.spectrum),
        "lyamap_version": __version__,
    }


def expected_counts(cone: Cone, catalogue: Quasars | None) -> tuple[IntArray, FloatArray]:
    """The cone's pixels, and about how many skewers each will have."""
    if catalogue is not None:
        pixel = pixel_of(catalogue.ra, catalogue.dec, cone.nside)
        pixels, counts = np.unique(pixel, return_counts=True)
        return pixels, counts.astype(float)
    area = cone.footprint.area
    if cone.density * area < 1:
        raise InputError(
            f"{area:.2g} square degrees would hold less than one quasar. "
            "Cover more sky, or raise `density`."
        )
    if area > MOST_FILES * pixel_area(cone.nside):
        count = area / pixel_area(cone.nside)
        raise InputError(f"The light cone would have {count:,.0f} files. Lower `nside`.")
    pixels = cone.footprint.pixels(cone.nside)
    return pixels, np.full(len(pixels), cone.density * area / len(pixels))


def regions_of(
    pixels: IntArray, counts: FloatArray, nside: int, resources: Resources
) -> tuple[list[IntArray], float]:
    """Compact sets of the pixels, each within the budget, and the bytes that the largest needs."""
    if not len(pixels):
        return [], 0
    fullest = float(counts.max())
    # A whole pixel has more than the footprint's average, and joining two files takes copies.
    fixed = PROCESS_BYTES + max(tiles.BYTES, 2.5 * BYTES_PER_SKEWER * fullest)
    least = fixed + SAMPLE_BYTES * fullest
    if least > resources.budget:
        raise InputError(
            f"The light cone needs {least / 1e9:.2g} GB, but the budget is "
            f"{resources.budget / 1e9:.2g} GB.\nRaise `memory`, or `nside` if the files are large."
        )
    area = len(pixels) * pixel_area(nside)
    by_memory = SAMPLE_BYTES * float(counts.sum()) / (resources.budget - fixed)
    by_workers = min(resources.slots, area / SMALLEST_REGION)
    parts = math.ceil(max(area / LARGEST_REGION, by_memory, by_workers))
    regions = _split(np.arange(len(pixels)), pixel_centres(pixels, nside), counts, parts)
    size = fixed + SAMPLE_BYTES * max(float(counts[region].sum()) for region in regions)
    return [pixels[region] for region in regions], size


def _split(
    members: IntArray, centres: FloatArray, counts: FloatArray, parts: int
) -> list[IntArray]:
    """Cut across the longest direction, again and again, into parts with equal counts."""
    if parts == 1 or len(members) == 1:
        return [np.sort(members)]
    offsets = centres[members] - centres[members].mean(axis=0)
    members = members[np.argsort(offsets @ np.linalg.eigh(offsets.T @ offsets)[1][:, -1])]
    total = np.cumsum(counts[members])
    cut = int(np.clip(np.searchsorted(total, total[-1] * (parts // 2) / parts), 1, len(total) - 1))
    first = _split(members[:cut], centres, counts, parts // 2)
    return first + _split(members[cut:], centres, counts, parts - parts // 2)
