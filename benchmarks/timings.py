"""Time every command and its Python call on small, usual, ten times larger and awkward inputs."""

import argparse
import compileall
import contextlib
import os
import shutil
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

from common import LYAMAP, process
from timing_inputs import CENTRE, MAKERS, Inputs, Size, radius_of

import lyamap

SIZES = {
    "small": Size((31, 37, 29), 1),
    "usual": Size((67, 71, 79), 4),
    "large": Size((163, 127, 181), 40),
    "awkward": Size((67, 71, 79), 4),
}
CELL = 0.78125  # Mpc/h
Jobs = dict[str, Callable[[], object]]


def mock_jobs(made: Inputs) -> Jobs:
    """Each command for boxes, with the Python call that does its work on objects in memory."""
    cells = made.size.cells
    half, fewer = cells // 2, max(32, cells // 2)
    return {
        "info grid.h5": lambda: lyamap.describe("grid.h5"),
        "plot grid.h5 -o o.png": lambda: lyamap.plot(made["grid.h5"]).savefig("p.png"),
        "export grid.h5 --to fits -o o.fits": lambda: lyamap.export(
            made["grid.h5"], "fits", "p.fits", overwrite=True
        ),
        f"prepare snapshot.h5 --cells {half} -o o.h5": partial(lyamap.prepare, "snapshot.h5", half),
        f"evolve --box {cells * CELL} --cells {cells} --redshift 2 -o o.h5": partial(
            lyamap.evolve, box=cells * CELL, cells=cells, redshift=2
        ),
        "train grid.h5 -o o.h5": lambda: lyamap.train(made["grid.h5"]),
        f"calibrate forest --redshifts 2.33 --cells {fewer} -o o.h5": lambda: lyamap.calibrate(
            lyamap.read("forest"), redshifts=[2.33], cells=fewer
        ),
        "paint model.h5 grid.h5 -o o.h5": lambda: made["model.h5"].paint(made["grid.h5"]),
        "paint forest-skewers linear.h5 -o o.h5": lambda: lyamap.paint_skewers(
            lyamap.read("forest-skewers"), made["linear.h5"]
        ),
        "validate mock.h5 --truth grid.h5 -o validation": lambda: lyamap.validate(
            made["mock.h5"], made["grid.h5"]
        ),
        "stats grid.h5 -o stats": lambda: lyamap.summarise(made["grid.h5"]),
        f"ensemble forest --count 3 --box {half * CELL} -o boxes": partial(
            lyamap.ensemble, "forest", "boxes", count=3, box=half * CELL, overwrite=True
        ),
    }


def map_jobs(made: Inputs) -> Jobs:
    """Likewise, from a survey to its map, its matter and their catalogues."""
    return {
        "observe truth.h5 -o o.h5": lambda: lyamap.observe(made["truth.h5"]),
        "ingest pixels.csv -o o.h5": lambda: lyamap.ingest("pixels.csv"),
        "reconstruct survey.h5 -o o.h5": lambda: lyamap.reconstruct(made["survey.h5"]),
        "reconstruct survey.h5 --errors -o o.h5": lambda: lyamap.reconstruct(
            made["survey.h5"], errors=True
        ),
        "dachshund input.cfg": lambda: lyamap.dachshund("input.cfg", overwrite=True),
        "web map.h5 -o o.h5": lambda: lyamap.find_web(made["map.h5"]),
        "voids map.h5 -o o.fits": lambda: lyamap.find_voids(made["map.h5"]),
        "clusters map.h5 -o o.fits": lambda: lyamap.find_clusters(made["map.h5"]),
        "protoclusters map.h5 -o o.fits": lambda: lyamap.find_protoclusters(made["map.h5"]),
        "stack map.h5 --catalogue galaxies.csv -o stack": lambda: lyamap.stack(
            made["map.h5"], made["galaxies.csv"]
        ),
        "score map.h5 --truth truth.h5 -o score": lambda: lyamap.score(
            made["map.h5"], made["truth.h5"]
        ),
        "matter survey.h5 --galaxies galaxies.csv --errors -o o.h5": lambda: lyamap.infer_matter(
            made["survey.h5"], made["galaxies.csv"], errors=True
        ),
        "masses matter.h5 --catalogue galaxies.csv --radius 4 -o o.fits": lambda: (
            lyamap.matter_masses(made["matter.h5"], made["galaxies.csv"], radius=4)
        ),
    }


