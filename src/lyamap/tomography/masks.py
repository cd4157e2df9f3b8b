"""Users' own masks and absorber catalogues, matched to a survey's pixels."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.cosmology import LYMAN_ALPHA
from lyamap.core.errors import InputError, LyamapWarning
from lyamap.core.fields import NUMBER, FieldKind, checked
from lyamap.core.sightlines import Sightlines
from lyamap.tomography.absorbers import Absorbers
from lyamap.tomography.ordered import Mask, OrderedPixels

type Columns = Mapping[str, Any]
"""An astropy table, or arrays by name."""

COORDINATES = ("wavelength", "rest_wavelength", "redshift", "depth")
LOG_COLUMN = FieldKind("1", 17, 23, "Give log10 of N_HI in cm^-2, from 17 to 23.")
REDSHIFT = FieldKind("1", 0, 10, "Give each absorber's redshift, from 0 to 10.")


def masked(pixels: OrderedPixels, masks: Columns) -> Mask:
    """The pixels within any row's range, on its sightline or, if it names none, on all."""
    owners = _lines(pixels.survey, masks, "The mask")
    coordinate = _masks_coordinate(masks, owners is not None)
    if coordinate is None:
        assert owners is not None
        return np.isin(pixels.line, owners[1])
    low, high = _ends(masks, coordinate)
    values = _coordinate(pixels.survey, coordinate, pixels.index)
    if owners is None:
        opened = np.searchsorted(np.sort(low), values, "right")
        return opened > np.searchsorted(np.sort(high), values, "left")
    bad = np.zeros(len(values), bool)
    for row, line in zip(*owners, strict=True):
        own = slice(*np.searchsorted(pixels.line, [line, line + 1]))
        bad[own] |= (values[own] >= low[row]) & (values[own] <= high[row])
    return bad


def listed_absorbers(survey: Sightlines, catalogue: Columns) -> Absorbers:
    """The catalogue's absorbers that lie on this survey's sightlines."""
    names = list(catalogue.keys())
    owners = _lines(survey, catalogue, "The absorber catalogue")
    if owners is None or "log_column" not in names or not {"redshift", "depth"} & set(names):
        raise InputError(
            f"The absorber catalogue has the columns {', '.join(names)}. "
            "Give id or sightline, redshift or depth, and log_column."
        )
    rows, line = owners
    log_column = _numbers(catalogue, "log_column", LOG_COLUMN)[rows]
    if "depth" in names and not (survey.frame and "redshift" in names):
        _require_box(survey)
        return Absorbers(line, _numbers(catalogue, "depth")[rows], log_column)
    if not survey.frame:
        raise _not_on_sky(survey)
    redshift = _numbers(catalogue, "redshift", REDSHIFT)[rows]
    ra, dec, _ = survey.frame.to_sky(survey.ends[line, 0])
    return Absorbers(line, survey.frame.depth(survey.frame.to_box(ra, dec, redshift)), log_column)


def warn_if_unused(survey: Sightlines, masks: Columns | None, absorbers: Columns | None) -> None:
    """Warn of a table that has no row for this survey. Its sightlines' ends are enough to tell."""
    unused = []
    if masks is not None and not _reaches(survey, masks):
        unused.append("`masks`")
    if absorbers is not None and not len(listed_absorbers(survey, absorbers).line):
        unused.append("`absorbers`")
    for name in unused:
        message = f"No row of {name} applies to {survey.source}. Check its IDs and its units."
        warnings.warn(message, LyamapWarning, stacklevel=2)


def _reaches(survey: Sightlines, masks: Columns) -> bool:
    """Whether any row is for one of the survey's sightlines, and within its range of depth."""
    owners = _lines(survey, masks, "The mask")
    rows = slice(None) if owners is None else owners[0]
    coordinate = _masks_coordinate(masks, owners is not None)
    if coordinate is None:
        return owners is not None and len(owners[0]) > 0
    low, high = _ends(masks, coordinate)
    values = _coordinate(survey, coordinate, slice(None))
    return bool(np.any((low[rows] <= np.nanmax(values)) & (high[rows] >= np.nanmin(values))))


