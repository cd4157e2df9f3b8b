"""Catalogues: astropy tables in the format that the extension names."""

import re
import warnings
from pathlib import Path

import numpy as np
from astropy.table import Column, Table

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError
from lyamap.core.fields import CONTRAST, Quantity, checked
from lyamap.io.output import staged_file

FORMATS = {".fits": "fits", ".ecsv": "ascii.ecsv", ".csv": "ascii.csv"}
COLUMNS = {"x": CONTRAST, "y": CONTRAST, "z": CONTRAST, "radius": Quantity("Mpc/h", 0, remedy="Give radii in Mpc/h.")}
LARGEST_FILE = 1e9  # bytes


def catalogue_format(path: Path) -> str:
    """Astropy's name for the format of a catalogue file."""
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path} does not end in a catalogue format. Use {', '.join(FORMATS)}.")
    return FORMATS[path.suffix.lower()]


def write_catalogue(catalogue: Table, path: Path, overwrite: bool) -> None:
    """Write a catalogue. CSV has no place for its settings."""
    with staged_file(path, overwrite) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Keyword name")  # long names become HIERARCH cards, which is as intended
        catalogue.write(scratch, format=catalogue_format(path))


def read_catalogue(path: str | Path) -> Table:
    """Read a table with the columns x, y, z and radius in Mpc/h, in any letter case."""
    path = Path(path)
    kind = catalogue_format(path)
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InputError(f"It is larger than {LARGEST_FILE / 1e9:g} GB. Split it.")
        table = _read_text(path.read_text("utf-8-sig")) if kind == "ascii.csv" else Table.read(path, format=kind)
        names = {name.strip().lower(): name for name in table.colnames}
        if missing := [name for name in COLUMNS if name not in names]:
            raise InputError(f"It has no column {', '.join(missing)}. A catalogue needs {', '.join(COLUMNS)}.")
        for name, quantity in COLUMNS.items():
            table.rename_column(names[name], name)
            table[name] = _numbers(table[name], quantity)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"{path} cannot be read ({str(error).splitlines()[0]}).\nCheck the path, and save text as UTF-8."
        ) from error
    return table


def _read_text(text: str) -> Table:
    """The table under the first line that names the columns, with that line's separator."""
    lines = [line for line in text.splitlines() if re.search(r"\w", line)]
    for number, line in enumerate(lines):
        for delimiter in ",;\t| ":
            if set(COLUMNS) <= {word.strip(' "#').lower() for word in line.split(delimiter)}:
                rows = [row for row in lines[number + 1 :] if not row.lstrip().startswith("#") and row != line]
                return Table.read([line.lstrip("# "), *rows], format="ascii.csv", delimiter=delimiter, guess=False)
    raise InputError(f"No line names the columns {', '.join(COLUMNS)}. Add that header.")


def _numbers(column: Column, quantity: Quantity) -> FloatArray:
    if np.ma.is_masked(column) or column.ndim != 1:
        raise InputError(f"The column {column.name} does not have one value in every row. Fill it in.")
    if column.dtype.kind in "SU":
        word = next((str(word) for word in column if not re.fullmatch(r"[-+.\deE]+", str(word))), str(column[0]))
        raise InputError(f"The column {column.name} holds {word!r}. Write plain numbers, with a point for decimals.")
    return checked(column.name, column, quantity, np.float64) if len(column) else np.zeros(0)
