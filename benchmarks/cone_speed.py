"""Time light cones as whole processes, files included. It takes five minutes and 7 GB of disk."""

import math
import resource
import shutil
import tempfile
from pathlib import Path

import numpy as np
from common import LYAMAP, process, seconds
from scipy import fft

DESI_AREA = 14_000
RUNS = ((1, 100), (500, 100), (500, 200), (2000, 100))  # area and density


def child_seconds() -> float:
    """The processor time of finished children."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(words: list[object], folder: Path) -> tuple[float, float, float]:
    """A command's seconds on the clock and on the cores, and its peak bytes."""
    before = child_seconds()
    clock, peak = process([*LYAMAP, *words], folder, 1)
    return clock, child_seconds() - before, peak


if __name__ == "__main__":
    field = np.random.default_rng(0).random((256,) * 3, np.float32)
    pair = seconds(lambda: fft.irfftn(fft.rfftn(field)), 9)
    print(f"A one-core FFT pair of 256^3 takes {pair:.3f} s.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for area, density in (RUNS[0], *RUNS):  # the first run may have to compile
            shutil.rmtree(folder / "sky", ignore_errors=True)
            radius = math.degrees(2 * math.asin(math.sqrt(area / 41253)))
            words = ["lightcone", "--centre", 190, 35, "--radius", radius, "--density", density]
            clock, cores, peak = timed(
                [*words, "--seed", 1, "--memory", "8GB", "-o", "sky"], folder
            )
            size = sum(path.stat().st_size for path in folder.rglob("*.gz"))
            whole = cores * DESI_AREA / area
            print(
                f"{area} square degrees at {density}: {clock:.1f} s, {cores:.1f} core-seconds, "
                f"{peak / 1e9:.2f} GB, {size / 1e9:.2f} GB of files. "
                f"For {DESI_AREA}: {whole / 3600:.2f} core-hours, or {whole / pair:.0f} pairs.",
                flush=True,
            )
        clock, cores, peak = timed(["observe", "sky", "--seed", 1, "-o", "desi.h5"], folder)
        print(f"observe: {clock:.1f} s, {cores:.1f} core-seconds, {peak / 1e9:.2f} GB")
