"""LyaCoLoRe's files, which desisim's quickquasars and picca read: transmissions and catalogues."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from isal import igzip_threaded

from lyamap.cone.footprint import pixel_of
from lyamap.core.arrays import FloatArray
from lyamap.core.cosmology import LYMAN_ALPHA, Cosmology
from lyamap.core.errors import InputError
from lyamap.io.fits_stream import extensions, name_of
from lyamap.io.reading import reading
from lyamap.numerics.threads import thread_count
from lyamap.survey.transmissions import Absorbers, Quasars, Rows, Skewers

MASTER, MASTER_DLA = "master.fits", "master_DLA.fits"
QUASAR_COLUMNS = ("RA", "DEC", "Z", "Z_noRSD", "MOCKID")  # in the order of the records' fields
MASTER_COLUMNS = ("RA", "DEC", "Z_QSO_RSD", "Z_QSO_NO_RSD", "MOCKID")
ABSORBER_COLUMNS = ("Z_DLA_NO_RSD", "Z_DLA_RSD", "N_HI_DLA", "MOCKID", "DLAID")
BLOCK = 2880  # bytes, in FITS
ROWS_AT_ONCE = 16
ROUNDING = 1e-3  # by which a flux may lie outside 0 to 1


def transmission_name(pixel: int, nside: int) -> str:
    """Where in a folder the skewers of a nested HEALPix pixel are kept."""
    return f"{pixel // 100}/{pixel}/transmission-{nside}-{pixel}.fits.gz"


def transmission_files(folder: Path) -> dict[int, Path]:
    """A folder's transmission files, gzipped or not, in order of their pixels."""
    files = {}
    for path in folder.glob("*/*/transmission-[0-9]*-[0-9]*.fits*"):
        if path.parent.name.isdigit():
            files[int(path.parent.name)] = path
    return dict(sorted(files.items()))


def required_files(folder: Path) -> dict[int, Path]:
    """`transmission_files`, of which there must be some."""
    if files := transmission_files(folder):
        return files
    raise InputError(
        f"{folder} holds no transmission files. Give a light cone's folder, or a file."
    )


def nside_of(files: Mapping[int, Path]) -> int:
    """The HEALPix resolution in these transmission files' names."""
    return int(next(iter(files.values())).name.split("-")[1])


def write_skewers(
    path: Path, skewers: Skewers, cards: Mapping[str, Any], columns: Mapping[str, Any] | None = None
) -> None:
    """Write a transmission file, with more header `cards` and `columns` for its quasars."""
    header = fits.Header({**cards, "HPXNEST": True, "LYA": LYMAN_ALPHA, "CREATOR": "lyamap"})
    quasars = _columns(skewers.quasars, QUASAR_COLUMNS) | dict(columns or {})
    fluxes = {"F_LYA": skewers.alpha, "F_LYB": skewers.beta, "F_METALS": skewers.metals}
    path.parent.mkdir(parents=True, exist_ok=True)
    threads = min(thread_count(), 8)
    with igzip_threaded.open(path, "wb", 1, threads=threads) as file:  # type: ignore[no-untyped-call]
        wavelength = fits.ImageHDU(skewers.wavelength, header, "WAVELENGTH")
        file.write(_bytes_of(_table(quasars, header, "METADATA"), wavelength))
        for name, flux in fluxes.items():
            file.write(fits.ImageHDU(flux, header, name).header.tostring().encode())
            for first in range(0, len(flux), ROWS_AT_ONCE):
                file.write(flux[first : first + ROWS_AT_ONCE].astype(">f4").tobytes())
            file.write(bytes(-flux.nbytes % BLOCK))
        absorbers = _table(_columns(skewers.absorbers, ABSORBER_COLUMNS), header, "DLA")
        file.write(_bytes_of(absorbers)[BLOCK:])


def read_metadata(path: Path) -> tuple[fits.Header, np.ndarray]:
    """The header and the rows of a file's METADATA, which are empty if it has none."""
    with reading(path):
        for header, rows in extensions(path):
            if name_of(header) == "METADATA":
                return header, np.array(rows)
    return fits.Header(), np.zeros(0)


def read_quasars(path: Path) -> Quasars:
    """A transmission file's quasars."""
    rows = read_metadata(path)[1]
    with reading(path):
        if not rows.dtype.names:
            raise InputError("It has no METADATA. Give a transmission file.")
        return Quasars(*_values(rows, QUASAR_COLUMNS))


