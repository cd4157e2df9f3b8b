"""A table's columns as numbers in lyamap's units, however they are spelled and labelled."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Column, MaskedColumn, Table
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError

NUMBER = re.compile(
    r"[-+]?(?=[.,]?\d)[\d.,]+([ed][-+]?\d+)?|[-+]?(nan|inf|infinity)", re.IGNORECASE
)
GAPS = ("", "--", "-", "na", "n/a", "#n/a", "null", "none")
GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ",."}
SEXAGESIMAL = re.compile(
    r"([-+]?)(\d+)\s*([:hd°\s])\s*(\d+)\s*[:m'\s]\s*(\d+(?:[.,]\d*)?)\s*[s\"]?"
)
SUPERSCRIPTS = str.maketrans("\u207b\u00b9\u00b2\u00b3", "-123")
LITTLE_H = u.def_unit("littleh")
SPELLINGS = {
    "angstrom": ("a", "å", "aa", "ang", "angstrom", "angstroms"),
    "deg": ("degree", "degrees", "deg", "°", "j2000", "icrs", "deg, j2000", "d:m:s", "dms"),
    "rad": ("rad", "radian", "radians"),
    "hourangle": ("h", "hr", "hour", "hours", "h:m:s", "hms"),
    "": ("", "1", "-", "none", "dimensionless", "unitless"),
}


def is_number(cell: str) -> bool:
    """Whether a cell holds a number in any spelling that `repair_numbers` knows."""
    return bool(NUMBER.fullmatch(_plain(cell)))


def _plain(cell: str) -> str:
    """A cell without typographic minus signs, or spaces and apostrophes between thousands."""
    text = cell.strip().replace("\u2212", "-")
    return re.sub(r"(?<=\d)[ '\u00a0\u202f\u2019](?=\d{3}(?!\d))", "", text)


def repair_numbers(table: Table, as_text: Callable[[], Table]) -> Table:
    """The table with decimal commas, thousands, Fortran's exponents and named gaps converted.

    The whole table decides what a comma means. `as_text` reads it again with every cell as typed.
    """
    if not any(_numeric_cells(column) for column in table.itercols() if column.dtype.kind == "U"):
        return table
    columns = {name: _numeric_cells(column) for name, column in as_text().items()}
    numeric = {name: cells for name, cells in columns.items() if cells}
    decimal = _decimal_mark({cell for cells in numeric.values() for cell in cells})
    for name, cells in numeric.items():
        digits = [_with_point(cell, decimal) for cell in cells]
        whole = all(re.fullmatch(r"[-+]?\d{1,18}|", cell) for cell in digits)
        if not whole and all(cell.isdigit() for cell in digits):
            continue  # long IDs, which a float would round
        values = np.array([cell or "0" for cell in digits]).astype(np.int64 if whole else float)
        table[name] = MaskedColumn(values, mask=[not cell for cell in digits])
    return table


def _numeric_cells(column: Column) -> list[str] | None:
    """A column's cells, with gaps made empty, if all the others are numbers."""
    cells = []
    for cell in np.ma.filled(np.ma.asarray(column), "").tolist():
        text = _plain(cell)
        if text.lower() in GAPS:
            text = ""
        elif not NUMBER.fullmatch(text):
            return None
        cells.append(text)
    return cells


def _decimal_mark(cells: set[str]) -> str:
    """Whether a point or a comma marks decimals, judged by the cells that can mean only one."""
    if not any("," in cell for cell in cells):
        return "."
    marks = {}
    for cell in sorted(cells):
        last = max(",.", key=cell.rfind)
        if last in cell and not GROUPED[last].fullmatch(cell):
            marks[last] = cell
    if len(marks) == 1:
        return next(iter(marks))
    example = marks.get(",") or min(cell for cell in cells if "," in cell)
    raise InputError(
        f"The comma in {example!r} could mark decimals or thousands.\n"
        "Write every number with a point for decimals, and nothing between thousands."
    )


def _with_point(cell: str, decimal: str) -> str:
    thousands = "," if decimal == "." else "."
    whole, mark, rest = cell.lower().partition(decimal)
    badly_grouped = thousands in whole and not GROUPED[thousands].fullmatch(whole)
    if badly_grouped or thousands in rest or decimal in rest:
        raise InputError(
            f"{cell!r} is not a number. Write plain numbers, with a point for decimals."
        )
    point = "." if mark else ""
    return (whole.replace(thousands, "") + point + rest).replace("d", "e")


def numbers(column: Column, *, gaps: bool = False) -> FloatArray:
    """A column as float64. Empty cells are NaN if `gaps` are allowed."""
    if column.ndim != 1:
        raise InputError(f"The column {column.name} has several values in a row. Give it one.")
    if np.ma.is_masked(column) and not gaps:
        row = np.argmax(column.mask) + 1
        raise InputError(f"The column {column.name} has no value in row {row}. Fill in every row.")
    if column.dtype.kind not in "biuf":
        words = np.ma.compressed(column).astype(str).tolist()
        word = next((word for word in words if not is_number(word)), words[0] if words else "")
        raise InputError(f"The column {column.name} holds {word!r}. Write plain numbers.")
    return np.array(np.ma.filled(np.ma.asarray(column).astype(float), np.nan))


