"""From CLAMATO's pixels to its map, its voids and protoclusters, and a stack of its galaxies."""

import argparse
from pathlib import Path

import lyamap

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pixels", help="such as CLAMATO's pixel_radecz.bin")
parser.add_argument("galaxies", help="a table with ra, dec and redshift")
parser.add_argument("output", type=Path, help="a folder")
parser.add_argument("--error-draws", type=int)
options = parser.parse_args()

sightlines = lyamap.ingest(options.pixels, frame="clamato", redshift=(2.05, 2.55))
flux_map = lyamap.reconstruct(
    sightlines, cell=1, errors=True, error_draws=options.error_draws, seed=1
)
lyamap.write(flux_map, options.output / "map.h5")

voids = lyamap.find_voids(flux_map)
protoclusters = lyamap.find_protoclusters(flux_map)
lyamap.write(voids, options.output / "voids.fits")
lyamap.write(protoclusters, options.output / "protoclusters.fits")

galaxies = lyamap.read_objects(options.galaxies)
galaxies.meta["kind"] = "galaxies"  # their name in the figure's legend
result = lyamap.stack(flux_map, galaxies)
lyamap.write_stack(result, options.output / "stack")

# The slice passes through the most significant protocluster.
declination = protoclusters["dec"][0] if len(protoclusters) else None
figure = lyamap.plot(flux_map, axis="y", at=declination, catalogue=[voids, protoclusters, galaxies])
figure.savefig(options.output / "map.png")

print(f"{len(voids)} voids fill {voids.meta['volume_fraction']:.0%} of the map.")
print(f"{result.count} galaxies lie in absorption, at {result.significance:.1f} sigma.")
shown = protoclusters["ra", "dec", "redshift", "significance", "log_mass", "log_mass_error"]
shown.round(3)
print(shown)
