"""Text tables of the linear power spectrum."""

import re
from pathlib import Path

import numpy as np

from lyamap.core.errors import InputError
from lyamap.io.reading import reading
from lyamap.simulation.spectrum import Spectrum

MOST_BYTES = 10_000_000
SEPARATOR = re.compile(r"\s*[,;|]\s*|\s+")
COMMENT = re.compile(r"[#%!]|//")
DECIMAL_COMMA = re.compile(r"\d,\d[^\s;,]*[\s;]+\d|\d[\s;]+\d+,\d")
REMEDY = "Give k in h/Mpc, then P in (Mpc/h)^3, on each line."


def read_spectrum(path: str | Path) -> Spectrum:
    """Read k in h/Mpc and today's P in (Mpc/h)^3 from the first two columns of a UTF-8 table.

    Spaces, tabs, commas, semicolons or bars may part the columns. Comments, empty rows and titles are skipped.
    """
    rows: list[list[float]] = []
    for number, line in enumerate(_text(Path(path)).splitlines(), 1):
        content = COMMENT.split(line, 1)[0].replace('"', "").strip(" \t|")
        cells = SEPARATOR.split(content)
        values = _numbers(cells[:2])
        if not any(cells) or (not rows and len(values) < 2):
            continue
        if DECIMAL_COMMA.search(content):
            raise InputError(f"{path}, line {number}, has decimal commas: {content[:60]!r}. Write decimal points.")
        if len(values) < 2:
            raise InputError(f"{path}, line {number}, is not two numbers: {content[:60]!r}.\n{REMEDY}")
        rows.append(values)
    if not rows:
        raise InputError(f"{path} has no rows of numbers.\n{REMEDY}")
    k, power = np.array(rows).T
    table = Spectrum(k, power, str(path))
    if np.any(np.diff(k) < 0) and np.any(np.diff(k) > 0):  # a title made of numbers would pass for a row
        raise InputError(f"{path} has k neither rising nor falling. Sort the rows, and start any title with #.")
    return table


def _text(path: Path) -> str:
    with reading(path):
        if (size := path.stat().st_size) > MOST_BYTES:
            raise InputError(f"{path} has {size:,} bytes, but a spectrum may have {MOST_BYTES:,}. Keep fewer rows.")
        return path.read_text("utf-8-sig")


def _numbers(cells: list[str]) -> list[float]:
    """The cells as numbers, Fortran's 1D+02 included, or nothing if any is not one."""
    try:
        return [float(cell.lower().replace("d", "e")) for cell in cells]
    except ValueError:
        return []
