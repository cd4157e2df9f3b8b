"""Time tiled jobs in a memory budget, beside smaller ones. Needs 25 GB of disk."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
from common import LYAMAP, forest, process, repeated

import lyamap
from lyamap.io.grid import write_tiles
from lyamap.numerics.tiles import Tiling

JOBS = ("reconstruct", "paint", "evolve")
CELL = 100 / 128  # Mpc/h
EDGES = (0.03, 0.15, 0.35, 0.6, 1.0, 1.5, 2.0, 3.0, 4.0)


def run(words: list[object], folder: Path, count: int, unit: str, repeats: int) -> float:
    """Print a command's cost, and return its seconds for each of `count` units."""
    whole, peak = process(
        [*LYAMAP, *words, "-o", "out.h5", "--overwrite", "--memory", "8GB"], folder, repeats
    )
    with h5py.File(folder / "out.h5") as file:
        tiles = file.attrs["tiles"].prod()
    (folder / "out.h5").unlink()
    cost = f"{whole:.1f} s, {1e9 * whole / count:.0f} ns each, {peak / 1e9:.2f} GB"
    print(f"{words[0]} {count} {unit}s in {tiles} tile(s): {cost}")
    return whole / count


def paint(folder: Path, largest: int) -> None:
    """Box B repeated."""
    lyamap.write(lyamap.train(repeated("a", (64,) * 3), seed=1), folder / "model.h5")
    rates = []
    for cells in (256, largest):
        tile = repeated("b", (256, 256, cells))
        tile = replace(tile, fields={name: tile[name] for name in ("dm_density", "dm_velocity_z")})
        box = lyamap.Box((tile.box.size[2],) * 3, (cells,) * 3)
        cores = Tiling(box.shape, (cells // 256,) * 2, 0).cores
        write_tiles(box, cores, [tile] * len(cores), {}, 2, folder / "dark.h5", overwrite=True)
        rates.append(
            run(
                ["paint", "model.h5", "dark.h5"],
                folder,
                box.cells,
                "cell",
                3 if cells == 256 else 1,
            )
        )
    print(f"  ratio {rates[1] / rates[0]:.2f}", flush=True)
    (folder / "dark.h5").unlink()


def reconstruct(folder: Path) -> None:
    """PFS-like surveys 100 Mpc/h deep, of 0.3, 3 and 10 million pixels."""
    flux, rates = forest((100, 100, 200)), []
    for pixels in (3e5, 3e6, 1e7):
        cells = round(5 * (pixels / 200) ** 0.5)
        index = np.arange(cells) % 100
        fields = {"flux_redshift": flux["flux_redshift"][np.ix_(index, index)]}
        wide = replace(
            flux, box=lyamap.Box((cells / 2, cells / 2, 100), (cells, cells, 200)), fields=fields
        )
        lyamap.write(survey := lyamap.observe(wide, seed=1), folder / "survey.h5", overwrite=True)
        rates.append(
            run(
                ["reconstruct", "survey.h5"],
                folder,
                len(survey.delta),
                "pixel",
                3 if pixels < 1e6 else 1,
            )
        )
    print(
        f"  ratios to the first {rates[1] / rates[0]:.2f} and {rates[2] / rates[0]:.2f}", flush=True
    )


def evolve(folder: Path, largest: int) -> None:
    """A box in tiles, and one of half its side, which by default fits whole."""
    rates = []
    for cells in (largest // 2, largest):
        words = ["evolve", "--box", CELL * cells, "--cells", cells, "--redshift", 2.33, "--seed", 1]
        rates.append(run(words, folder, cells**3, "cell", 1))
    print(f"  ratio {rates[1] / rates[0]:.2f}", flush=True)


def evolved_power(folder: Path) -> None:
    """The flux power of mocks of one seed's box, evolved in tiles and whole."""
    settings = {"box": 192 * CELL, "cells": 192, "redshift": 2.33, "seed": 12, "velocities": "z"}
    lyamap.evolve_file(folder / "dark.h5", memory="950MB", overwrite=True, **settings)
    tiled, model = lyamap.read(folder / "dark.h5"), lyamap.read("forest")
    found, true = (
        lyamap.power_spectrum(model.paint(dark, seed=1)).multipoles(EDGES)
        for dark in (tiled, lyamap.evolve(**settings))
    )
    print(f"192^3 cells in {tiled.attributes['tiles'].prod()} tiles, between k = {EDGES}")
    for name in ("monopole", "quadrupole"):
        change = (getattr(found, name) - getattr(true, name)) / true.monopole
        print(
            f"  flux {name} less the whole box's, in % of its monopole", np.round(100 * change, 2)
        )


def main() -> None:
    """Run the chosen jobs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=JOBS, help="by default all of them run")
    parser.add_argument(
        "--cells", type=int, default=1024, help="of the large mock; a multiple of 256"
    )
    parser.add_argument("--evolved-cells", type=int, default=512, help="of the large evolved box")
    options = parser.parse_args()
    jobs = [options.only] if options.only else JOBS
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "reconstruct" in jobs:
            reconstruct(folder)
        if "paint" in jobs:
            paint(folder, options.cells)
        if "evolve" in jobs:
            evolved_power(folder)
            evolve(folder, options.evolved_cells)


if __name__ == "__main__":
    main()
