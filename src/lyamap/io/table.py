"""Tables with named columns, as people save them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from astropy.table import Column, Table

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError

LARGEST_FILE = 1e9  # bytes
DELIMITERS = (",", ";", "\t", "|", None)
DATA_ROW = re.compile(r"[^#\w]*(\w|#N/A|#[A-Z/0]+[!?])")  # a spreadsheet's errors, such as #DIV/0!, are no comments

Names = Mapping[str, Sequence[str]]
"""For each column, the names that it may have in a file."""


def read_table(path: Path, kind: str, required: Names, optional: Names | None = None) -> Table:
    """A table in astropy's format `kind`, whose known columns get their standard names. Others keep theirs."""
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"It is larger than {LARGEST_FILE / 1e9:g} GB. Split it.")
    if kind == "fits":
        table = Table.read(path, format=kind, hdu=1)
    else:
        lines = [line for line in path.read_text("utf-8-sig").splitlines() if line.strip(' \t,;|"')]
        table = _read_text(lines, required) if kind == "ascii.csv" else Table.read(lines, format=kind)
    for name, aliases in {**required, **(optional or {})}.items():
        matches = [[found for found in table.colnames if _key(found) == alias] for alias in aliases]
        if best := next(filter(None, matches), None):
            if len(best) > 1 or f"{best[0]}_1" in table.colnames:
                raise InputError(f"It has more than one column {name}. Keep one.")
            table[best[0]].meta["label"] = best[0]
            table.rename_column(best[0], name)
        elif name in required:
            raise InputError(f"It has no column {' or '.join(aliases)}. It needs {', '.join(required)}.")
    return table


def _key(label: str) -> str:
    """A column's name without its case, its quotes, or a unit in brackets."""
    return re.sub(r"[ -]+", "_", re.sub(r"[(\[].*", "", label).strip(" \t\"'#").lower())


def _read_text(lines: list[str], required: Names) -> Table:
    """The table under the first line that names the columns, with that line's separator."""
    for number, line in enumerate(lines[:1000]):
        for delimiter in DELIMITERS:
            keys = {_key(word) for word in line.split(delimiter)}
            if all(keys.intersection(aliases) for aliases in required.values()):
                rows = [row for row in lines[number + 1 :] if DATA_ROW.match(row) and row != line]
                rows = [line.lstrip("# "), *rows]
                rows = rows if delimiter else [" ".join(row.split()) for row in rows]
                return Table.read(rows, format="ascii.csv", delimiter=delimiter or " ", guess=False)
    names = ", ".join(" or ".join(aliases) for aliases in required.values())
    raise InputError(f"No line names the columns {names}. Add that header.")


def numbers(column: Column, *, gaps: bool = False) -> FloatArray:
    """A column as float64. Empty cells are NaN if `gaps` are allowed."""
    if column.ndim != 1 or (np.ma.is_masked(column) and not gaps):
        raise InputError(f"The column {column.name} does not have one value in every row. Fill it in.")
    if column.dtype.kind not in "biuf":
        words = np.ma.compressed(column).astype(str)
        word = next((word for word in words if not re.fullmatch(r"[-+]?\d*\.?\d*([eE][-+]?\d+)?", word)), words[0])
        raise InputError(
            f"The column {column.name} holds {str(word)!r}. Write plain numbers, with a point for decimals."
        )
    return np.array(np.ma.filled(np.ma.asarray(column).astype(float), np.nan))


def in_unit(column: Column, unit: str) -> FloatArray:
    """A column converted to `unit` from that in its metadata, or in brackets after its name, if any."""
    import astropy.units as u

    bracketed = re.search(r"[(\[](.+)[)\]]", column.meta.get("label", ""))
    text = str(column.unit or (bracketed[1] if bracketed else unit)).strip()
    spelled = {"a": "angstrom", "å": "angstrom", "aa": "angstrom", "j2000": "deg"}
    try:
        return numbers(column) * u.Unit(spelled.get(text.lower(), text.lower().removesuffix("s"))).to(unit)
    except InputError:
        raise
    except (ValueError, TypeError):
        raise InputError(f"The column {column.name} is in {text!r}. Give it in {unit}.") from None
