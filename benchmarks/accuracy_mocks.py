"""Train on box A, paint box B, and score the mocks with the independent yardstick."""

from dataclasses import replace

import numpy as np
from reference import Reference
from scipy.stats import ks_2samp

import lyamap
from lyamap.mock.training import METHODS

SEEDS = range(1, 9)
LIMITS = {"monopole": 0.02, "power_1d": 0.02, "quadrupole": 0.03, "hexadecapole": 0.05}


def scored(
    reference: Reference, model: lyamap.Model, truth: lyamap.Grid, field: str = "flux_redshift"
) -> dict:
    """The yardstick's scores of eight mocks."""
    mocks = [model.paint(truth, seed=seed)[field].astype(float) for seed in SEEDS]
    return reference.yardstick.score_mocks(truth[field].astype(float), mocks, truth.box.size[0])


def show(label: str, scores: dict) -> None:
    """Print errors in percent beside their limits, which 2.5 times the seeds' scatter can widen."""
    print(f"\n{label}")
    for name, limit in LIMITS.items():
        limits = np.maximum(limit, 2.5 * scores[f"{name}_scatter"])
        print(
            f"  {name:13}",
            " | ".join(
                f"{100 * a:+.1f} ({100 * b:.1f})" for a, b in zip(scores[name], limits, strict=True)
            ),
        )
    for name in (
        "correlation",
        "randomness",
        "bispectrum",
        "bispectrum_scatter",
        "cdf_distance",
        "mean_flux",
    ):
        print(f"  {name:13}", np.round(scores[name], 4))
    print(f"  rms monopole  {np.sqrt(np.mean(scores['monopole'] ** 2)):.4f}")


def band_power(reference: Reference, grid: lyamap.Grid, values: np.ndarray) -> np.ndarray:
    """The monopole of an array on a grid's box, in the yardstick's bands."""
    return (
        lyamap.power_spectrum(replace(grid, fields={"own": values}))
        .multipoles(reference.yardstick.BAND_EDGES)
        .monopole
    )


def show_gas(reference: Reference, model: lyamap.Model, truth: lyamap.Grid) -> None:
    """Print the painted gas's CDF distance and the error in the power of its logarithm."""
    mocks = [model.paint(truth, seed=seed) for seed in SEEDS]
    for name in ("hii_density", "hi_density"):
        distance = ks_2samp(
            np.ravel([mock[name] for mock in mocks]), truth[name].ravel(), method="asymp"
        ).statistic
        true, *found = (band_power(reference, grid, np.log(grid[name])) for grid in (truth, *mocks))
        errors = 100 * (found / true - 1)
        mean, scatter = errors.mean(axis=0).round(1), errors.std(axis=0, ddof=1).round(1)
        print(
            f"  {name}: CDF distance {distance:.4f}, log power {mean}, "
            f"scatter between seeds {scatter}"
        )


def show_repeated(reference: Reference, model: lyamap.Model, truth: lyamap.Grid) -> None:
    """Print how a box repeated 2 x 2 x 2 compares with the box itself."""
    box = lyamap.Box(2 * np.array(truth.box.size), 2 * np.array(truth.box.shape))
    large = replace(
        truth, box=box, fields={name: np.tile(truth[name], (2, 2, 2)) for name in model.needs}
    )
    one, eight = (
        [model.paint(grid, seed=seed) for seed in range(count)]
        for grid, count in ((truth, 256), (large, 32))
    )
    # Band powers as the variance in each band, which does not depend on the size of the box.
    edges = reference.yardstick.BAND_EDGES
    variance = [
        np.mean(
            [
                (p := lyamap.power_spectrum(mock).multipoles(edges)).monopole
                * p.modes
                / mock.box.volume
                for mock in mocks
            ],
            axis=0,
        )
        for mocks in (one, eight)
    ]
    flux = np.array([mock["flux_redshift"] for mock in eight])
    noise = flux - flux.mean(axis=0)
    repeat = np.mean(noise * np.roll(noise, truth.box.shape[0], axis=1)) / noise.var()
    print(
        "\nrepeated box: band powers",
        np.round(100 * (variance[1] / variance[0] - 1), 2),
        f"%; noise correlation {repeat:.4f}",
    )


def main() -> None:
    """Score every method, then the default in other settings."""
    reference = Reference(__doc__)
    a, b = reference.read("grid_a_z2.0"), reference.read("grid_b_z2.0")
    models = {method: lyamap.train(a, method, seed=1) for method in METHODS}
    for method, model in models.items():
        show(method, scored(reference, model, b))
    show("hydro-bam on its training box", scored(reference, models["hydro-bam"], a))
    for gas in ("none", "reference"):
        show(f"default, gas {gas}", scored(reference, lyamap.train(a, gas=gas, seed=1), b))
    show(
        "default, real space",
        scored(reference, lyamap.train(a, space="real", seed=1), b, "flux_real"),
    )
    show_gas(reference, models[METHODS[0]], b)
    early, truth = (
        lyamap.train(reference.read("grid_a_z2.5"), seed=1),
        reference.read("grid_b_z2.5"),
    )
    show("default, z = 2.5", scored(reference, early, truth))
    show_gas(reference, early, truth)
    show_repeated(reference, models[METHODS[0]], b)


if __name__ == "__main__":
    main()
