"""Forecast how much of the true voids' volume a survey finds, against its sightline spacing."""

import argparse

import lyamap

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cells", type=int, default=128)
parser.add_argument("--spacings", type=float, nargs="+", default=[1.5, 2.5, 4, 6], help="in Mpc/h")
options = parser.parse_args()

model = lyamap.read("forest")
cell = model.cell_size[0]
matter = lyamap.evolve(
    box=options.cells * cell, cells=options.cells, redshift=model.redshift, seed=1
)
mock = model.paint(matter, seed=1)
true = lyamap.find_voids(mock)

print("spacing  completeness  purity")
for spacing in options.spacings:
    flux_map = lyamap.reconstruct(lyamap.observe(mock, "pfs", spacing=spacing, seed=1), cell=cell)
    overlap = lyamap.compare_catalogues(lyamap.find_voids(flux_map), true, mock.box)
    print(f"{spacing:7g}  {overlap.total_completeness:12.2f}  {overlap.total_purity:6.2f}")
