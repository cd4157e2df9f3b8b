"""Time every command and its Python call on small, usual, ten times larger and awkward inputs."""

import argparse
import contextlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
from astropy.table import Table
from common import LYAMAP, forest, process, repeated

import lyamap

SHAPES = {"small": (31, 37, 29), "usual": (101, 97, 127), "large": (211, 113, 523)}
Jobs = dict[str, Callable[[], object]]


def write_inputs(shape: tuple[int, ...]) -> None:
    """Files of prime sizes in the working directory."""
    grid = repeated("a", shape)
    means = {name: grid.mean(name) if "density" in name else 1 for name in grid.fields}
    grid = replace(
        grid, fields={name: values / means[name] for name, values in grid.fields.items()}
    )
    truth = forest(shape)
    survey = lyamap.observe(truth, seed=1)
    files = {
        "grid": grid,
        "truth": truth,
        "survey": survey,
        "map": lyamap.reconstruct(survey, cell=0.5),
    }
    files["model"] = lyamap.train(repeated("a", (64,) * 3), seed=1)
    files["mock"] = files["model"].paint(grid, seed=1)
    for name, item in files.items():
        lyamap.write(item, f"{name}.h5")
    x, y, z = survey.position.T
    Table(
        {
            "ra": x / 68,
            "dec": y / 68,
            "z": 2.2 + z / 900,
            "delta": survey.delta,
            "sigma": survey.sigma,
        }
    ).write("t.csv")
    lyamap.export(survey, "dachshund", "pixel_data.bin")
    keys = (
        "lx",
        "ly",
        "lz",
        "map_nx",
        "map_ny",
        "map_nz",
        "corr_var_s",
        "corr_l_perp",
        "corr_l_para",
    )
    values = (*survey.box_size, *shape, 0.05, 2.5, 2)
    Path("input.cfg").write_text(
        "".join(f"{key} = {value}\n" for key, value in zip(keys, values, strict=True))
    )
    write_snapshot(repeated("a", (round(np.prod(shape) ** (1 / 3)),) * 3))


def write_snapshot(grid: lyamap.Grid) -> None:
    """A grid in Nyx's layout."""
    with h5py.File("snapshot.h5", "w") as file:
        file.attrs["format"] = "nyx-lyaf"
        file.create_group("domain").attrs.update(shape=grid.box.shape, size=grid.box.size)
        file.create_group("universe").attrs.update(
            hubble=0.685, omega_b=0.047, omega_m=0.3, omega_l=0.7, redshift=2.0
        )
        gas, matter = (grid[name] / grid.mean(name) for name in ("hii_density", "dm_density"))
        fields = {
            "baryon_density": gas,
            "dark_matter_density": matter,
            "temperature": 1e4 * gas**0.6,
        }
        fields |= {
            f"{kind}{axis}": grid["dm_velocity_z"]
            for kind in ("velocity_", "particle_v")
            for axis in "xyz"
        }
        file.create_group("native_fields").update(fields)