def _masks_coordinate(masks: Columns, has_owners: bool) -> str | None:
    """The one coordinate in which the ranges are given, or None for whole sightlines."""
    names = list(masks.keys())
    ends = [name for name in names if name.endswith(("_min", "_max"))]
    if has_owners and not ends:
        return None
    for coordinate in COORDINATES:
        if set(ends) == {f"{coordinate}_min", f"{coordinate}_max"}:
            return coordinate
    raise InputError(
        f"The mask has the columns {', '.join(names)}. Give id or sightline, or one range such "
        f"as wavelength_min and wavelength_max, of any of: {', '.join(COORDINATES)}."
    )


def _ends(masks: Columns, coordinate: str) -> tuple[FloatArray, FloatArray]:
    low, high = (_numbers(masks, f"{coordinate}_{end}") for end in ("min", "max"))
    if np.any(low > high):
        raise InputError(
            f"The mask has a {coordinate} from {low[low > high][0]:g} to {high[low > high][0]:g}. "
            "Give the lower end first."
        )
    return low, high


def _numbers(table: Columns, name: str, kind: FieldKind = NUMBER) -> FloatArray:
    values = np.ravel(table[name])
    return checked(name, values, kind, np.float64) if len(values) else np.zeros(0)


def _lines(survey: Sightlines, table: Columns, what: str) -> tuple[IntArray, IntArray] | None:
    """The rows that name one of the survey's sightlines, and those; None if no column does."""
    names = list(table.keys())
    index = survey.indices
    if "sightline" in names:
        own, wanted = index, np.ravel(table["sightline"])
        if wanted.dtype.kind not in "iuf" or np.any(wanted != np.floor(wanted)):
            raise InputError(f"{what} has a sightline that is no index. Give whole numbers.")
    elif key := next((name for name in ("id", "name") if name in names), None):
        if key not in survey.columns:
            raise InputError(
                f"{what} names sightlines by {key}, but {survey.source} has none. "
                "Give their indices, in a column sightline."
            )
        own, wanted = survey.columns[key][index], np.ravel(table[key])
    else:
        return None
    # An ID may belong to several sightlines, as when a source was observed twice.
    order = np.argsort(own, kind="stable")
    first = np.searchsorted(own[order], wanted, "left")
    counts = np.searchsorted(own[order], wanted, "right") - first
    rows = np.repeat(np.arange(len(wanted)), counts)
    within = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    return rows, order[first[rows] + within]


def _coordinate(survey: Sightlines, name: str, rows: IntArray | slice) -> FloatArray:
    if name == "depth":
        _require_box(survey)
        return survey.position[rows, 2]
    if not survey.frame:
        raise _not_on_sky(survey)
    redshift = survey.frame.redshift(*survey.position[rows].T)
    if name == "redshift":
        return redshift
    if name == "wavelength":
        return LYMAN_ALPHA * (1 + redshift)
    if "source_redshift" not in survey.columns:
        raise InputError(
            f"{survey.source} has no source_redshift, so rest wavelengths are unknown. "
            "Mask observed wavelengths."
        )
    source = survey.columns["source_redshift"][survey.sightline[rows]]
    return LYMAN_ALPHA * (1 + redshift) / (1 + source)


def _require_box(survey: Sightlines) -> None:
    """A table's depth is the box's z, which has no meaning of its own on the sky."""
    if survey.frame:
        raise InputError(
            f"{survey.source} is on the sky. Give redshifts or wavelengths, in place of depths."
        )


def _not_on_sky(survey: Sightlines) -> InputError:
    return InputError(
        f"{survey.source} is a box with no sky frame, so its pixels have no redshifts.\n"
        "Give places as a depth, which is z in Mpc/h."
    )
