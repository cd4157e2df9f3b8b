"""Users' tables of pixels to mask, and of known absorbers."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from astropy.table import Table
from numpy.typing import NDArray

from lyamap.core.errors import InputError
from lyamap.io.columns import identities, in_unit, one_meaning
from lyamap.io.reading import reading
from lyamap.io.table import find_columns, name_of, read_table

IDS = ("id", "los_id", "targetid", "thing_id", "mockid", "name")
UNITS = {"wavelength": "Angstrom", "rest_wavelength": "Angstrom", "redshift": "1", "depth": "Mpc/h"}
RANGES = {f"{name}_{end}": unit for name, unit in UNITS.items() for end in ("min", "max")}
PLACES = ("redshift", "z_dla", "z_dla_rsd", "z_abs")
LOG_COLUMNS = ("log_column", "log_nhi", "nhi", "n_hi_dla")


def read_masks(path: Path) -> dict[str, NDArray[Any]]:
    """The columns of a table of masks, under the names that `reconstruct` takes."""
    with reading(path):
        table = read_table(path, {"any": (*IDS, "sightline", *RANGES)})
        # Were such a range passed over, its whole sightline would be masked.
        for label in table.colnames:
            is_end = name_of(label).endswith(("min", "max"))
            if is_end and name_of(label) not in map(name_of, RANGES):
                raise InputError(
                    f"The column {label} is no known range. Use one of: {', '.join(RANGES)}."
                )
        return _columns(table, {name: ([name], unit) for name, unit in RANGES.items()})


def read_absorbers(path: Path) -> dict[str, NDArray[Any]]:
    """The columns of a catalogue of absorbers, under the names that `reconstruct` takes."""
    with reading(path):
        table = read_table(path, {"log_column": LOG_COLUMNS})
        wanted = {"redshift": (PLACES, "1"), "depth": (["depth"], "Mpc/h")}
        return _columns(table, {**wanted, "log_column": (LOG_COLUMNS, "1")})


def _columns(
    table: Table, wanted: Mapping[str, tuple[Sequence[str], str]]
) -> dict[str, NDArray[Any]]:
    """The sightlines that the rows name, and each column that is there, in its unit."""
    found = {}
    for name, (aliases, unit) in {**wanted, "sightline": (["sightline"], "1")}.items():
        if columns := find_columns(table, aliases):
            found[name] = one_meaning(name, columns, partial(in_unit, unit=unit))
    if columns := find_columns(table, IDS):
        found |= identities(columns[0])
    return found
