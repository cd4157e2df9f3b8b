"""How well a stripe of 40 x 4 degrees predicts left-out skewers, at its ends and at its centre.

The survey is deep and every skewer is left out once, so that chance moves a gain by only a few
percent. Each end is also turned to the z axis and mapped alone, which takes chance out altogether.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from astropy_healpix import HEALPix

import lyamap
from lyamap.core.arrays import FloatArray
from lyamap.survey.skewers import sample
from lyamap.tomography.patch_map import along_patch
from lyamap.tomography.patches import Patch
from lyamap.tomography.solvers import Noise

FOLDS, NSIDE, CELL = 4, 128, 4.0
FOREST_VARIANCE = 0.08  # added to the noise in the weights
PARTS = {"west end": (-20, -12), "centre": (-8, 8), "east end": (12, 20)}  # degrees from the middle


def stripe(folder: Path) -> None:
    """Make the light cone."""
    ra, dec = HEALPix(NSIDE, "nested").healpix_to_lonlat(np.arange(12 * NSIDE**2))
    pixels = np.flatnonzero((abs(ra.deg - 180) < 20) & (abs(dec.deg) < 2))
    with tempfile.TemporaryDirectory() as scratch:
        footprint = Path(scratch) / "stripe.txt"
        np.savetxt(footprint, pixels, fmt="%d", header=f"nside = {NSIDE}")
        lyamap.lightcone(folder, footprint=footprint, seed=1)


def predictions(survey: lyamap.Sightlines) -> FloatArray:
    """Each pixel's value in the map that left out its sightline."""
    predicted = np.empty(len(survey.delta))
    for fold in range(FOLDS):
        is_out = survey.sightline % FOLDS == fold
        found = lyamap.reconstruct(survey.select(~is_out), cell=CELL)
        predicted[is_out] = sample(found.box, found["delta_flux"], survey.position[is_out])
    return predicted


def score(survey: lyamap.Sightlines, predicted: FloatArray, pixels: FloatArray) -> str:
    """Pearson r and the slope in some pixels, with the error of r from 16 groups of skewers."""
    noise = Noise(survey, np.sqrt(survey.sigma.astype(float) ** 2 + FOREST_VARIANCE))
    true, mapped = noise.whiten(survey.delta)[pixels], noise.whiten(predicted)[pixels]
    ra = survey.columns["ra"][survey.sightline[pixels]]
    group = np.searchsorted(np.quantile(ra, np.arange(1, 16) / 16), ra)
    sums = [np.bincount(group, one) for one in (true * mapped, true**2, mapped**2)]
    error = np.std(sums[0] / np.sqrt(sums[1] * sums[2]), ddof=1) / 4
    pearson = true @ mapped / np.sqrt((true @ true) * (mapped @ mapped))
    return f"r = {pearson:.4f} +- {error:.4f}, slope {true @ mapped / (mapped @ mapped):.3f}"


def main() -> None:
    """Score each part of the stripe."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the light cone, which is made if absent")
    folder = parser.parse_args().folder
    if not folder.exists():
        stripe(folder)
    survey = lyamap.observe_cone(folder, "desi", pixel=2.4, snr_min=5, seed=1)
    offset = survey.columns["ra"][survey.sightline] - 180
    predicted = predictions(survey)
    ends = abs(offset) > PARTS["east end"][0]
    print(f"both ends: {score(survey, predicted, ends)}")
    for name, (low, high) in PARTS.items():
        inside = (offset > low) & (offset < high)
        print(f"{name}: {score(survey, predicted, inside)}", flush=True)
        if name != "centre":
            near = (offset > low - 1.5) & (offset < high + 1.5)
            patch = Patch(survey.frame, 0, (low + high) / 2, 10, 10, 0)
            alone = along_patch(survey.select(near), patch)
            print(f"  mapped alone: {score(alone, predictions(alone), inside[near])}", flush=True)


if __name__ == "__main__":
    main()
