"""Time `train` and `paint`."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import LYAMAP, process, repeated, report, seconds

import lyamap
from lyamap.mock.training import METHODS


def time_training(method: str, cells: int, folder: Path) -> None:
    """Time one method, and leave its model in the folder."""
    reference = repeated("a", (cells,) * 3)
    lyamap.write(reference, folder / "reference.h5")
    call = seconds(lambda: lyamap.train(reference, method, seed=1), 1)
    command = [*LYAMAP, "train", "reference.h5", "-o", "model.h5", "--method", method, "--seed", 1]
    report(f"train {method}", call, process(command, folder, 1), reference.box.shape)


def time_painting(label: str, dark: lyamap.Grid, folder: Path) -> None:
    """Time the model in the folder."""
    lyamap.write(dark, folder / "dark.h5")
    model = lyamap.read(folder / "model.h5")
    call = seconds(lambda: model.paint(dark, seed=1))
    command = [*LYAMAP, "paint", "model.h5", "dark.h5", "-o", "mock.h5", "--overwrite"]
    report(f"paint {label}", call, process(command, folder), dark.box.shape)


def evolved(model: lyamap.Model, cells: int) -> lyamap.Grid:
    """A small box of a model's own dark matter, between two of its redshifts, and repeated."""
    cell = model.cell_size[0]
    settings = model.evolve_settings
    small = lyamap.evolve(box=64 * cell, cells=64, redshift=2.45, seed=1, **settings)
    index = np.ix_(*[np.arange(cells) % 64] * 3)
    fields = {name: small[name][index] for name in model.needs}
    return replace(small, box=lyamap.Box(cells * cell, (cells,) * 3), fields=fields)


def main() -> None:
    """Time each method, and the ready model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=[*METHODS, "forest"])
    parser.add_argument("--train-cells", type=int, default=128)
    parser.add_argument("--paint-cells", type=int, default=256)
    options = parser.parse_args()
    for method in options.methods:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            if method in METHODS:
                time_training(method, options.train_cells, folder)
                dark = repeated("b", (options.paint_cells,) * 3)
            else:
                model = lyamap.read(method)
                lyamap.write(model, folder / "model.h5")
                dark = evolved(model, options.paint_cells)
            time_painting(method, dark, folder)


if __name__ == "__main__":
    main()
