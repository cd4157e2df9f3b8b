"""Plain tables of forest pixels: one row each of ra, dec, redshift or wavelength, delta and sigma."""

from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Column, Table
from numpy.typing import NDArray

from lyamap.core.cosmology import LYMAN_ALPHA
from lyamap.core.errors import InputError
from lyamap.core.forests import Forests
from lyamap.io.table import in_unit, numbers, read_table

WAVELENGTH = ("wavelength", "lambda", "wave")
REQUIRED = {
    "ra": ("ra",),
    "dec": ("dec",),
    "redshift": ("redshift", *WAVELENGTH, "z"),
    "delta": ("delta",),
    "sigma": ("sigma",),
}
OPTIONAL = {
    "id": ("id", "los_id", "thing_id", "targetid"),
    "source_redshift": ("source_redshift", "z_qso", "zqso"),
    "continuum_sigma": ("continuum_sigma",),
}
SAME_PLACE = 1e-3  # degrees


def read_forest_table(path: Path, kind: str) -> Forests:
    """Read a table in astropy's format `kind`. Rows form a forest if they share an ID, or with no IDs a position."""
    table = read_table(path, kind, REQUIRED, OPTIONAL)
    rows: dict[str, NDArray[Any]] = {name: in_unit(table[name], "deg") for name in ("ra", "dec")}
    rows |= {name: numbers(table[name]) for name in ("source_redshift", "continuum_sigma") if name in table.colnames}
    rows |= identities(table["id"]) if "id" in table.colnames else {}
    delta, sigma = (numbers(table[name], gaps=True) for name in ("delta", "sigma"))
    return grouped(rows, _redshift(table), delta, sigma)


def grouped(rows: dict[str, NDArray[Any]], redshift: NDArray[Any], delta: NDArray[Any], sigma: NDArray[Any]) -> Forests:
    """Forests from pixels that each repeat their forest's columns. They keep the order in which they first appear."""
    key = rows.get("id", rows.get("name", rows["ra"].round(7) + 1j * rows["dec"].round(7)))
    _, first, line = np.unique(key, return_index=True, return_inverse=True)
    first, line = np.sort(first), np.argsort(np.argsort(first))[line]
    for name in ("ra", "dec"):
        if np.any(moved := abs((rows[name] - rows[name][first][line] + 180) % 360 - 180) > SAME_PLACE):
            raise InputError(f"The id {key[moved][0]} has more than one {name}. Give each sightline its own id.")
    with np.errstate(over="ignore"):
        values = delta.astype(np.float32), sigma.astype(np.float32)
    return Forests({name: column[first] for name, column in rows.items()}, line, redshift, *values)


def _redshift(table: Table) -> NDArray[Any]:
    if table["redshift"].meta["label"].strip(" \"'").lower().startswith(WAVELENGTH):
        return in_unit(table["redshift"], "Angstrom") / LYMAN_ALPHA - 1
    return numbers(table["redshift"])


def identities(column: Column) -> dict[str, NDArray[Any]]:
    """Whole numbers are the `id`, and anything else is a `name`."""
    values = np.asarray(column)
    if np.ma.is_masked(column):
        raise InputError("The column id has empty cells. Give every row its sightline's id.")
    if values.dtype.kind in "SU":
        return {"name": np.char.encode(values, "utf-8") if values.dtype.kind == "U" else values}
    exact = 2**53 if values.dtype == np.float64 else 2**24 if values.dtype.kind == "f" else 2**63 - 1
    if np.any(bad := ~((abs(values) <= exact) & (values == np.round(values)))):
        raise InputError(
            f"The column id holds {values[bad][0]}, which is not an exact 64-bit integer.\n"
            "Write IDs as plain digits; spreadsheets round them unless the column is text."
        )
    return {"id": values.astype(np.int64)}
