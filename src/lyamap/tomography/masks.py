"""Users' own masks and absorber catalogues, matched to a survey's pixels."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.cosmology import LYMAN_ALPHA
from lyamap.core.errors import InputError
from lyamap.core.fields import NUMBER, FieldKind, checked
from lyamap.core.sightlines import Sightlines
from lyamap.tomography.absorbers import Absorbers
from lyamap.tomography.ordered import Mask, OrderedPixels

Columns: TypeAlias = Mapping[str, Any]
"""An astropy table, or arrays by name."""

COORDINATES = ("wavelength", "rest_wavelength", "redshift", "depth")
LOG_COLUMN = FieldKind("1", 17, 23, "Give log10 of N_HI in cm^-2, from 17 to 23.")


def masked(pixels: OrderedPixels, masks: Columns) -> Mask:
    """The pixels within any row's range, on its sightline or, if it names none, on all."""
    names = list(masks.keys())
    owners = _lines(pixels.survey, masks, "The mask")
    coordinate = next((name for name in COORDINATES if f"{name}_min" in names), None)
    if coordinate is None and owners is not None:
        return np.isin(pixels.line, owners[1])
    if coordinate is None or f"{coordinate}_max" not in names:
        raise InputError(
            f"The mask has the columns {', '.join(names)}. Give id or sightline, or a range such "
            f"as wavelength_min and wavelength_max, of any of: {', '.join(COORDINATES)}."
        )
    low, high = (_numbers(masks, f"{coordinate}_{end}") for end in ("min", "max"))
    if np.any(low > high):
        raise InputError(
            f"The mask has a {coordinate} from {low[low > high][0]:g} to {high[low > high][0]:g}. "
            "Give the lower end first."
        )
    values = _coordinate(pixels, coordinate)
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
    redshift = _numbers(catalogue, "redshift")[rows]
    ra, dec, _ = survey.frame.to_sky(survey.ends[line, 0])
    return Absorbers(line, survey.frame.depth(survey.frame.to_box(ra, dec, redshift)), log_column)


def _numbers(table: Columns, name: str, kind: FieldKind = NUMBER) -> FloatArray:
    values = np.ravel(table[name])
    return checked(name, values, kind, np.float64) if len(values) else np.zeros(0)


def _lines(survey: Sightlines, table: Columns, what: str) -> tuple[IntArray, IntArray] | None:
    """The rows that name one of the survey's sightlines, and those; None if no column does."""
    names = list(table.keys())
    index = survey.indices
    if "sightline" in names:
        own, wanted = index, np.ravel(table["sightline"])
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


def _coordinate(pixels: OrderedPixels, name: str) -> FloatArray:
    survey = pixels.survey
    if name == "depth":
        _require_box(survey)
        return pixels.depth
    if not survey.frame:
        raise _not_on_sky(survey)
    redshift = survey.frame.redshift(*survey.position[pixels.index].T)
    if name == "redshift":
        return redshift
    if name == "wavelength":
        return LYMAN_ALPHA * (1 + redshift)
    if "source_redshift" not in survey.columns:
        raise InputError(
            f"{survey.source} has no source_redshift, so rest wavelengths are unknown. "
            "Mask observed wavelengths."
        )
    source = survey.columns["source_redshift"][survey.sightline[pixels.index]]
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