def read_skewers(path: str | Path, beta: bool = True) -> Skewers:
    """Read a transmission file. Lines and absorbers that it lacks let all the light through.

    So does Lyman-beta if `beta` is not wanted, which saves a third of the memory.
    """
    with reading(Path(path)):
        found = extensions(Path(path), skipped=() if beta else ("F_LYB",))
        hdus = {name_of(header): content for header, content in found}
        alpha = hdus.get("F_LYA", hdus.get("TRANSMISSION"))
        if alpha is None or not {"METADATA", "WAVELENGTH"} <= hdus.keys():
            raise InputError("It lacks METADATA, WAVELENGTH or F_LYA. Give a transmission file.")
        quasars = Quasars(*_values(hdus["METADATA"], QUASAR_COLUMNS))
        wavelength = np.array(hdus["WAVELENGTH"], float)

        def flux(values: FloatArray | None) -> FloatArray:
            shape = len(quasars), len(wavelength)
            if values is None:
                return np.broadcast_to(np.float32(1), shape)
            if values.shape not in (shape, shape[::-1]):
                raise InputError("Its fluxes do not match its quasars. Make the file again.")
            lowest, highest = values.min(initial=1), values.max(initial=0)
            if not (lowest >= -ROUNDING and highest <= 1 + ROUNDING):
                raise InputError(
                    f"Its fluxes run from {lowest:g} to {highest:g}. "
                    "Give the transmission, from 0 to 1."
                )
            return np.asarray(values if values.shape == shape else values.T, np.float32)

        absorbers = Absorbers.joined([])
        if hdus.get("DLA") is not None:
            absorbers = Absorbers(*_values(hdus["DLA"], ABSORBER_COLUMNS))
        fluxes = flux(alpha), flux(hdus.get("F_LYB")), flux(hdus.get("F_METALS"))
    return Skewers(quasars, *fluxes, absorbers, wavelength)


def write_masters(
    folder: Path, quasars: Quasars, absorbers: Absorbers, nside: int, cosmology: Cosmology
) -> None:
    """Write the catalogues of all of a folder's quasars and absorbers."""
    quasars = quasars[np.argsort(quasars.id)]
    absorbers = absorbers[np.lexsort([absorbers.redshift, absorbers.quasar_id])]
    header = fits.Header({"NSIDE": nside, "OMEGA_M": cosmology.omega_m, "CREATOR": "lyamap"})
    catalogue = _columns(quasars, MASTER_COLUMNS)
    catalogue["PIXNUM"] = pixel_of(quasars.ra, quasars.dec, nside).astype(np.int32)
    catalogue["FILENUM"] = np.zeros(len(quasars), np.int32)
    redshift = np.linspace(0, 5, 1001)
    growth = cosmology.growth_factor(redshift)
    # V is the growth of velocities, which is 1 today, as D is.
    speed = growth * cosmology.growth_rate(redshift) / cosmology.length_per_velocity(redshift)
    history = {"R": cosmology.distance(redshift), "Z": redshift, "D": growth, "V": speed / speed[0]}
    tables = {"CATALOG": catalogue, "COSMO_COL": history, "COSMO_EXP": history}
    hdus = [_table(columns, header, name) for name, columns in tables.items()]
    (folder / MASTER).write_bytes(_bytes_of(*hdus))

    behind = np.searchsorted(quasars.id, absorbers.quasar_id)
    names = ("RA", "DEC", "Z_QSO_NO_RSD", "Z_QSO_RSD", "PIXNUM")
    columns = {name: catalogue[name][behind] for name in names}
    columns |= _columns(absorbers, ABSORBER_COLUMNS)
    (folder / MASTER_DLA).write_bytes(_bytes_of(_table(columns, header, "DLACAT")))


def read_masters(folder: Path) -> tuple[Quasars, Absorbers]:
    """The quasars and any absorbers in a folder's catalogues."""
    with reading(folder / MASTER):
        quasars = Quasars(*_values(_first_table(folder / MASTER), MASTER_COLUMNS))
    if not (folder / MASTER_DLA).exists():
        return quasars, Absorbers.joined([])
    with reading(folder / MASTER_DLA):
        return quasars, Absorbers(*_values(_first_table(folder / MASTER_DLA), ABSORBER_COLUMNS))


def own_masters(folder: Path) -> list[str]:
    """The catalogues in a folder that lyamap wrote."""
    own = []
    for name in (MASTER, MASTER_DLA):
        if (folder / name).is_file():
            with reading(folder / name), fits.open(folder / name) as file:
                own += [name for hdu in file[1:2] if hdu.header.get("CREATOR") == "lyamap"]
    return own


def _first_table(path: Path) -> Any:
    for header, rows in extensions(path):
        if "TFIELDS" in header:
            return rows
    raise InputError("It holds no table. Give a file in LyaCoLoRe's format.")


def _columns(rows: Rows, names: tuple[str, ...]) -> dict[str, Any]:
    return dict(zip(names, vars(rows).values(), strict=True))


def _values(table: Any, names: tuple[str, ...]) -> list[Any]:
    """A table's columns. Without a redshift that leaves out velocities, the observed one serves."""
    present = {name.upper(): name for name in table.dtype.names}
    if "Z" in present:
        present.setdefault("Z_NORSD", present["Z"])
    if missing := [name for name in names if name.upper() not in present]:
        raise InputError(f"It has no column {missing[0]}. Give a file in LyaCoLoRe's format.")
    return [np.array(table[present[n.upper()]], np.int64 if "ID" in n else float) for n in names]


def _table(columns: Mapping[str, Any], header: fits.Header, name: str) -> fits.BinTableHDU:
    layout = [(key, np.asarray(values).dtype) for key, values in columns.items()]
    return fits.BinTableHDU(np.rec.fromarrays(list(columns.values()), layout), header, name)


def _bytes_of(*hdus: Any) -> bytes:
    """A whole file of these extensions. Its first block is the empty primary HDU."""
    content = io.BytesIO()
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(content)
    return content.getvalue()
