"""The delta files of picca, in both flavours, and of QSOnic; and picca's correlation files."""

import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import fitsio
import numpy as np
from isal import igzip, isal_zlib
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.cosmology import LYMAN_ALPHA
from lyamap.core.errors import InputError, LyamapError
from lyamap.core.forests import FROM_WEIGHT, Forests

if TYPE_CHECKING:
    from lyamap.stats.pair_correlation import PairCorrelation

LARGEST_FILE = 4e9  # bytes, once unpacked
FITS_BLOCK = 2880
IDS = ("THING_ID", "LOS_ID", "TARGETID")
QSONIC_KEYS = {"RSNR", "SMSCALE"}


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A plain copy of a FITS file, under a name in which CFITSIO sees no filter or address."""
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder) / "plain.fits"
        try:
            opener: Callable[..., Any] = igzip.open if path.suffix.lower() == ".gz" else open
            with opener(path, "rb") as source, plain.open("wb", 0) as target:
                while piece := source.read(2**20):
                    _write(target, piece)
                    if target.tell() > LARGEST_FILE:
                        raise InputError(
                            f"It unpacks to more than {LARGEST_FILE / 1e9:g} GB. Split it."
                        )
        except (EOFError, isal_zlib.error) as error:  # type: ignore[misc]
            raise OSError(error) from error
        if plain.stat().st_size % FITS_BLOCK or not plain.stat().st_size:
            raise OSError("it does not hold whole FITS blocks")
        yield plain


def _write(target: BinaryIO, piece: bytes) -> None:
    try:
        while piece:
            piece = piece[target.write(piece) :]
    except OSError as error:
        raise LyamapError(
            f"Could not unpack into {target.name}: {error.strerror}. Set TMPDIR elsewhere."
        ) from error


def fitted_order(folder: Path) -> int | None:
    """The continuum fit's order, from the attributes that picca keeps beside its Delta folder."""
    for place in (folder, folder.resolve().parent / "Log"):
        path = place / "delta_attributes.fits.gz"
        if path.is_file():
            with suppress(OSError), unpacked(path) as plain, fitsio.FITS(str(plain)) as file:
                if "FIT_METADATA" in file:
                    return _header(file["FIT_METADATA"]).get("FITORDER")
    return None


def holds_deltas(path: Path) -> bool:
    """Whether an unpacked FITS file has deltas, unlike a pipeline's attributes and catalogues."""
    with fitsio.FITS(str(path)) as file:
        names = [hdu.get_extname() for hdu in file]
        if len(file) > 1 and file[1].get_exttype() == "BINARY_TBL":
            names += file[1].get_colnames()
    return bool({"DELTA", "DELTA_BLIND"} & {name.upper() for name in names})


def read_picca(path: Path, order: int | None = None) -> Forests | None:
    """The forests in an unpacked delta file, or None if it is some other FITS file.

    `order` is that of the continuum fit, for a file that does not state it.
    """
    with fitsio.FITS(str(path)) as file:
        hdus = list(file)[1:]
        if max(hdu.get_offsets()["data_end"] for hdu in file) != path.stat().st_size:
            raise OSError("its last HDU is cut short")
        if "METADATA" in file:
            return _images({hdu.get_extname().upper(): hdu for hdu in hdus}, order)
        if not hdus:
            no_places = {"ra": np.zeros(0), "dec": np.zeros(0)}
            return Forests(no_places, np.zeros(0, int), *np.zeros((3, 0)))
        return _tables(hdus, order) if "RA" in _header(hdus[0]) else None


def _header(hdu: Any) -> dict[str, Any]:
    return {card["name"]: card["value"] for card in hdu.read_header_list()}


def _tables(hdus: list[Any], order: int | None) -> Forests:
    """The flavour that has one table for each forest."""
    headers = [_header(hdu) for hdu in hdus]
    tables = [hdu.read(upper=True) for hdu in hdus]
    names = tables[0].dtype.names
    if any(table.dtype.names != names for table in tables):
        raise InputError(
            "Its forests have different columns. Keep each flavour in a file of its own."
        )

    def column(name: str) -> FloatArray:
        return np.concatenate([table[name] for table in tables], dtype=float)

    keys = [key for key in ("RA", "DEC", "Z", "ORDER", *IDS) if all(key in one for one in headers)]
    metadata = {key: np.array([header[key] for header in headers]) for key in keys}
    line = np.arange(len(tables))
    if QSONIC_KEYS & headers[0].keys():  # each arm of a spectrum has its own HDU, but one continuum
        ids = metadata[_first(metadata, *IDS)]
        new = np.append(True, ids[1:] != ids[:-1])
        line = np.cumsum(new) - 1
        metadata = {key: values[new] for key, values in metadata.items()}
    line = line.repeat([len(table) for table in tables])
    schemes = {str(header.get("BLINDING", "none")).strip() for header in headers} - {"none"}
    header = {"ORDER": order, **headers[0], "BLINDING": " ".join(sorted(schemes)) or "none"}
    return _forests(metadata, line, _redshift(names, column), names, column, header)


