"""Tables of the linear power spectrum."""

import re
from pathlib import Path

import astropy.units as u
import numpy as np
from astropy.table import Column, Table

from lyamap.core.errors import InputError
from lyamap.io.columns import LITTLE_H, numbers, one_meaning, parse_unit, stated_unit
from lyamap.io.reading import reading
from lyamap.io.table import find_columns, name_of, read_table
from lyamap.simulation.linear_spectrum import Spectrum, Stated

MOST_BYTES = 10_000_000
COLUMNS = {
    "k": ("k", "k/h", "kh", "wavenumber"),
    "P": ("p", "pk", "power", "p_lin", "pk_lin", "p_linear", "p_m", "matter_power"),
}
LENGTH_POWERS = {"k": -1, "P": 3}
VALUE = r"(\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)"
REDSHIFT = re.compile(rf"(?:\bz\s*[=:]|\bat z|\bredshift\s*[=:]?)\s*{VALUE}", re.IGNORECASE)
SCALE_FACTOR = re.compile(rf"(?:\ba\s*=|\bscale factor\s*[=:]?)\s*{VALUE}", re.IGNORECASE)
PROSE_UNIT = (
    r"\b{}(?:\(k\))?\s*(?:\[([^\]]*Mpc[^\]]*)\]"  # as in "k [h/Mpc]"
    r"|(?:is )?in (?:units of )?((?:h )?[^\s,;]*Mpc[^\s,;]*))"  # as in "k is in h/Mpc"
)


def read_spectrum(path: str | Path) -> Spectrum:
    """Read a table of the linear matter power spectrum.

    Parameters
    ----------
    path
        A table whose columns k and P are those of these names, or else the first two. It is taken
        at the redshift and in the units that its title or its header states, and otherwise at
        z = 0, in h/Mpc and (Mpc/h)^3.

    Returns
    -------
    Spectrum
        Today's spectrum, with k in h/Mpc and P in (Mpc/h)^3.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> np.savetxt("power.txt", [[0.01, 2e4], [0.1, 5e3], [1, 70]], header="k P")
    >>> lyamap.read_spectrum("power.txt").power.round().tolist()
    [20000.0, 5000.0, 70.0]
    """
    path = Path(path)
    with reading(path):
        table = read_table(path, COLUMNS, headerless=True, largest=MOST_BYTES)
        columns = {name: find_columns(table, aliases) for name, aliases in COLUMNS.items()}
        k, power = (one_meaning(name, found, numbers) for name, found in columns.items())
        if np.any(np.diff(k) < 0) and np.any(np.diff(k) > 0):  # a title of numbers looks like a row
            Spectrum(k, power, str(path))  # a fault that this finds is the better one to report
            raise InputError(
                "It has k neither rising nor falling. Sort the rows, and start any title with #."
            )
        title = "\n".join([*table.meta.get("comments", []), *table.colnames])
        k_factor, k_h = _unit("k", columns["k"][0], title)
        power_factor, power_h = _unit("P", columns["P"][0], title)
        if power_h is None and k_h is not None:
            power_h = -3 * k_h  # both follow one convention, unless each states its own
        if k_h is None and power_h is not None:
            k_h = -power_h / 3
        h_powers = None if k_h is None else (k_h, power_h or 0)
        stated = Stated(_redshift(table, title), h_powers)
        return Spectrum.of_table(k * k_factor, power * power_factor, stated, str(path))


def _unit(name: str, column: Column, title: str) -> tuple[float, float | None]:
    """The factor that turns a column's lengths into Mpc, and the power of h that its unit has."""
    text = stated_unit(column)
    if text is None and (prose := re.search(PROSE_UNIT.format(name), title, re.IGNORECASE)):
        text = (prose[1] or prose[2]).rstrip(".")
    if text is None and (name_of(column.name) in ("k/h", "kh") or f"{name}/h" in title):
        text = "h/Mpc"  # as CAMB labels it
    if text is None:
        return 1.0, None
    unit = parse_unit(text)
    if unit is not None:
        h_power = dict(zip(unit.bases, unit.powers, strict=True)).get(LITTLE_H, 0)
        length = unit / LITTLE_H**h_power
        if length.is_equivalent(u.Mpc ** LENGTH_POWERS[name]):
            return length.to(u.Mpc ** LENGTH_POWERS[name]), h_power
    raise InputError(f"{name} is in {text!r}. Give k in h/Mpc, and P in (Mpc/h)^3.")


def _redshift(table: Table, title: str) -> float | None:
    found = {float(text.replace(",", ".")) for text in REDSHIFT.findall(title)}
    factors = {float(text.replace(",", ".")) for text in SCALE_FACTOR.findall(title)}
    found = found or {1 / factor - 1 for factor in factors if 0 < factor <= 1}
    for name in ("z", "redshift"):
        found.update(value for column in find_columns(table, [name]) for value in numbers(column))
        if isinstance(table.meta.get(name), int | float):
            found.add(table.meta[name])
    if len(found) > 1:
        listed = ", ".join(f"{value:g}" for value in sorted(found)[:5])
        raise InputError(f"It mentions the redshifts {listed}. State only that of the spectrum.")
    return float(found.pop()) if found else None
