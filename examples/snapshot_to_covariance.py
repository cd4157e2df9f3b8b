"""From a hydrodynamic snapshot and its linear field to a validated model and a covariance."""

import argparse
from pathlib import Path

import lyamap

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("snapshot")
parser.add_argument("linear", help="a grid with the linear_overdensity that seeded the snapshot")
parser.add_argument("output", type=Path, help="a folder")
parser.add_argument("--cells", type=int, default=64)
parser.add_argument("--count", type=int, default=40)
options = parser.parse_args()

reference = lyamap.prepare(options.snapshot, cells=options.cells)
# The ensemble's dark matter comes from `evolve`, so the model must learn from the same solver.
matter = lyamap.evolve(
    lyamap.read(options.linear), cells=options.cells, redshift=reference.redshift
)
model = lyamap.train(reference, dark_matter=matter, seed=1)
lyamap.write(model, options.output / "model.h5")

# This is the training box. A second simulation, if you have one, is the fairer test.
validation = lyamap.validate((model.paint(matter, seed=seed) for seed in range(4)), reference)
lyamap.write_validation(validation, options.output / "validation")

box, edges = reference.box.size[0], [0.2, 0.6, 1, 1.5, 2]
result = lyamap.ensemble(
    model, options.output / "ensemble", count=options.count, box=box, seed=2, k_edges=edges
)
for name, k, mean, variance in zip(
    result.statistic, result.k, result.mean, result.covariance.diagonal(), strict=True
):
    print(f"{name:13} k = {k:.2f}: {mean:8.4f} +- {variance**0.5:.4f}")
