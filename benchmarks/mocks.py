"""Time `train` and `paint`."""

import argparse
import tempfile
from pathlib import Path

from common import LYAMAP, process, repeated, report, seconds

import lyamap


def measure(method: str, train_cells: int, paint_cells: int, folder: Path) -> None:
    """Time one method."""
    reference, dark = repeated("a", (train_cells,) * 3), repeated("b", (paint_cells,) * 3)
    lyamap.write(reference, folder / "reference.h5")
    lyamap.write(dark, folder / "dark.h5")
    call = seconds(lambda: lyamap.train(reference, method, seed=1), 1)
    command = process(
        [*LYAMAP, "train", "reference.h5", "-o", "model.h5", "--method", method, "--seed", 1],
        folder,
        1,
    )
    report(f"train {method}", call, command, reference.box.shape)
    model = lyamap.read(folder / "model.h5")
    call = seconds(lambda: model.paint(dark, seed=1))
    command = process(
        [*LYAMAP, "paint", "model.h5", "dark.h5", "-o", "mock.h5", "--overwrite"], folder
    )
    report(f"paint {method}", call, command, dark.box.shape)


def main() -> None:
    """Time each method."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--methods", nargs="+", default=["neural-bam", "hydro-bam", "nonlocal-fgpa", "fgpa"]
    )
    parser.add_argument("--train-cells", type=int, default=128)
    parser.add_argument("--paint-cells", type=int, default=256)
    options = parser.parse_args()
    for method in options.methods:
        with tempfile.TemporaryDirectory() as folder:
            measure(method, options.train_cells, options.paint_cells, Path(folder))


if __name__ == "__main__":
    main()
