"""From other programs' pixel files to sightlines."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from lyamap.core import progress
from lyamap.core.arrays import FloatArray
from lyamap.core.cosmology import Cosmology
from lyamap.core.errors import InputError, choose, require_positive
from lyamap.core.fields import NUMBER, checked
from lyamap.core.forests import Forests, has_data, is_possible
from lyamap.core.sightlines import Sightlines
from lyamap.core.sky import FRAMES, ClamatoFrame
from lyamap.forest.fits import observed_mean_flux
from lyamap.io.pixel_files import Content, find_files, read_ahead
from lyamap.io.reading import reading
from lyamap.survey.cuts import BEHIND, IMPOSSIBLE, NO_DATA, Cuts
from lyamap.survey.geometry import place, trace_sightlines
from lyamap.survey.noise import Scatter

OUTSIDE = "outside CLAMATO's frame"
BOX_REDSHIFT = 2.3
MEASURED_FILES = 8
REMEDIES = {
    NO_DATA: "Check delta and its noise.",
    IMPOSSIBLE: "Give delta as F / mean F - 1.",
    BEHIND: "Give the deltas of a Lyman-alpha forest, not those of a calibration region.",
    OUTSIDE: "Leave out `frame`.",
}


@dataclass(frozen=True)
class _Setting:
    """What pixel files do not say about their survey, unless lyamap exported them."""

    frame: str = "comoving"
    omega_m: float = 0.31
    hubble: float = 0.7
    resolution_sigma: float = 0.7


def ingest(
    paths: str | Path | Iterable[str | Path],
    *,
    frame: str | None = None,
    omega_m: float | None = None,
    hubble: float | None = None,
    resolution_sigma: float | None = None,
    continuum_modes: int | None = None,
    box_size: tuple[float, float, float] | None = None,
    box_redshift: float | None = None,
    **cuts: Any,
) -> Sightlines:
    """Read picca's or QSOnic's deltas, tables, or CLAMATO's or dachshund's pixels.

    A table of pixels that lyamap exported records its own frame, cosmology and resolution, which
    then take the place of the defaults below.

    Parameters
    ----------
    paths
        One or more files, folders or glob patterns.
    frame
        How the sky is placed in a box: "comoving" (the default) or "clamato".
    omega_m
        The matter density, for distances. By default 0.31.
    hubble
        H0 / (100 km/s/Mpc), which is only recorded, since lengths are in Mpc/h. By default 0.7.
    resolution_sigma
        The spectrograph's Gaussian sigma, in Mpc/h. By default 0.7.
    continuum_modes
        The number of terms, mean and then slope, that were fitted out of each forest. By default
        it is what the files say.
    box_size
        The box's three sides in Mpc/h, only for dachshund's pixels, which have no sky position.
        By default the box just holds them.
    box_redshift
        The redshift of dachshund's pixels, 2.3 by default.
    **cuts
        The fields of `Cuts`, none of which applies by default. `redshift`, `ra` and `dec` (in
        degrees) and `rest_wavelength` (in Angstrom) are each a range to keep. `snr_min` is the
        lowest mean S/N per Angstrom of a forest, `rebin` averages pixels in bins of that many
        Angstrom, and `sigma_floor` raises any smaller sigma.

    Returns
    -------
    Sightlines
        The survey. Its `attributes["settings"]` records the pixels and sightlines that each cut
        removed.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> pixels = [[ra, 2.2, z, 0.1, 0.3] for ra in (150, 150.1) for z in (2.30, 2.31, 2.32)]
    >>> np.savetxt("pixels.txt", pixels, header="ra dec redshift delta sigma")
    >>> sightlines = lyamap.ingest("pixels.txt", redshift=(2.305, 2.5))
    >>> sightlines.count, len(sightlines.delta)
    (2, 4)
    """
    files = find_files(paths)
    chosen = Cuts(**cuts)
    options = dict(frame=frame, omega_m=omega_m, hubble=hubble, resolution_sigma=resolution_sigma)
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    contents = read_ahead(files)
    first = next(contents)
    setting = replace(_recorded(first), **given)
    require_positive("resolution_sigma", setting.resolution_sigma, or_zero=True)
    pixels, lines = Counter[str](), Counter[str]()  # how many of each are removed by each cut
    settings = {"files": len(files), **asdict(chosen)}
    settings |= {"pixels_removed": pixels, "sightlines_removed": lines}

    if isinstance(first, np.ndarray):
        with reading(files[0]):
            _require_alone(files, setting, replace(chosen, sigma_floor=None))
            survey = _in_box(first, chosen, box_size, box_redshift, setting, pixels)
    elif box_size or box_redshift:
        raise InputError(
            f"{files[0]} places its own pixels. Leave out `box_size` and `box_redshift`."
        )
    elif isinstance(first, Sightlines) and len(files) == 1 and chosen == Cuts() and not given:
        survey = first
    else:
        survey = _on_sky(files, chain([first], contents), chosen, setting, pixels, lines)
    attributes = {"noise_rule": Forests.noise_rule, **survey.attributes, "settings": settings}
    if continuum_modes is not None:
        attributes["continuum_modes"] = continuum_modes
    return replace(survey, attributes=attributes)


def _recorded(content: Content) -> _Setting:
    if not isinstance(content, Sightlines):
        return _Setting()
    frame = content.frame.NAME if content.frame else _Setting.frame
    cosmology = content.cosmology
    return _Setting(frame, cosmology.omega_m, cosmology.hubble, content.resolution_sigma)


def _on_sky(
    files: Sequence[Path],
    contents: Iterable[Content],
    cuts: Cuts,
    setting: _Setting,
    pixels: Counter[str],
    lines: Counter[str],
) -> Sightlines:
    cosmology = Cosmology(setting.omega_m, setting.hubble)
    fixed = ClamatoFrame() if choose("sky frame", setting.frame, FRAMES) == "clamato" else None
    if fixed and setting.omega_m != fixed.omega_m:
        raise InputError(
            f"omega_m is {setting.omega_m:g}, but CLAMATO's frame has {fixed.omega_m}. "
            "Leave out `omega_m`."
        )
    parts = []
    for done, (path, content) in enumerate(zip(files, contents, strict=True)):
        progress.report("Reading", done / len(files))
        with reading(path):
            forests = cuts.apply(_as_forests(content), pixels, lines)
        if fixed:
            forests = _within_frame(forests, fixed, pixels, lines)
        if forests.count:
            parts.append(forests)
    progress.report("Reading", 1)
    if not parts:
        raise _nothing_left(files, pixels)
    schemes = {part.blinding for part in parts} - {"none"}
    attributes = {
        "blinding": " ".join(sorted(schemes)) or "none",
        "continuum_modes": max(part.continuum_modes for part in parts),
        **_noise_found(parts),
    }
    return place(parts, fixed, cosmology, setting.resolution_sigma, attributes)


def _as_forests(content: Content) -> Forests:
    if isinstance(content, Forests):
        return content
    if isinstance(content, np.ndarray) or not content.frame:
        raise InputError(
            "Its pixels have no sky position. Ingest them alone, with no cut or frame."
        )
    return Forests(
        content.columns,
        content.sightline,
        content.frame.to_sky(content.position)[2],
        content.delta,
        content.sigma,
        content.attributes.get("noise_rule", Forests.noise_rule),
        content.blinding or "none",
        content.continuum_modes,
    )


def _within_frame(
    forests: Forests, frame: ClamatoFrame, pixels: Counter[str], lines: Counter[str]
) -> Forests:
    ra, dec = forests.columns["ra"], forests.columns["dec"]
    position = frame.to_box(ra, dec, forests.redshift, forests.line)
    kept = forests.select(np.asarray(np.all(position >= -1e-9, axis=1)))
    pixels[OUTSIDE] += len(forests.line) - len(kept.line)
    lines[OUTSIDE] += forests.count - kept.count
    return kept


def _noise_found(parts: Sequence[Forests]) -> dict[str, Any]:
    """The rules for the noise, any factor fitted to the weights, and how the scatter compares."""
    rules = dict.fromkeys(part.noise_rule for part in parts)
    found: dict[str, Any] = {"noise_rule": "; ".join(rules)}
    if factors := [part.variance_factor for part in parts if part.variance_factor is not None]:
        found["weight_variance_factor"] = float(np.median(factors))
    scatters = map(Scatter.of, parts[:: len(parts) // MEASURED_FILES + 1])
    if ratios := [scatter.ratio for scatter in scatters if scatter]:
        found["scatter_over_sigma"] = float(np.median(ratios))
    return found


def _require_alone(files: Sequence[Path], setting: _Setting, cuts: Cuts) -> None:
    if len(files) > 1 or setting.frame != _Setting.frame or cuts != Cuts():
        raise InputError(
            "dachshund's pixels have no sky position. Ingest them alone, with no cut or frame."
        )


def _in_box(
    rows: FloatArray,
    cuts: Cuts,
    size: tuple[float, ...] | None,
    redshift: float | None,
    setting: _Setting,
    pixels: Counter[str],
) -> Sightlines:
    """dachshund's pixels keep their coordinates, unless some are negative."""
    redshift = BOX_REDSHIFT if redshift is None else redshift
    require_positive("box_redshift", redshift)
    mean_flux = observed_mean_flux(redshift)
    keep = has_data(rows[:, 4], rows[:, 3])  # the columns are x, y, z, sigma and delta
    pixels[NO_DATA] = int(np.sum(~keep))
    impossible = keep & ~is_possible(rows[:, 4], rows[:, 3], max(mean_flux, 0.01))
    if impossible.any():
        pixels[IMPOSSIBLE] = int(impossible.sum())
    rows = rows[keep & ~impossible]
    if len(rows) == 0:
        raise InputError(
            "No pixel has a possible delta and a sigma above 0. Check the order of its columns."
        )
    position = checked("position", rows[:, :3], NUMBER, np.float64)
    shift = 0.0 - np.floor(position.min(axis=0).clip(None, 0))
    position = position + shift
    return Sightlines(
        position,
        rows[:, 4],
        rows[:, 3].clip(cuts.sigma_floor or 0),
        trace_sightlines(position),
        size or tuple(np.ceil(position.max(axis=0)).clip(1)),
        redshift,
        mean_flux,
        setting.resolution_sigma,
        Cosmology(setting.omega_m, setting.hubble),
        attributes={"position_shift": shift, "continuum_modes": 0},
    )


def _nothing_left(files: Sequence[Path], pixels: Counter[str]) -> InputError:
    source = f"{files[0]} and {len(files) - 1} more" if len(files) > 1 else files[0]
    removed = [(name, count) for name, count in pixels.items() if count]
    if not removed:
        return InputError(f"{source}: there are no pixels. Give a file that holds forests.")
    name, count = removed[-1]
    remedy = REMEDIES.get(name, "Widen that cut.")
    return InputError(f'{source}: the cut "{name}" removed the last {count} pixels.\n{remedy}')
