"""Footprints as people keep them: a list of nested HEALPix pixels, or a HEALPix map."""

import math
import re
from pathlib import Path

import numpy as np
from astropy.table import Table
from astropy_healpix import HEALPix

from lyamap.cone.footprint import PixelSet, require_nside
from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.errors import InputError
from lyamap.io.columns import numbers, one_meaning
from lyamap.io.reading import reading
from lyamap.io.table import FITS, extension, find_columns, read_table

PIXELS = {"pixel": ("pixel", "pix", "pixnum", "hpxpixel", "healpix", "ipix", "hpix")}
LARGEST_FILE = 5e8  # bytes
MOST_NSIDE = 8192


def read_footprint(path: Path, nside: int) -> PixelSet:
    """The footprint in a file. A list's pixels are of this `nside`, unless it states its own."""
    with reading(path):
        table = read_table(path, PIXELS, headerless=True, largest=LARGEST_FILE)
        title = " ".join(map(str, [*table.meta.get("comments", []), *table.colnames]))
        stated = re.findall(r"nside\W*(\d+)", title, re.I) or re.findall(
            r"nside_?(\d+)", path.name, re.I
        )
        nside = int(table.meta.get("nside", stated[0] if stated else nside))
        ordering = str(
            table.meta.get("ordering", "ring" if re.search(r"\bring\b", title, re.I) else "")
        )
        if (
            str(table.meta.get("coordsys", "C")).upper()[:1] in ("G", "E")
            and "EQ" not in str(table.meta.get("coordsys")).upper()
        ):
            raise InputError("It is not in equatorial coordinates. Rotate the map to those.")
        if listed := find_columns(table, PIXELS["pixel"]):
            if len(table.columns) > 1 and table.meta.get("is_headerless"):
                raise InputError(
                    f"It has {len(table.columns)} columns and no header. "
                    "List one pixel on each line, or name their column pixel."
                )
            values = one_meaning("the pixel", listed, numbers)
            if _is_map(values):
                pixels, nside = _mapped(values, ordering)
            else:
                pixels = _listed(table, values, nside, extension(path) in FITS)
        else:
            pixels, nside = _mapped(np.ravel(table.columns[0]), ordering)
        if ordering.strip().lower().startswith("ring"):
            pixels = HEALPix(nside).ring_to_nested(pixels)
        if not len(pixels):
            raise InputError("It covers no part of the sky. List some pixels.")
    return PixelSet(np.unique(pixels), nside)


def _is_map(values: FloatArray) -> bool:
    """A list of pixels would not repeat most of its values."""
    return _map_nside(values) > 0 and len(np.unique(values)) < len(values) / 2


def _map_nside(values: FloatArray) -> int:
    nside = math.isqrt(len(values) // 12)
    return nside if 12 * nside**2 == len(values) and nside.bit_count() == 1 else 0


def _mapped(values: FloatArray, ordering: str) -> tuple[IntArray, int]:
    """The pixels in which a whole-sky map is above 0."""
    if not _map_nside(values) or values.dtype.kind not in "biuf":
        raise InputError(
            "It is neither a HEALPix map nor a list with a column named pixel. Give one of those."
        )
    if not ordering:
        raise InputError(
            "It is a HEALPix map that does not state its ORDERING. "
            "Save it as FITS with that key, or list its nested pixels."
        )
    return np.flatnonzero(np.ma.filled(values > 0, False)), _map_nside(values)


def _listed(table: Table, values: FloatArray, nside: int, is_fits: bool) -> IntArray:
    require_nside(nside, MOST_NSIDE)
    wrong = values[(values != np.floor(values)) | (values < 0) | (values >= 12 * nside**2)]
    if len(wrong):
        raise InputError(
            f"It lists {wrong[0]:g}, which is no pixel of nside {nside}. "
            'State its own in a first line such as "# nside = 64".'
        )
    if is_fits and table.meta.get("indxschm") == "EXPLICIT" and len(table.columns) > 1:
        values = values[np.ma.filled(table.columns[1] > 0, False)]  # a partial map
    return values.astype(np.int64)
