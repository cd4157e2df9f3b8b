"""Tables with a user's own mean flux, biases or power for the forest."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError
from lyamap.forest.description import Forest
from lyamap.forest.tables import AXES
from lyamap.io.columns import numbers, one_meaning, stated_unit
from lyamap.io.reading import reading
from lyamap.io.table import find_columns, read_table

MOST_BYTES = 5_000_000
COLUMNS = {
    "redshift": ("redshift", "z"),
    "k": ("k", "wavenumber"),
    "mu": ("mu",),
    "mean_flux": ("mean_flux", "f_mean", "fbar"),
    "bias": ("bias", "b"),
    "beta": ("beta",),
    "power": ("power", "p3d"),
    "power_1d": ("power_1d", "p1d"),
}


def read_forest(paths: str | Path | Iterable[str | Path], **values: float | None) -> Forest:
    """Read your own tables of the forest.

    Parameters
    ----------
    paths
        One table or several, each with a column `redshift`. Its other columns are any of
        `mean_flux`, `bias` and `beta`; or `k` in h/Mpc, `mu` and `power` in (Mpc/h)^3; or `k` in
        s/km and `power_1d` in km/s.
    **values
        Any of the `bias`, `beta`, `mean_flux` and `redshift` of `Forest`.

    Returns
    -------
    Forest
        The measured forest, changed to match the tables.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> np.savetxt("flux.txt", [[2.0, 0.87], [3.0, 0.68]], header="z mean_flux")
    >>> lyamap.read_forest("flux.txt").mean_flux_at([2, 3]).round(2).tolist()
    [0.87, 0.68]
    """
    tables = []
    for path in map(Path, [paths] if isinstance(paths, str | Path) else paths):
        with reading(path):
            tables.append(_columns(path))
            Forest(tables=tuple(tables))
    given = {name: value for name, value in values.items() if value is not None}
    return replace(Forest(tables=tuple(tables)), **given)  # type: ignore[arg-type]


def _columns(path: Path) -> dict[str, FloatArray]:
    table = read_table(path, {"redshift": COLUMNS["redshift"]}, largest=MOST_BYTES)
    found = {name: find_columns(table, aliases) for name, aliases in COLUMNS.items()}
    found = {name: columns for name, columns in found.items() if columns}
    if not found.keys() & AXES.keys():
        raise InputError(f"It has none of the columns {', '.join(AXES)}. Name one.")
    if {"power", "power_1d"} <= found.keys():
        raise InputError("It has both power and power_1d, whose k differ. Give each its own table.")
    if "k" in found and (unit := stated_unit(found["k"][0])):
        wanted, parts = ("s/km", ("km",)) if "power_1d" in found else ("h/Mpc", ("h", "mpc"))
        if not all(part in unit.lower() for part in parts):
            raise InputError(f"k is in {unit!r}. Give it in {wanted}.")
    return {name: one_meaning(name, columns, numbers) for name, columns in found.items()}
