"""From picca's deltas to a map with errors, and a catalogue of voids on the sky."""

import argparse
from pathlib import Path

import lyamap

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("deltas", nargs="+", help="files, folders or globs")
parser.add_argument("output", type=Path, help="a folder")
options = parser.parse_args()

flux_map = lyamap.reconstruct(lyamap.ingest(options.deltas), errors=True, seed=1)
voids = lyamap.find_voids(flux_map)
lyamap.write(flux_map, options.output / "map.h5")
lyamap.write(voids, options.output / "voids.fits")
lyamap.export(flux_map, "fits", options.output / "map.fits")
lyamap.plot(flux_map, catalogue=voids).savefig(options.output / "map.png")

voids.sort("significance", reverse=True)
print(voids["ra", "dec", "redshift", "radius", "significance"][:5])
