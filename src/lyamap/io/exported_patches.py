"""Skewers through a user's box, in a folder that several patches of sky may share.

The column PATCH names the patch that each skewer belongs to. A run replaces only its own patch's.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lyamap.cone.footprint import pixel_of, require_nside
from lyamap.core.errors import InputError
from lyamap.io import quickquasars as files
from lyamap.io.output import Output, locked, scratch_in
from lyamap.survey.quasars import Transmission, patch_name
from lyamap.survey.transmissions import Absorbers, Quasars


def write_patch(
    quasars: Quasars,
    transmission: Transmission,
    nside: int,
    cards: Mapping[str, Any],
    folder: Path,
    overwrite: bool,
) -> dict[Path, int]:
    """Write the skewers in a file for each nested HEALPix pixel; return how many each file got."""
    require_nside(nside)
    patch = patch_name(transmission.frame).encode()
    pixel = pixel_of(quasars.ra, quasars.dec, nside)
    pixels = {files.transmission_name(n, nside): int(n) for n in np.unique(pixel)}
    Output(folder, pixels, overwrite=True).require_free(pixels)
    with scratch_in(folder, folder) as scratch, locked(folder):
        earlier = _earlier_skewers(folder)
        replaced = [name for name, rows in earlier.items() if np.any(rows["PATCH"] == patch)]
        Output(folder, earlier, overwrite).require_free(replaced)
        others = _other_quasars(earlier, patch, quasars, folder)
        masters = [files.MASTER, files.MASTER_DLA]
        own_masters = files.own_masters(folder) if earlier else []
        output = Output(folder, [*earlier, *own_masters], overwrite=True)
        output.require_free([*pixels, *masters])
        written = []
        for name in dict.fromkeys([*pixels, *replaced]):
            skewers = transmission(quasars[pixel == pixels.get(name, -1)])
            patches = np.full(len(skewers.quasars), patch, "S16")
            if name in earlier:
                kept = earlier[name]["PATCH"] != patch
                skewers = files.read_skewers(folder / name)[kept].followed_by(skewers)
                patches = np.append(earlier[name]["PATCH"][kept], patches)
            if len(patches):
                _, resolution, number = name.removesuffix(".fits.gz").rsplit("-", 2)
                header = {"HPXNSIDE": int(resolution), "HPXPIXEL": int(number), **cards}
                files.write_skewers(scratch / name, skewers, header, {"PATCH": patches})
                written.append(name)
        everyone = Quasars.joined([others, quasars])
        cosmology = transmission.frame.background
        files.write_masters(scratch, everyone, Absorbers.joined([]), nside, cosmology)
        output.move_in(scratch, written + masters, set(replaced) - set(written))
    return {folder / name: int(np.sum(pixel == number)) for name, number in pixels.items()}


def _earlier_skewers(folder: Path) -> dict[str, np.ndarray]:
    """The METADATA of each file in the folder that was exported in this way."""
    tables = {}
    for path in folder.glob("*/*/transmission-*.fits.gz"):
        header, rows = files.read_metadata(path)
        if header.get("CREATOR") == "lyamap" and "PATCH" in (rows.dtype.names or ()):
            tables[path.relative_to(folder).as_posix()] = rows
    return tables


def _other_quasars(
    earlier: Mapping[str, np.ndarray], patch: bytes, quasars: Quasars, folder: Path
) -> Quasars:
    """The quasars of the folder's other patches, which may share no ID with these."""
    parts = []
    for name, rows in earlier.items():
        others = rows[rows["PATCH"] != patch]
        shared = np.intersect1d(others["MOCKID"], quasars.id)
        if len(shared):
            raise InputError(
                f"{folder / name} already has the ID {shared[0]}, in another patch.\n"
                "Give each quasar its own ID and one patch, or write to another folder."
            )
        parts.append(Quasars(*(others[column] for column in files.QUASAR_COLUMNS)))
    return Quasars.joined(parts)