def usual_jobs(shape: tuple[int, ...]) -> Jobs:
    """Each command, with the Python call that does its work on objects in memory."""
    grid, truth, survey, flux_map, model, mock = (
        lyamap.read(f"{name}.h5") for name in ("grid", "truth", "survey", "map", "model", "mock")
    )
    cells = round(np.prod(shape) ** (1 / 3))
    side, half = cells * 0.78125, round(cells / 2) * 0.78125
    return {
        "info grid.h5": lambda: lyamap.describe("grid.h5"),
        "plot grid.h5 -o o.png": lambda: lyamap.plot(grid).savefig("p.png"),
        f"prepare snapshot.h5 --cells {cells // 2} -o o.h5": lambda: lyamap.prepare(
            "snapshot.h5", cells=cells // 2
        ),
        f"evolve --box {side} --cells {cells} --redshift 2 -o o.h5": lambda: lyamap.evolve(
            box=side, cells=cells, redshift=2
        ),
        "train grid.h5 -o o.h5": lambda: lyamap.train(grid),
        "paint model.h5 grid.h5 -o o.h5": lambda: model.paint(grid),
        "validate mock.h5 --truth grid.h5 -o o": lambda: lyamap.validate(mock, grid),
        "stats grid.h5 -o o": lambda: lyamap.summarise(grid),
        "observe truth.h5 -o o.h5": lambda: lyamap.observe(truth),
        "ingest t.csv -o o.h5": lambda: lyamap.ingest("t.csv"),
        "reconstruct survey.h5 -o o.h5": lambda: lyamap.reconstruct(survey),
        "dachshund input.cfg": lambda: lyamap.dachshund("input.cfg", overwrite=True),
        "web map.h5 -o o.h5": lambda: lyamap.find_web(flux_map),
        "voids map.h5 -o o.fits": lambda: lyamap.find_voids(flux_map),
        "clusters map.h5 -o o.fits": lambda: lyamap.find_clusters(flux_map),
        "score map.h5 --truth truth.h5 -o o": lambda: lyamap.score(flux_map, truth),
        f"ensemble forest --count 3 --box {half} -o e": lambda: lyamap.ensemble(
            "forest", "e", count=3, box=half, overwrite=True
        ),
        "export grid.h5 --to fits -o o.fits": lambda: lyamap.export(
            grid, "fits", "p.fits", overwrite=True
        ),
    }


def awkward_jobs() -> Jobs:
    """Surveys of about the usual size: thin, clustered, and of very high and very low S/N."""
    truth = forest(SHAPES["usual"])
    plain = lyamap.observe(truth, seed=1)
    middle = np.array([*np.divide(plain.box_size[:2], 2), 0])
    pull = np.where(plain.sightline[:, None] % 4, [0.15, 0.15, 1], 1)
    surveys = {
        "thin": lyamap.observe(forest((17, 19, 3851)), seed=1),
        "clustered": replace(plain, position=middle + (plain.position - middle) * pull),
        "snr100": lyamap.observe(truth, snr_min=100, snr_max=100, seed=1),
        "snr0.1": lyamap.observe(truth, snr_min=0.1, snr_max=0.1, seed=1),
        "plain": plain,
    }
    for name, survey in surveys.items():
        lyamap.write(survey, f"{name}.h5")
    return {
        f"reconstruct {name}.h5 --method {method} --cell 0.5 -o o.h5": (
            lambda survey=survey, method=method: lyamap.reconstruct(survey, method, cell=0.5)
        )
        for method in ("matched", "wiener", "orca")
        for name, survey in surveys.items()
    }


def measure(line: str, call: Callable[[], object], first_run: bool) -> str:
    """The call's seconds, the command's, and its peak memory; on a `first_run`, uncompiled too."""
    command = [*LYAMAP, *line.split(), *["--overwrite"] * (not line.startswith("info"))]
    times = []
    while len(times) < 2 and sum(times) < 4:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    whole, peak = process(command, Path(), 1)
    result = f"call {min(times):.2f} s, command {whole:.2f} s, {peak / 1e9:.2f} GB"
    if first_run:
        shutil.rmtree("cache", ignore_errors=True)
        whole, peak = process(
            ["env", f"NUMBA_CACHE_DIR={Path('cache').absolute()}", *command], Path(), 1
        )
        result += f"; first run {whole:.2f} s, {peak / 1e9:.2f} GB"
    return result


def main() -> None:
    """Time start-up, then each size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=[*SHAPES, "awkward"])
    parser.add_argument("--commands", nargs="+", default=[""], help="time only these")
    options = parser.parse_args()
    bare, ours = (
        process(words, Path(), 9)[0]
        for words in ([sys.executable, "-c", "import typer"], [*LYAMAP, "--help"])
    )
    print(
        f"{os.cpu_count()} cores. --help {ours:.3f} s "
        f"= {ours / bare:.1f} x a Python that imports Typer"
    )
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            if size in SHAPES:
                write_inputs(SHAPES[size])
            for line, call in (
                usual_jobs(SHAPES[size]) if size in SHAPES else awkward_jobs()
            ).items():
                if line.startswith(tuple(options.commands)):
                    print(
                        f"{size}: {line.split(' -o')[0]}: {measure(line, call, size == 'small')}",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
