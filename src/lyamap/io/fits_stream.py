"""Read a FITS file, gzipped or not, in one pass.

Astropy seeks back for each extension's data, which unpacks a gzipped file many times over. It also
takes a file that is cut off for one with fewer extensions.
"""

import math
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from astropy.io import fits
from isal import igzip

from lyamap.core.arrays import FloatArray

PIECE = 2**18  # bytes, which stay in the processor's cache


def extensions(path: Path, skipped: Collection[str] = ()) -> Iterator[tuple[fits.Header, Any]]:
    """The header and the data of each extension, but for those with the `skipped` names."""
    opener: Any = igzip.open if path.suffix == ".gz" else open
    with opener(path, "rb") as stream:
        if not stream.peek(1).startswith(b"S"):
            raise OSError("It does not start as FITS does")
        while stream.peek(1):
            header = fits.Header.fromfile(stream)
            pieces = _pieces(stream, header.data_size_padded)
            if "XTENSION" in header and name_of(header) not in skipped:
                yield header, _data(header, pieces)
            for _ in pieces:
                pass


def name_of(header: fits.Header) -> str:
    """An extension's name, in capitals."""
    return str(header.get("EXTNAME", "")).upper()


def _pieces(stream: IO[bytes], size: int) -> Iterator[bytes]:
    for done in range(0, size, PIECE):
        wanted = min(PIECE, size - done)
        piece = stream.read(wanted)
        if len(piece) < wanted:
            raise EOFError("It ends within an extension")
        yield piece


def _data(header: fits.Header, pieces: Iterator[bytes]) -> Any:
    is_scaled = "BSCALE" in header or "BZERO" in header
    if header["BITPIX"] == -32 and header["NAXIS"] and not is_scaled:
        return _image(header, pieces)
    headers = fits.PrimaryHDU().header.tostring() + header.tostring()
    return fits.HDUList.fromstring(b"".join([headers.encode(), *pieces]))[1].data


def _image(header: fits.Header, pieces: Iterator[bytes]) -> FloatArray:
    """A float32 image in the machine's byte order, with no second copy in memory."""
    shape = [header[f"NAXIS{axis}"] for axis in range(header["NAXIS"], 0, -1)]
    values = np.empty(header.data_size_padded // 4, np.float32)
    step = PIECE // 4
    for number, piece in enumerate(pieces):
        values[number * step : (number + 1) * step] = np.frombuffer(piece, ">f4")
    return values[: math.prod(shape)].reshape(shape)
