"""Transmission files for desisim's quickquasars, in a folder that several patches of sky may share.

The column PATCH names the patch that each skewer belongs to. A run replaces only its own patch's.
"""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.table import Table, vstack
from astropy_healpix import HEALPix
from isal import igzip

from lyamap.core.arrays import FloatArray
from lyamap.core.cosmology import LYMAN_ALPHA
from lyamap.core.errors import InputError
from lyamap.io.output import Output, locked, scratch_in
from lyamap.io.reading import reading
from lyamap.survey.quasars import WAVELENGTH, Quasars, Transmission, patch_name


def write_transmissions(
    quasars: Quasars,
    transmission: Transmission,
    nside: int,
    cards: Mapping[str, Any],
    folder: Path,
    overwrite: bool,
) -> dict[Path, int]:
    """Write the skewers in a file for each nested HEALPix pixel; return how many each file got."""
    if nside not in 2 ** np.arange(11):
        raise InputError(f"nside is {nside}. Give a power of 2, up to 1024.")
    patch = patch_name(transmission.frame)
    rows = Table({"RA": quasars.ra, "DEC": quasars.dec, "Z": quasars.redshift})
    rows["Z_noRSD"] = quasars.cosmological_redshift
    rows["MOCKID"] = quasars.id.astype(np.int64)
    rows["PATCH"] = patch
    pixel = HEALPix(nside, "nested").lonlat_to_healpix(quasars.ra * u.deg, quasars.dec * u.deg)
    pixels = {f"{n // 100}/{n}/transmission-{nside}-{n}.fits.gz": int(n) for n in np.unique(pixel)}
    Output(folder, pixels, overwrite=True).require_free(pixels)
    with scratch_in(folder, folder) as scratch, locked(folder):
        earlier = _earlier_skewers(folder)
        replaced = [name for name, table in earlier.items() if np.any(table["PATCH"] == patch)]
        Output(folder, earlier, overwrite).require_free(replaced)
        _require_other_ids(rows, earlier, folder)
        output = Output(folder, earlier, overwrite=True)
        output.require_free(pixels)
        written = []
        for name in dict.fromkeys([*pixels, *replaced]):
            own = rows[pixel == pixels.get(name, -1)]
            flux = transmission(*(np.asarray(own[column]) for column in ("RA", "DEC", "Z")))
            header = {"HPXNSIDE": nside, "HPXPIXEL": pixels.get(name), "HPXNEST": True, **cards}
            if name in earlier:
                kept = np.asarray(earlier[name]["PATCH"] != patch)
                own = vstack([earlier[name][kept], own])
                with reading(folder / name), fits.open(folder / name) as file:
                    flux = np.vstack([file["F_LYA"].data[kept], flux])
                    for key in ("HPXNSIDE", "HPXPIXEL"):
                        header[key] = file["METADATA"].header[key]
            if len(own):
                _write(scratch / name, own, flux, header)
                written.append(name)
        output.move_in(scratch, written, set(replaced) - set(written))
    return {folder / name: int(np.sum(pixel == number)) for name, number in pixels.items()}


def _earlier_skewers(folder: Path) -> dict[str, Table]:
    """The METADATA of each transmission file that lyamap wrote in the folder."""
    tables = {}
    for path in folder.glob("*/*/transmission-*.fits.gz"):
        with reading(path), fits.open(path) as file:
            if "METADATA" in file and file["METADATA"].header.get("CREATOR") == "lyamap":
                tables[path.relative_to(folder).as_posix()] = Table(np.array(file["METADATA"].data))
    return tables


def _require_other_ids(rows: Table, earlier: Mapping[str, Table], folder: Path) -> None:
    for name, table in earlier.items():
        others = table[table["PATCH"] != rows["PATCH"][0]]
        shared = np.intersect1d(others["MOCKID"], rows["MOCKID"])
        if len(shared):
            raise InputError(
                f"{folder / name} already has the ID {shared[0]}, in another patch.\n"
                "Give each quasar its own ID and one patch, or write to another folder."
            )


def _write(path: Path, quasars: Table, flux: FloatArray, cards: Mapping[str, Any]) -> None:
    header = fits.Header({**cards, "LYA": LYMAN_ALPHA, "CREATOR": "lyamap"})
    quasars["PATCH"] = quasars["PATCH"].astype("S16")
    hdus = [
        fits.PrimaryHDU(),
        fits.BinTableHDU(quasars.as_array(), header, "METADATA"),
        fits.ImageHDU(WAVELENGTH, header, "WAVELENGTH"),
        fits.ImageHDU(flux, header, "F_LYA"),
    ]
    content = io.BytesIO()
    fits.HDUList(hdus).writeto(content)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(igzip.compress(content.getbuffer(), 1, mtime=0))
