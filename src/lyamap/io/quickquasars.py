"""Transmission files for desisim's quickquasars, and the quasar catalogues that they are made for."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.table import Table
from astropy_healpix import HEALPix
from isal import igzip

from lyamap.core.cosmology import LYMAN_ALPHA
from lyamap.core.errors import InputError
from lyamap.core.fields import Quantity
from lyamap.core.forests import DEC, RA
from lyamap.io.catalogue import read_catalogue
from lyamap.io.forest_table import identities
from lyamap.io.output import staged
from lyamap.io.reading import reading
from lyamap.tomography.quasars import Quasars, Transmission

COLUMNS = {"ra": RA, "dec": DEC, "redshift": Quantity("1", 0, 7, "Give quasar redshifts from 0 to 7.")}
ALIASES = {"ra": ("ra", "target_ra"), "dec": ("dec", "target_dec"), "redshift": ("redshift", "z", "z_qso", "z_qso_rsd")}
IDS = ("mockid", "id", "targetid", "los_id", "thing_id")


def read_quasars(path: Path) -> Quasars:
    """A table of ra and dec in degrees, redshift, and perhaps an ID."""
    table = read_catalogue(path, COLUMNS, ALIASES)
    with reading(path):
        names = {name.strip().lower(): name for name in table.colnames}
        given = next((identities(table[names[name]]) for name in IDS if name in names), None)
        ids = np.arange(1, len(table) + 1) if given is None else given.get("id", np.zeros(0))
        if len(table) == 0 or len(np.unique(ids)) < len(table):
            raise InputError("It is empty, or its IDs are not distinct whole numbers. Give each quasar its own.")
    ra, dec, redshift = (np.asarray(table[name]) for name in COLUMNS)
    return Quasars(ra % 360, dec, redshift, redshift, ids)


def write_transmissions(
    quasars: Quasars, transmission: Transmission, nside: int, cards: Mapping[str, Any], folder: Path, overwrite: bool
) -> int:
    """Write a file for each nested HEALPix pixel that has quasars, in place of any earlier ones; return their count."""
    if nside not in 2 ** np.arange(11):
        raise InputError(f"nside is {nside}. Give a power of 2, up to 1024.")
    pixel = HEALPix(nside, "nested").lonlat_to_healpix(quasars.ra * u.deg, quasars.dec * u.deg)
    names = {int(one): f"{one // 100}/{one}/transmission-{nside}-{one}.fits.gz" for one in np.unique(pixel)}
    earlier = [path.relative_to(folder).as_posix() for path in folder.glob("*/*/transmission-*.fits.gz")]
    with staged(folder, overwrite, list(dict.fromkeys([*names.values(), *earlier]))) as scratch:
        for one, name in names.items():
            header = fits.Header({"HPXNSIDE": nside, "HPXPIXEL": one, "HPXNEST": True, "LYA": LYMAN_ALPHA, **cards})
            ra, dec, redshift, true, ids = (values[pixel == one] for values in vars(quasars).values())
            metadata = Table({"RA": ra, "DEC": dec, "Z": redshift, "Z_noRSD": true, "MOCKID": ids.astype(np.int64)})
            hdus = [
                fits.PrimaryHDU(),
                fits.BinTableHDU(metadata.as_array(), header, "METADATA"),
                fits.ImageHDU(transmission.wavelength, header, "WAVELENGTH"),
                fits.ImageHDU(transmission(ra, dec, redshift), header, "F_LYA"),
            ]
            fits.HDUList(hdus).writeto(content := io.BytesIO())
            (scratch / name).parent.mkdir(parents=True)
            (scratch / name).write_bytes(igzip.compress(content.getbuffer(), 1, mtime=0))
    return len(names)
