"""Time `ingest` against picca's reader on 10,000 forests of each flavour. It needs picca."""

import contextlib
import io
import tempfile
from functools import partial
from pathlib import Path

import fitsio
import numpy as np
from common import LYAMAP, process, seconds
from picca.io import read_delta_file

import lyamap

FILES, FORESTS = 40, 250
WAVELENGTH = 3600 + 0.8 * np.arange(2716)


def write_deltas(path: Path, flavour: str, number: int) -> None:
    """One file of DESI-like forests."""
    rng = np.random.default_rng(number)
    quasars = np.zeros(FORESTS, [("LOS_ID", "i8"), ("RA", "f8"), ("DEC", "f8"), ("Z", "f8")])
    quasars["LOS_ID"], quasars["Z"] = (
        2**55 + FORESTS * number + np.arange(FORESTS),
        rng.uniform(2.1, 3.3, FORESTS),
    )
    quasars["RA"], quasars["DEC"] = rng.uniform(0, 0.25, (2, FORESTS))
    inside = abs(WAVELENGTH / (1 + quasars["Z"][:, None]) - 1122) < 82
    images = {
        name: np.where(inside, rng.uniform(0.5, 2, inside.shape), np.nan)
        for name in ("DELTA", "WEIGHT", "CONT")
    }
    with fitsio.FITS(path, "rw") as file:
        if flavour == "image":
            file.write(None)
            file.write(WAVELENGTH, extname="LAMBDA")
            file.write(quasars, extname="METADATA", header={"BLINDING": "none"})
            for name, values in images.items():
                file.write(values, extname=name)
            return
        for row, (quasar, own) in enumerate(zip(quasars, inside, strict=True)):
            header = dict(zip(quasars.dtype.names, quasar.item(), strict=True)) | {
                "BLINDING": "none",
                "MEANSNR": 1.0,
            }
            columns = {
                "LAMBDA": WAVELENGTH[own],
                **{name: values[row, own] for name, values in images.items()},
            }
            file.write(columns, header=header, extname=str(quasar["LOS_ID"]))


def read_with_picca(paths: list[Path]) -> None:
    """Only its reading: no distances, weights or projection."""
    with contextlib.redirect_stdout(io.StringIO()):
        assert sum(len(read_delta_file(str(path), order=1)) for path in paths) == FILES * FORESTS


def main() -> None:
    """Time each flavour."""
    for flavour in ("table", "image"):
        with tempfile.TemporaryDirectory() as name:
            paths = [Path(name) / f"delta-{number}.fits.gz" for number in range(FILES)]
            for number, path in enumerate(paths):
                write_deltas(path, flavour, number)
            ours, theirs = (
                seconds(partial(lyamap.ingest, paths)),
                seconds(partial(read_with_picca, paths)),
            )
            print(f"{flavour}: call {ours:.2f} s, picca {theirs:.2f} s = {theirs / ours:.1f} x")
            for cut in ([], ["--redshift", 2.4, 2.5]):
                whole, peak = process(
                    [*LYAMAP, "ingest", ".", "-o", "out.h5", "--overwrite", *cut], Path(name), 1
                )
                pixels = len(lyamap.read(Path(name) / "out.h5").delta)
                print(
                    f"  command {whole:.2f} s and {peak / 1e9:.2f} GB for {pixels} pixels kept",
                    flush=True,
                )


if __name__ == "__main__":
    main()