def _images(hdus: Mapping[str, Any], order: int | None) -> Forests:
    """The flavour that has one image for each quantity, with a row for each forest."""
    rows = hdus["METADATA"].read(upper=True)
    redshift = _redshift(hdus, lambda name: hdus[name].read().astype(float))

    def image(name: str) -> FloatArray:
        shape = tuple(hdus[name].get_dims())
        if shape != (len(rows), len(redshift)):
            raise InputError(
                f"{name} has the shape {shape}, not that of the forests and wavelengths. "
                "Make it again."
            )
        return hdus[name].read().ravel()

    delta_name = _first(hdus, "DELTA_BLIND", "DELTA")
    delta = image(delta_name)
    inside = np.flatnonzero(~np.isnan(delta))
    line, wavelength = np.divmod(inside, len(redshift))

    def column(name: str) -> FloatArray:
        return (delta if name == delta_name else image(name))[inside].astype(float)

    metadata = {name: rows[name] for name in rows.dtype.names}
    header = {"ORDER": order, **_header(hdus["METADATA"])}
    return _forests(metadata, line, redshift[wavelength], hdus, column, header)


def _first(present: Collection[str], *names: str) -> str:
    for name in names:
        if name in present:
            return name
    raise InputError(f"It has no {' or '.join(names)}. Give one of picca's delta files.")


def _redshift(names: Collection[str], column: Callable[[str], FloatArray]) -> FloatArray:
    if _first(names, "LOGLAM", "LAMBDA") == "LAMBDA":
        return column("LAMBDA") / LYMAN_ALPHA - 1
    with np.errstate(over="ignore"):
        return np.exp(np.log(10) * column("LOGLAM")) / LYMAN_ALPHA - 1


def _forests(
    metadata: Mapping[str, NDArray[Any]],
    line: IntArray,
    redshift: FloatArray,
    names: Collection[str],
    column: Callable[[str], FloatArray],
    header: Mapping[str, Any],
) -> Forests:
    # Angles are radians whatever their label says.
    columns = {
        name.lower(): np.degrees(metadata[_first(metadata, name)], dtype=float)
        for name in ("RA", "DEC")
    }
    if np.any(abs(columns["ra"]) > 360.001) or np.any(abs(columns["dec"]) > 90.001):
        raise InputError("RA or DEC is out of range. Store them in radians, as picca does.")
    columns["source_redshift"] = metadata[_first(metadata, "Z")].astype(float)
    columns["id"] = metadata[_first(metadata, *IDS)].astype(np.int64)
    delta_name = _first(names, "DELTA_BLIND", "DELTA")
    blinding = str(header.get("BLINDING", "none")).strip()
    if delta_name == "DELTA_BLIND" and blinding == "none":
        blinding = "unnamed"
    orders = np.ravel(metadata.get("ORDER", header["ORDER"]))
    modes = 1 if orders.dtype.kind in "iuf" and np.all(orders == 0) else 2
    with np.errstate(all="ignore"):
        rule, sigma = _noise(names, column, header)
        delta = column(delta_name).astype(np.float32)
        return Forests(
            columns, line, redshift, delta, sigma.astype(np.float32), rule, blinding, modes
        )


def _noise(
    names: Collection[str], column: Callable[[str], FloatArray], header: Mapping[str, Any]
) -> tuple[str, FloatArray]:
    """The flavour's rule for the noise in delta, and that noise, which is not finite in gaps."""
    if _first(names, "IVAR", "WEIGHT") == "WEIGHT":
        return FROM_WEIGHT, 1 / np.sqrt(column("WEIGHT"))
    if "DIFF" in names or "CONT" not in names or QSONIC_KEYS & header.keys():
        return "sigma^2 = 1 / IVAR", 1 / np.sqrt(column("IVAR"))
    used = column("WEIGHT") > 0 if "WEIGHT" in names else True
    return "sigma^2 = 1 / (CONT^2 IVAR)", 1 / np.sqrt(column("CONT") ** 2 * column("IVAR") * used)


def write_correlation(
    path: Path, found: "PairCorrelation", nside: int | None, omega_m: float, blinding: str | None
) -> None:
    """Write a file like picca_cf's or picca_xcf's. Without an `nside`, regions are a box's."""
    rows, columns = found.xi.shape
    reach = found.bins.reach
    header = {"RPMIN": -reach if found.is_cross else 0.0, "RPMAX": reach, "RTMAX": reach}
    header |= {"NP": rows, "NT": columns, "NSIDE": nside or 0, "RMU_BIN": False}
    header |= {"ZMIN": 0.0, "ZMAX": 10.0}  # pairs are not cut by their redshift
    header |= {"OMEGAM": omega_m, "OMEGAR": 0.0, "OMEGAK": 0.0, "WL": -1.0}
    labels = {"BLINDING": blinding or "none", "CREATOR": "lyamap"}
    means = {"RP": found.r_par, "RT": found.r_perp, "Z": found.redshift, "NB": found.pairs}
    regions = found.regions
    if nside:
        from astropy_healpix import HEALPix

        regions = HEALPix(nside).nested_to_ring(regions)
    order = np.argsort(regions)
    weights = found.weights[order].reshape(len(order), -1)
    xi = found.products[order].reshape(weights.shape) / np.where(weights > 0, weights, np.inf)
    samples = {"HEALPID": regions[order], "WE": weights, "DA_BLIND" if blinding else "DA": xi}
    # CFITSIO would read brackets in the path as filters, so the file is made under a plain name.
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder) / "plain.fits"
        with fitsio.FITS(str(plain), "rw") as file:
            table = {name: values.ravel() for name, values in means.items()}
            file.write(table, header=header | labels, extname="ATTRI")
            file.write(samples, header={"HLPXSCHM": "RING" if nside else "BOX"}, extname="COR")
        shutil.copyfile(plain, path)
