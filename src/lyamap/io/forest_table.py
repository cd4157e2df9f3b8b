"""Tables of forest pixels: one row each of ra, dec, redshift or wavelength, delta and sigma."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Column, Table
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.cosmology import LYMAN_ALPHA
from lyamap.core.errors import InputError
from lyamap.core.forests import Forests
from lyamap.io.catalogue import ANGLES, redshift_columns, sky_angles, stated_blinding
from lyamap.io.columns import identities, in_unit, numbers, one_meaning
from lyamap.io.table import find_columns, name_of, read_table

WAVELENGTHS = ("wavelength", "lambda", "wave")
DEPTHS = (*WAVELENGTHS, "loglam", "redshift", "z")
REQUIRED = {**ANGLES, "redshift": DEPTHS, "delta": ("delta", "delta_blind"), "sigma": ("sigma",)}
SOURCE_REDSHIFTS = ("source_redshift", "z_qso", "z_source", "z_em")
IDS = ("id", "los_id", "thing_id", "targetid", "name", "sightline")
SAME_PLACE = 1e-3  # degrees
SAME_REDSHIFT = 2e-3

_unitless = partial(in_unit, unit="1")


def read_forest_table(path: Path) -> Forests:
    """Read a table. Rows form a forest if they share an ID or, with no IDs, a position."""
    table = read_table(path, REQUIRED)
    rows: dict[str, NDArray[Any]] = dict(sky_angles(table))
    if columns := find_columns(table, IDS):
        rows |= identities(columns[0])
    with_gaps = partial(_unitless, gaps=True)
    if columns := find_columns(table, SOURCE_REDSHIFTS):
        rows["source_redshift"] = one_meaning("source_redshift", columns, with_gaps)
    if columns := find_columns(table, ["continuum_sigma"]):
        rows["continuum_sigma"] = one_meaning("continuum_sigma", columns, _unitless)
    delta = one_meaning("delta", find_columns(table, REQUIRED["delta"]), with_gaps)
    sigma = one_meaning("sigma", find_columns(table, REQUIRED["sigma"]), with_gaps)
    first, line = _group(rows)
    redshift, source = _redshifts(table, first, line)
    if source is not None:
        rows.setdefault("source_redshift", source)
    blinded = "unnamed" if find_columns(table, ["delta_blind"]) else "none"
    forests = _forests(rows, first, line, redshift, delta, sigma)
    return replace(forests, blinding=stated_blinding(table) or blinded)


def grouped(
    ra: FloatArray, dec: FloatArray, redshift: FloatArray, sigma: FloatArray, delta: FloatArray
) -> Forests:
    """Forests from pixels that each repeat their forest's position."""
    rows = {"ra": ra, "dec": dec}
    return _forests(rows, *_group(rows), redshift, delta, sigma)


def _group(rows: dict[str, NDArray[Any]]) -> tuple[IntArray, IntArray]:
    """Each forest's first row, and each row's forest. They keep the order in which they appear."""
    place = rows["ra"].round(7) + 1j * rows["dec"].round(7)
    key = rows.get("id", rows.get("name", place))
    _, first, line = np.unique(key, return_index=True, return_inverse=True)
    line = np.argsort(np.argsort(first))[line]
    first = np.sort(first)
    for name in ("ra", "dec"):
        offset = (rows[name] - rows[name][first][line] + 180) % 360 - 180
        moved = abs(offset) > SAME_PLACE
        if np.any(moved):
            raise InputError(
                f"The id {key[moved][0]} has more than one {name}. Give each sightline its own id."
            )
    return first, line


def _forests(
    rows: dict[str, NDArray[Any]],
    first: IntArray,
    line: IntArray,
    redshift: FloatArray,
    delta: FloatArray,
    sigma: FloatArray,
) -> Forests:
    columns = {name: column[first] for name, column in rows.items()}
    with np.errstate(over="ignore"):
        return Forests(columns, line, redshift, delta.astype(np.float32), sigma.astype(np.float32))


def _redshifts(
    table: Table, first: IntArray, line: IntArray
) -> tuple[FloatArray, FloatArray | None]:
    """The pixels' redshifts, and the sources' if some such column is constant in each forest."""
    columns = {column.name: _as_redshift(column) for column in redshift_columns(table, DEPTHS)}
    if not columns:
        raise InputError(f"It has no column {' or '.join(DEPTHS)}. Add one.")
    along = {
        name: values
        for name, values in columns.items()
        if len(first) == len(line) or np.any(values != values[first][line])
    }
    if not along:
        raise InputError(
            f"The column {next(iter(columns))} is the same for all of a forest's pixels, so it is "
            "the source's.\nAdd a column of each pixel's wavelength."
        )
    (name, redshift), *others = along.items()
    for other, values in others:
        if not np.allclose(values, redshift, rtol=0, atol=SAME_REDSHIFT):
            raise InputError(
                f"The columns {name} and {other} could both place the pixels, but they differ.\n"
                "Keep one, or call the quasar's redshift source_redshift."
            )
    return redshift, next((values for name, values in columns.items() if name not in along), None)


def _as_redshift(column: Column) -> FloatArray:
    if name_of(column.name) in WAVELENGTHS:
        return in_unit(column, "Angstrom") / LYMAN_ALPHA - 1
    if name_of(column.name) == "loglam":
        return 10 ** numbers(column).clip(0, 9) / LYMAN_ALPHA - 1
    return _unitless(column)
