"""The time and the peak memory of `score`, for a survey's map and for a copy of the truth."""

import argparse
import math
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import LYAMAP, forest, process

import lyamap


def maps(truth: lyamap.Grid) -> dict[str, lyamap.Grid]:
    """A Wiener map, the same with a corner unconstrained, and a periodic copy of the truth."""
    wiener = lyamap.reconstruct(lyamap.observe(truth, seed=1), "wiener", cell=0.5)
    x, y, _ = np.indices(wiener.box.shape, sparse=True)
    known = np.broadcast_to(x + y > min(wiener.box.shape[:2]) / 2, wiener.box.shape)
    return {
        "a Wiener map": wiener,
        "a map with a hole": replace(wiener, fields={**wiener.fields, "constrained": known}),
        "a periodic copy": replace(truth, fields={"delta_flux": truth.contrast("flux_redshift")}),
    }


def main() -> None:
    """Score each map with the command, whose peak includes the libraries and the figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=(211, 113, 523))
    shape = tuple(parser.parse_args().shape)
    command = [*LYAMAP, "score", "map.h5", "--truth", "truth.h5", "-o", "score", "--overwrite"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # The first size compiles the kernels, and shows what the libraries and the figures take.
        for cells in ((32, 32, 32), shape):
            truth = forest(cells)
            lyamap.write(truth, folder / "truth.h5", overwrite=True)
            for label, flux_map in maps(truth).items():
                lyamap.write(flux_map, folder / "map.h5", overwrite=True)
                whole, peak = process(command, folder, 1)
                each = f" = {peak / math.prod(cells):.0f} B/cell" if cells == shape else ""
                size = "x".join(map(str, cells))
                print(
                    f"score {label}, {size}: {whole:.1f} s, {peak / 1e9:.2f} GB{each}", flush=True
                )


if __name__ == "__main__":
    main()
