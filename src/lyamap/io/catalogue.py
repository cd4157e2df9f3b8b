"""Catalogues: astropy tables in the format that the extension names."""

import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from astropy.table import Table

from lyamap.core.errors import InputError
from lyamap.core.fields import CONTRAST, Quantity, checked
from lyamap.io.output import staged_file
from lyamap.io.reading import reading
from lyamap.io.table import Names, in_unit, numbers, read_table

FORMATS = {".fits": "fits", ".ecsv": "ascii.ecsv", ".csv": "ascii.csv"}
COLUMNS = {"x": CONTRAST, "y": CONTRAST, "z": CONTRAST, "radius": Quantity("Mpc/h", 0, remedy="Give radii in Mpc/h.")}


def catalogue_format(path: Path) -> str:
    """Astropy's name for the format of a catalogue file."""
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path} does not end in a catalogue format. Use {', '.join(FORMATS)}.")
    return FORMATS[path.suffix.lower()]


def write_catalogue(catalogue: Table, path: Path, overwrite: bool) -> None:
    """Write a catalogue. CSV has no place for its settings."""
    with staged_file(path, overwrite) as scratch:
        write_table(catalogue, scratch, catalogue_format(path))


def write_table(table: Table, path: Path, kind: str) -> None:
    """Write a table in astropy's format `kind`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Keyword name")  # long names become HIERARCH cards, which is as intended
        table.write(path, format=kind)


def read_catalogue(path: str | Path, columns: Mapping[str, Quantity] = COLUMNS, aliases: Names | None = None) -> Table:
    """Read a table whose `columns`, in any letter case, are by default x, y, z and radius in Mpc/h."""
    path = Path(path)
    kind = catalogue_format(path)
    with reading(path):
        table = read_table(path, kind, {name: (aliases or {}).get(name, [name]) for name in columns})
        for name, quantity in columns.items():
            values = in_unit(table[name], "deg") if quantity.units == "deg" else numbers(table[name])
            table[name] = checked(name, values, quantity, np.float64) if len(table) else values
    return table
