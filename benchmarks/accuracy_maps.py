"""Map surveys of box B with each method, and score the maps."""

import numpy as np
from reference import Reference
from scipy import ndimage

import lyamap

METHODS = ("wiener", "orca", "matched")
SEEDS = (1, 2, 3)


def ruled(reference: Reference, truth: lyamap.Grid, flux_map: lyamap.Grid) -> list[float]:
    """The yardstick's Pearson r, rms error and web agreement."""
    return list(
        reference.yardstick.score_map(
            truth["flux_redshift"].astype(float), flux_map["delta_flux"], 50
        ).values()
    )


def sightlines_per_gain(
    reference: Reference, truth: lyamap.Grid, name: str, spacing: float
) -> float:
    """The fitted rise in ln(sightlines) that lifts the Wiener map's artanh(Pearson r) by 1."""
    points = []
    for more in (1, 1.3, 1.6, 2):
        for seed in range(6):
            survey = lyamap.observe(truth, name, spacing=spacing / more**0.5, seed=seed)
            points.append(
                (
                    np.arctanh(
                        ruled(
                            reference,
                            truth,
                            lyamap.reconstruct(survey, "wiener", cell=0.5, tune=True, seed=1),
                        )[0]
                    ),
                    np.log(more),
                )
            )
    z, log_more = np.transpose(points)
    return 1 / np.polyfit(log_more, z, 1)[0]


def compare(
    reference: Reference, truth: lyamap.Grid, label: str, surveys: list, slope: float
) -> None:
    """Print each method's mean scores."""
    print(
        f"\n{label}: r, rms error, web, slope, completeness, purity, eigenvalue r; "
        "tuned Wiener's extra sightlines"
    )
    baseline = None
    for method, tune in [("wiener", True), *((method, False) for method in METHODS)]:
        rows = []
        for survey in surveys:
            flux_map = lyamap.reconstruct(survey, method, cell=0.5, tune=tune, seed=1)
            score = lyamap.score(flux_map, truth)
            voids = score.populations["voids"].overlap
            rows.append(
                [
                    *ruled(reference, truth, flux_map),
                    score.slope,
                    voids.total_completeness,
                    voids.total_purity,
                    *score.eigenvalue_correlation,
                ]
            )
        mean = np.mean(rows, axis=0)
        baseline = baseline or np.arctanh(mean[0])
        print(
            f"  {method}{' --tune' * tune}",
            mean.round(4),
            f"{np.expm1(slope * (np.arctanh(mean[0]) - baseline)):+.0%}",
            flush=True,
        )


def coverage(truth: lyamap.Grid, surveys: list) -> None:
    """Print the share of smoothed cells within one sigma, in all and by quartile of sigma."""
    for mode in ("reflect", "wrap"):
        for survey in surveys:
            flux_map = lyamap.reconstruct(survey, cell=0.5, errors=True, seed=1)
            error = ndimage.gaussian_filter(
                flux_map["delta_flux"] - truth.contrast("flux_redshift"), 4, mode=mode
            )
            sigma = flux_map["delta_flux_smoothed_sigma"]
            within, quartile = (
                abs(error) < sigma,
                np.digitize(sigma, np.quantile(sigma, [0.25, 0.5, 0.75])),
            )
            print(
                f"within one sigma, smoothing with faces that {mode}: {within.mean():.3f}",
                [f"{within[quartile == n].mean():.3f}" for n in range(4)],
            )


def main() -> None:
    """Score three kinds of survey, then the error maps."""
    reference = Reference(__doc__)
    truth, given = (
        reference.read("flux_b_z2.5"),
        [reference.read(f"survey_b_{number}") for number in SEEDS],
    )
    for label, name, spacing in (
        ("PFS", "pfs", 2.5),
        ("TMT", "tmt", 1.0),
        ("Spacing of 4 Mpc/h", "pfs", 4.0),
    ):
        surveys = (
            given
            if label == "PFS"
            else [lyamap.observe(truth, name, spacing=spacing, seed=seed) for seed in SEEDS]
        )
        compare(
            reference, truth, label, surveys, sightlines_per_gain(reference, truth, name, spacing)
        )
    coverage(truth, given)


if __name__ == "__main__":
    main()
