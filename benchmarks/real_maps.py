"""The default map on real and on contaminated data: left-out sightlines, errors and cost."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
from common import paper_survey
from reference import Reference
from scipy.ndimage import minimum_filter

import lyamap
from lyamap.numerics.separable import gaussian_smoothing
from lyamap.survey.skewers import sample
from lyamap.tomography.solvers import Noise

FOLDS = 8
FOREST_VARIANCE = 0.08  # added to the noise in the test's weights
METHODS: dict[str, dict[str, Any]] = {"default": {}, "without cleaning": {"clean": False}}


def left_out(survey: lyamap.Sightlines, **settings: Any) -> str:
    """The gain in chi-squared of sightlines that each map left out, and their slope against it."""
    fold = (np.random.default_rng(0).permutation(survey.count) % FOLDS)[survey.line]
    predicted = np.empty(len(fold))
    for number in range(FOLDS):
        found = lyamap.reconstruct(survey.select(fold != number), **settings)
        position = survey.position[fold == number]
        predicted[fold == number] = sample(found.box, found["delta_flux"], position)
    sigma = np.sqrt(survey.sigma.astype(float) ** 2 + FOREST_VARIANCE)
    scores = []
    for modes in sorted({0, survey.continuum_modes}):
        noise = Noise(replace(survey, continuum_modes=modes), sigma)
        true, mapped = noise.whiten(survey.delta), noise.whiten(predicted)
        gain = true @ true - (true - mapped) @ (true - mapped)
        label = "without each forest's fitted modes, " if modes else ""
        scores.append(f"{label}gain {gain:.0f}, slope {true @ mapped / (mapped @ mapped):.2f}")
    return "; ".join(scores)


def against_truth(
    survey: lyamap.Sightlines, truth: lyamap.Grid, ruler: Any, **settings: Any
) -> str:
    """Pearson r, the errors' coverage, and the troughs beyond 4 sigma.

    A trough is false if the truth there has no absorption, and inflated if it has under half.
    """
    found = lyamap.reconstruct(survey, cell=0.5, errors=True, seed=1, **settings)
    pearson = ruler.score_map(truth["flux_redshift"].astype(float), found["delta_flux"], 50)
    smooth = gaussian_smoothing(found.box, found.attributes["error_smoothing_sigma"])
    true, mapped = smooth(truth.contrast("flux_redshift")), found["delta_flux_smoothed"]
    sigma = found["delta_flux_smoothed_sigma"]
    height = mapped / sigma
    troughs = (height == minimum_filter(height, 9)) & (height < -4)
    chi_squared = found.attributes["chi_squared"] / found.attributes["degrees_of_freedom"]
    return (
        f"r {pearson['pearson']:.3f}, {np.mean(abs(mapped - true) < sigma):.1%} within one sigma, "
        f"{troughs.sum()} troughs with {np.sum(troughs & (true > 0))} false "
        f"and {np.sum(troughs & (true > mapped / 2))} inflated, "
        f"at worst {np.max((true - mapped) / sigma):.1f} sigma too deep, "
        f"chi-squared {chi_squared:.2f}"
    )


def bad_stretch(survey: lyamap.Sightlines, **settings: Any) -> str:
    """The strongest signal in CLAMATO's map below z = 2, where its deltas are far off."""
    found = lyamap.reconstruct(survey, cell=1, errors=True, error_draws=8, seed=1, **settings)
    height = found["delta_flux_smoothed"] / found["delta_flux_smoothed_sigma"]
    redshift = found.frame.cell_redshifts(found.box)
    near = height[redshift < 2]
    return f"from {near.min():.1f} to {near.max():.1f} sigma below z = 2"


def cpu_seconds(survey: lyamap.Sightlines, **settings: Any) -> float:
    """The least processor time of three maps."""
    times = []
    for _ in range(3):
        start = time.process_time()
        lyamap.reconstruct(replace(survey), **settings)
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    """Score the default map, with and without its cleaning."""
    reference = Reference(__doc__)
    data, truth = reference.folder / "data", reference.read("flux_b_z2.5")
    pixels = data / "clamato" / "pixel_radecz.bin"
    clamato = lyamap.ingest(pixels, frame="clamato", redshift=(2.05, 2.55))
    eboss = lyamap.ingest(data / "eboss" / "delta-19.fits.gz")
    for label, settings in METHODS.items():
        print(label)
        print(f"  CLAMATO: {left_out(clamato, cell=1, **settings)}", flush=True)
        print(f"  CLAMATO, uncut: {bad_stretch(lyamap.ingest(pixels), **settings)}", flush=True)
        print(f"  eBOSS: {left_out(eboss, **settings)}", flush=True)
        for name in (f"survey_b_{n}{kind}" for kind in ("", "_dirty") for n in (1, 2, 3)):
            score = against_truth(reference.read(name), truth, reference.yardstick, **settings)
            print(f"  {name}: {score}", flush=True)
        print(f"  320,000 clean pixels: {cpu_seconds(paper_survey(), **settings):.2f} CPU seconds")


if __name__ == "__main__":
    main()
