"""The ready model, the map prior and a model of two redshifts, against their yardsticks."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import seconds
from reference import Reference
from scipy.ndimage import gaussian_filter

import lyamap

SEEDS = (1, 2, 3, 4)
REDSHIFTS = (2, 2.33, 3, 3.6)
LARGE_SCALES = (0.03, 0.06, 0.09, 0.12, 0.15)  # h/Mpc


def show(title: str, scores: dict[str, np.ndarray]) -> None:
    print(title, flush=True)
    for name, value in scores.items():
        print(f"  {name}: {np.round(np.asarray(value, float), 3).tolist()}", flush=True)


def bias_by_scale(mock: lyamap.Grid, dark: lyamap.Grid) -> np.ndarray:
    """The cross power over what linear theory gives for the target's bias and beta."""
    bias, beta = lyamap.Forest().biases(mock.redshift)
    cross = lyamap.power_spectrum(mock, other=dark, other_field="dm_density")
    matter = lyamap.power_spectrum(dark).multipoles(LARGE_SCALES)
    linear = bias * (matter.monopole * (1 + beta / 3) + 2 / 15 * beta * matter.quadrupole)
    return cross.multipoles(LARGE_SCALES).monopole / linear


def boxes(reference: Reference, side: float, redshift: float, folder: Path) -> None:
    each = []
    for seed in SEEDS:
        dark = lyamap.evolve(box=side, cells=256, redshift=redshift, seed=seed, velocities="z")
        mock = lyamap.read("forest").paint(dark, seed=seed)
        paths = folder / "mock.h5", folder / "dark.h5"
        for grid, path in zip((mock, dark), paths, strict=True):
            lyamap.write(grid, path, overwrite=True)
        scores = reference.forest_yardstick.score_box(*paths)
        each.append(scores | {"bias_by_scale": bias_by_scale(mock, dark)})
    show(f"{side} Mpc/h at z = {redshift}", reference.forest_yardstick.pooled(each))


def between_redshifts(reference: Reference) -> None:
    model = lyamap.train([reference.read(f"grid_a_z{z}") for z in (2.0, 3.0)], seed=1)
    truth = reference.read("grid_b_z2.5")
    mocks = [model.paint(truth, seed=seed)["flux_redshift"] for seed in range(8)]
    scores = reference.yardstick.score_mocks(truth["flux_redshift"], mocks, 50.0)
    show("Box A at z = 2 and 3, on box B at z = 2.5", scores)


def coverage(redshift: float) -> None:
    """The share of a map's cells that lie within one sigma of the truth."""
    shares = []
    for seed in SEEDS:
        dark = lyamap.evolve(box=50, cells=64, redshift=redshift, seed=seed)
        mock = lyamap.read("forest").paint(dark, seed=seed)
        survey = lyamap.observe(mock, seed=seed)
        found = lyamap.reconstruct(survey, cell=50 / 64, errors=True, seed=seed)
        truth = mock.contrast("flux_redshift")
        width = found.attributes["error_smoothing_sigma"] * 64 / 50
        truths = {"delta_flux": truth, "delta_flux_smoothed": gaussian_filter(truth, width)}
        shares.append([np.mean(abs(found[n] - truths[n]) < found[f"{n}_sigma"]) for n in truths])
    show(f"Within one sigma at z = {redshift}", {"cells, smoothed": np.mean(shares, axis=0)})


def cost() -> None:
    dark = lyamap.evolve(box=200, cells=256, redshift=2.33, seed=1, velocities="z")
    model = lyamap.read("forest")
    models = model, replace(model, calibrations=())
    times = [[seconds(lambda m=m: m.paint(dark, seed=1)) for m in models] for _ in range(3)]
    show("Painting 256^3 cells", {"seconds with calibration, and without": np.min(times, axis=0)})


if __name__ == "__main__":
    reference = Reference(__doc__)
    between_redshifts(reference)
    for redshift in (2.2, 3):
        coverage(redshift)
    cost()
    with tempfile.TemporaryDirectory() as scratch:
        for side in (200, 400):
            for redshift in REDSHIFTS:
                boxes(reference, side, redshift, Path(scratch))
