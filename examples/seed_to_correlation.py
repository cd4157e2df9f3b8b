"""From a seed to a light cone, its correlation functions, and the biases that fit them."""

import argparse
from pathlib import Path

import lyamap

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("output", type=Path, help="a folder")
parser.add_argument("--radius", type=float, default=4, help="of the patch of sky, in degrees")
parser.add_argument(
    "--density", type=float, help="quasars in each square degree; DESI's by default"
)
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()

patch = {"centre": (180, 30), "radius": options.radius, "density": options.density}
cone = lyamap.lightcone(options.output / "sky", seed=options.seed, **patch)

# These are the noiseless skewers. To add a survey's noise, `observe` the folder first.
found = lyamap.correlate(cone.folder, redshift=(2.1, 2.6))
lyamap.write_correlations(found, options.output / "correlations")

if fit := found.fit:
    bias, beta = lyamap.Forest().biases(fit.redshift)
    print(f"bias = {fit.bias:.3f} +- {fit.bias_error:.3f}; the real forest has {bias:.3f}")
    print(f"beta = {fit.beta:.2f} +- {fit.beta_error:.2f}; the real forest has {beta:.2f}")