def cone_jobs(made: Inputs) -> Jobs:
    """Likewise, for light cones. An ensemble's mocks each have an eighth of the area."""
    centre = "--centre {} {}".format(*CENTRE)
    radius, smaller = radius_of(made.size.area), radius_of(made.size.area / 8)
    patch = {"centre": CENTRE, "seed": 1, "overwrite": True}
    return {
        f"lightcone {centre} --radius {radius} --seed 1 -o sky": partial(
            lyamap.lightcone, "sky", radius=radius, **patch
        ),
        "observe sky -o o.h5": lambda: lyamap.observe_cone("sky"),
        "correlate sky -o xi": lambda: lyamap.correlate("sky"),
        "correlate desi.h5 --rebin 2.4 -o xi": lambda: lyamap.correlate(made["desi.h5"], rebin=2.4),
        f"ensemble {centre} --radius {smaller} --count 2 --rebin 2.4 --seed 1 -o mocks": partial(
            lyamap.cone_ensemble, "mocks", radius=smaller, count=2, rebin=2.4, **patch
        ),
    }


def demo_jobs(made: Inputs) -> Jobs:
    """The demo brings its own boxes, so it has only one size."""
    return {"demo -o demo": partial(lyamap.demo, "demo", overwrite=True)}


def awkward_jobs(made: Inputs) -> Jobs:
    """Surveys that are thin, clustered, of very high and very low S/N, or on no shared grid."""

    def mapped(name: str, method: str) -> lyamap.Grid:
        return lyamap.reconstruct(made[name], method, cell=0.5)

    jobs: Jobs = {
        f"reconstruct {name} --method {method} --cell 0.5 -o o.h5": partial(mapped, name, method)
        for method in ("matched", "wiener", "orca")
        for name in ("survey.h5", "thin.h5", "clustered.h5", "snr100.h5", "snr0.1.h5")
    }
    for name in ("desi.h5", "ungridded.h5"):
        jobs[f"correlate {name} -o xi"] = lambda name=name: lyamap.correlate(made[name])
    return jobs


def call_seconds(call: Callable[[], object], is_first_size: bool) -> float:
    """A call is made again if it is quick, or if it may have had to compile or load its kernels."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        if times[0] > 1 and not is_first_size:
            break
    return min(times)


def command_costs(line: str, cache: Path | None = None) -> str:
    """A command's seconds, the cores that it kept busy, and its peak memory."""
    command = [*LYAMAP, *line.split(), *["--overwrite"] * (not line.startswith("info"))]
    if cache:
        shutil.rmtree(cache, ignore_errors=True)
        command = ["env", f"NUMBA_CACHE_DIR={cache.absolute()}", *command]
    before = sum(os.times()[2:4])
    seconds, peak = process(command, Path(), 1)
    cores = (sum(os.times()[2:4]) - before) / seconds
    return f"{seconds:.2f} s on {cores:.1f} cores, {peak / 1e9:.2f} GB"


def time_size(name: str, options: argparse.Namespace) -> None:
    """Print a line for each of the chosen commands, in an empty working directory."""
    made = Inputs(SIZES[name])
    groups = [awkward_jobs] if name == "awkward" else [mock_jobs, map_jobs, cone_jobs]
    if name == "small":
        groups.append(demo_jobs)
    for line, call in (job for group in groups for job in group(made).items()):
        if not line.startswith(tuple(options.commands)):
            continue
        label = line.split(" -o")[0]
        for word in MAKERS.keys() & label.split():
            made[word]
        result = f"call {call_seconds(call, name == options.sizes[0]):.2f} s"
        result += f", command {command_costs(line)}"
        if options.first_run and name == "small":
            result += f"; first run {command_costs(line, Path('cache'))}"
        print(f"{name}: {label}: {result}", flush=True)


def main() -> None:
    """Time start-up, then each size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    parser.add_argument("--commands", nargs="+", default=[""], help="time only these")
    parser.add_argument("--first-run", action="store_true", help="also with kernels to compile")
    options, start = parser.parse_args(), time.perf_counter()
    warnings.simplefilter("ignore", lyamap.LyamapWarning)
    compileall.compile_dir(Path(lyamap.__file__).parent, quiet=1)  # as an installer does
    bare = process([sys.executable, "-c", "import typer"], Path(), 9)[0]
    ours = process([*LYAMAP, "--help"], Path(), 9)[0]
    print(f"--help takes {ours:.3f} s, or {ours / bare:.1f} times a Python that imports Typer")
    for name in options.sizes:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            time_size(name, options)
    print(f"{time.perf_counter() - start:.0f} s in all, on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
