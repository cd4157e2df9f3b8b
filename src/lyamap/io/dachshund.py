"""dachshund's configuration and pixel files, and CLAMATO's pixels on the sky."""

import re
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError, require_positive
from lyamap.core.forests import REDSHIFT
from lyamap.core.machine import require_memory
from lyamap.io.reading import reading

ROW, COUNT = 40, 4  # bytes
LARGEST_CONFIG = 1e6  # bytes
ENTRY = re.compile(r"([\w.-]*)\s*([=:,;]?)\s*(.*)")
VALUE = re.compile(r"""("[^"]*"|'[^']*'|\S*)\s*(.*)""")
CONTINUES = re.compile(r"^([-+*/^x\u00d7.,]|e[-+]?)?\s*\(?\.?\d|^[*^]|^/(?!/)|=")
WORDS = {"true": 1, "yes": 1, "on": 1, "false": 0, "no": 0, "off": 0}


@dataclass(frozen=True)
class Config:
    """dachshund's keys and their defaults. Lengths are in Mpc/h.

    The one departure is that every pixel is read if `num_pixels` is not given.
    """

    lx: float = 10.0
    ly: float = 10.0
    lz: float = 10.0
    map_nx: int = 10
    map_ny: int = 10
    map_nz: int = 10
    num_pixels: int = 0
    corr_var_s: float = 1.0
    corr_l_perp: float = 1.0
    corr_l_para: float = 1.0
    solve_via_pcg: int = 1
    pcg_max_iter: int = 100
    pcg_step_r: int = 50
    pcg_tol: float = 1.0
    option_map_covar: int = 0
    option_noise_covar: int = 0
    pixel_data_path: str = "pixel_data.bin"
    map_path: str = "map.bin"


def read_config(path: Path) -> Config:
    """Read `key = value` lines.

    A title is ignored, and so are words after a number. A key that repeats takes its last value.
    """
    kinds = {key.name: type(key.default) for key in fields(Config)}
    values = {}
    with reading(path):
        if path.stat().st_size > LARGEST_CONFIG:
            raise InputError(
                f"It is larger than {LARGEST_CONFIG / 1e6:g} MB. "
                "Give dachshund's configuration file."
            )
        for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
            content = re.sub(r"(^|\s)#.*", "", line).strip()
            key, mark, text = ENTRY.fullmatch(content).groups()  # type: ignore[union-attr]
            if key.lower() in kinds:
                key = key.lower()
                values[key] = _value(f"Line {number}: {key}", text, kinds[key], key)
            elif "=" in content or _looks_like_entry(key, mark, text, bool(values)):
                raise InputError(
                    f"Line {number} has the unknown key {content.partition('=')[0].strip()[:40]}.\n"
                    f"Use one of: {', '.join(kinds)}. Start a remark with #."
                )
        if not values:
            raise InputError("It sets none of dachshund's keys. Give lines such as map_nx = 60.")
    return Config(**values)  # type: ignore[arg-type]


def _looks_like_entry(key: str, mark: str, text: str, after_entries: bool) -> bool:
    """Whether a line without an equals sign is more than a title."""
    one_value = bool(re.fullmatch(r"[-+.]?\d\S*|\S+\.bin", text))
    return ("_" in key and bool(text)) or (one_value and bool(mark or after_entries))


def _value(name: str, typed: str, kind: type, key: str) -> float | str:
    """One key's value. As in dachshund, words may follow a number, but not sums or another key."""
    text, rest = VALUE.fullmatch(typed).groups()  # type: ignore[union-attr]
    text = text.strip("\"'")
    if kind is str and text:
        if rest.strip(" ,;"):
            raise InputError(
                f"{name} is {typed!r}. Put a path with spaces in quotes, and a remark after #."
            )
        return text
    text, _, remark = text.partition("#")
    if not remark and CONTINUES.search(rest):
        raise InputError(
            f"{name} is {typed!r}. Give one plain number on the line, and a remark after #."
        )
    switch = key.startswith(("option", "solve"))
    digits = text.rstrip(",;")
    try:
        value = float(WORDS.get(text.lower(), digits) if switch else digits)
    except ValueError:
        raise InputError(
            f"{name} is {text!r}. Give a value; write numbers with a point for decimals."
        ) from None
    require_positive(name, value, or_zero=switch or key.startswith("pcg"))
    if kind is int and not value.is_integer():
        raise InputError(f"{name} is {text}. Give a whole number.")
    return kind(value)


def read_pixels(path: Path) -> FloatArray:
    """The float64 values of a pixel file, five to a row, after any leading count of the rows."""
    size = path.stat().st_size
    count, extra = divmod(size, ROW)
    if count == 0 or extra not in (0, COUNT) or (extra and np.fromfile(path, "<i4", 1)[0] != count):
        raise InputError(
            f"Its {size} bytes are not rows of five float64 values, "
            "with or without a leading count.\n"
            "Give a whole dachshund or CLAMATO pixel file, or a table that ends in .csv, "
            ".ecsv or .fits."
        )
    require_memory("Reading it", 4.0 * size, "Split it.")
    values = np.fromfile(path, "<f8", offset=extra).reshape(count, 5)
    # Bytes of another type or order show up as numbers of absurd size.
    sizes = abs(values[np.isfinite(values) & (values != 0)])
    absurd = np.count_nonzero((sizes < 1e-30) | (sizes > 1e30))
    large = np.count_nonzero(sizes > 1e6)
    if absurd > 0.3 * len(sizes) or large > 0.05 * len(sizes):
        raise InputError(
            "Its values are not plausible. Store little-endian float64, with lengths in Mpc/h."
        )
    return values


def sky_columns(values: FloatArray) -> FloatArray | None:
    """The values as whole columns of RA, Dec, redshift, sigma and delta, if that makes sense."""
    columns = values.reshape(5, -1)
    ra, dec, redshift, sigma, _ = columns
    in_forest = (redshift >= 1) & (redshift <= REDSHIFT.highest)
    plausible = np.all((abs(ra) <= 360) & (abs(dec) <= 90) & in_forest) and np.mean(sigma < 0) < 0.1
    return columns if plausible and len(values) > 4 else None