def stated_unit(column: Column) -> str | None:
    """The unit in a column's metadata, or in the last brackets of its label."""
    if column.unit is not None and str(column.unit):
        return str(column.unit)
    label = re.sub(r"\((k|z)\b[^()/]*\)", "", str(column.name), flags=re.IGNORECASE)  # as in P(k)
    if square := re.search(r"\[(.*)\]", label):
        return square[1].strip()
    rounded = re.search(r"\(.*", label)
    return rounded[0].strip() if rounded else None


def parse_unit(text: str) -> u.UnitBase | None:
    """A unit as astronomers type it, in which h is the Hubble parameter."""
    bare = re.sub(r"^\(([^()]*)\)$", r"\1", text.strip().translate(SUPERSCRIPTS))
    for name, spellings in SPELLINGS.items():
        if bare.lower() in spellings:
            return u.Unit(name)
    if power := re.fullmatch(r"[(\[](.+)[)\]]\s*(?:\^|\*\*)?[{(]?(-?\d)[})]?", bare):
        base = parse_unit(power[1])
        return None if base is None else base ** int(power[2])
    bare = re.sub(r"[{}$\\]|comoving", "", bare.lower())
    for length in ("Gpc", "kpc", "Mpc"):
        bare = re.sub(f"c?{length.lower()}", length, bare)
    bare = re.sub(r"(?<![a-z])h(?![a-z])", "littleh", bare).replace(" / ", "/")
    with u.add_enabled_units(LITTLE_H):
        unit = u.Unit(bare.strip(), parse_strict="silent")
    return None if isinstance(unit, u.UnrecognizedUnit) else unit


def in_unit(column: Column, unit: str, *, gaps: bool = False) -> FloatArray:
    """A column converted to `unit` from the one that it states, if any."""
    text = stated_unit(column)
    wanted = parse_unit(unit)
    stated = wanted if text is None else parse_unit(text)
    if stated is None and unit == "1":
        stated = wanted  # a remark, as in "delta (F/<F> - 1)"
    if stated is None or not stated.is_equivalent(wanted):
        remedy = "Give it without a unit." if unit == "1" else f"Give it in {unit}."
        raise InputError(f"The column {column.name} is in {text!r}. {remedy}")
    return numbers(column, gaps=gaps) * stated.to(wanted)


def degrees(column: Column, *, hours: bool) -> FloatArray:
    """Angles in degrees. Sexagesimal ones are in `hours` unless they, or their unit, say not."""
    if column.dtype.kind not in "SU" or np.ma.is_masked(column) or column.ndim != 1:
        return in_unit(column, "deg")
    texts, index = np.unique(np.asarray(column).astype(str), return_inverse=True)
    if not any(SEXAGESIMAL.search(text) for text in texts[:100].tolist()):
        return in_unit(column, "deg")
    angles = np.empty(len(texts))
    marks = set()
    for row, text in enumerate(texts.tolist()):
        parts = SEXAGESIMAL.fullmatch(text.strip().replace("\u2212", "-"))
        if not parts or int(parts[4]) >= 60 or float(parts[5].replace(",", ".")) > 60:
            raise InputError(
                f"The column {column.name} holds {text!r}. "
                "Write degrees, or 10:00:28.6 in every row."
            )
        size = int(parts[2]) + int(parts[4]) / 60 + float(parts[5].replace(",", ".")) / 3600
        angles[row] = -size if parts[1] == "-" else size
        marks.add(parts[3])
    says_degrees = marks & {"d", "°"} or "deg" in str(stated_unit(column)).lower()
    in_hours = "h" in marks or (hours and not says_degrees and angles.max(initial=0) < 24)
    return (15 if in_hours else 1) * angles[index]


def one_meaning(
    name: str, columns: Sequence[Column], convert: Callable[[Column], FloatArray]
) -> FloatArray:
    """The values of the columns that could each be `name`, which must agree."""
    if not columns:
        raise InputError(f"It has no column {name}. Add one.")
    values = convert(columns[0])
    for other in columns[1:]:
        if not np.allclose(convert(other), values, rtol=1e-6, atol=2e-4, equal_nan=True):
            raise InputError(
                f"The columns {columns[0].name} and {other.name.strip()} could both be {name}, "
                "but they differ. Keep one, or rename the other."
            )
    return values


def identities(column: Column) -> dict[str, NDArray[Any]]:
    """A column of IDs, under the key `id` if it holds whole numbers or `name` if it holds text."""
    values = np.asarray(column)
    if np.ma.is_masked(column):
        raise InputError(f"The column {column.name} has empty cells. Give every row its id.")
    if values.dtype.kind in "SU":
        return {"name": np.char.encode(values, "utf-8") if values.dtype.kind == "U" else values}
    exact = 2**63 - 1 if values.dtype.kind != "f" else 2 ** (np.finfo(values.dtype).nmant + 1)
    inexact = ~((abs(values) <= exact) & (values == np.round(values)))
    if np.any(inexact):
        raise InputError(
            f"The column {column.name} holds {values[inexact][0]}, "
            "which is not an exact 64-bit integer.\n"
            "Write IDs as plain digits; spreadsheets round them unless the column is text."
        )
    return {"id": values.astype(np.int64)}
