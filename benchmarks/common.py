"""Timers for the benchmarks, and inputs made from the boxes that ship with the package."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import fft, ndimage

import lyamap
from lyamap.workflows.demo import DATA

LYAMAP = (sys.executable, "-m", "lyamap")
# A child's peak memory starts from its parent's, so commands are launched by a small process that
# reports on them.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def seconds(job: Callable[[], object], repeats: int = 3) -> float:
    """The median time of a job, after one run that loads its compiled kernels."""
    job()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def fft_pair(shape: tuple[int, ...]) -> float:
    """The seconds that SciPy takes for a float32 rfftn and irfftn on all cores."""
    field = np.random.default_rng(0).random(shape, np.float32)
    return seconds(lambda: fft.irfftn(fft.rfftn(field, workers=-1), shape, workers=-1), 15)


def process(command: Sequence[object], folder: Path, repeats: int = 3) -> tuple[float, float]:
    """The median seconds and the peak bytes of a whole process."""
    launch = [sys.executable, "-c", LAUNCHER, *map(str, command)]
    times, peaks = [], []
    for _ in range(repeats):
        run = subprocess.run(launch, cwd=folder, capture_output=True, text=True)
        if run.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{run.stderr}")
        clock, peak = map(float, run.stdout.split())
        times.append(clock)
        peaks.append(peak)
    unit = 1 if sys.platform == "darwin" else 1024
    return statistics.median(times), max(peaks) * unit


def report(label: str, call: float, command: tuple[float, float], shape: tuple[int, ...]) -> None:
    """Print a job's cost through the Python call and through the command."""
    pair, (whole, peak) = fft_pair(shape), command
    print(
        f"{label}, {'x'.join(map(str, shape))}, {os.cpu_count()} cores: "
        f"call {call:.2f} s = {call / pair:.0f} FFT pairs; "
        f"command {whole:.2f} s = {whole / pair:.0f} pairs, "
        f"{peak / 1e9:.2f} GB = {peak / np.prod(shape):.0f} B/cell",
        flush=True,
    )


def repeated(box: str, shape: tuple[int, ...], cell: float | None = None) -> lyamap.Grid:
    """Box "a" or "b", interpolated to any given `cell` in Mpc/h, and repeated to fill `shape`."""
    grid = lyamap.read(DATA / f"box_{box}.h5")
    cell = cell or grid.box.cell_size[0]
    fields = {}
    for name, values in grid.fields.items():
        one = ndimage.zoom(
            values, grid.box.cell_size[0] / cell, order=1, mode="grid-wrap", grid_mode=True
        )
        fields[name] = one[np.ix_(*(np.arange(cells) % len(one) for cells in shape))]
    return replace(
        grid, box=lyamap.Box(tuple(cell * cells for cells in shape), shape), fields=fields
    )


def paper_survey() -> lyamap.Sightlines:
    """A survey of the ORCA paper's size: 320,000 pixels in a box of 100 Mpc/h, at z = 2.5."""
    return lyamap.observe(forest((200, 200, 200)), seed=7)


def forest(shape: tuple[int, ...]) -> lyamap.Grid:
    """Flux in cells of 0.5 Mpc/h, deepened to about the mean flux at z = 2.5."""
    grid = repeated("b", shape, 0.5)
    return replace(grid, fields={"flux_redshift": grid["flux_redshift"] ** 1.8}, redshift=2.5)
