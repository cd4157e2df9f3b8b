"""The covariance of a survey's correlation function from mocks, beside each mock's own estimate."""

import argparse
from pathlib import Path

import lyamap

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("output", type=Path, help="a folder, from which a rerun carries on")
parser.add_argument("--survey", default="desi")
parser.add_argument("--radius", type=float, default=2, help="of the patch of sky, in degrees")
parser.add_argument("--count", type=int, default=50)
parser.add_argument("--workers", type=int)
options = parser.parse_args()

mocks = lyamap.cone_ensemble(
    options.output,
    count=options.count,
    centre=(180, 30),
    radius=options.radius,
    survey=options.survey,
    bin_size=10,
    r_max=120,
    seed=1,
    workers=options.workers,
)
between, within = mocks.covariance.diagonal() ** 0.5, mocks.own_variance**0.5
print("r [Mpc/h]  monopole  error from mocks  from sub-samples")
for entry, name in enumerate(mocks.statistic):
    if name == "auto monopole":
        errors = f"{between[entry]:17.2e} {within[entry]:17.2e}"
        print(f"{mocks.r[entry]:9.0f} {mocks.mean[entry]:9.2e} {errors}")
