"""The cost and noise of error maps, and the cost of a high S/N, at the ORCA paper's size.

`--truth` compares the errors of smaller surveys with those from hundreds of simulated ones instead.
"""

import argparse
import time
from dataclasses import replace
from functools import partial

import numpy as np
from common import fft_pair, forest, paper_survey, seconds

import lyamap
from lyamap.numerics.separable import gaussian_smoothing
from lyamap.tomography.gaussian_model import ForestModel
from lyamap.tomography.plan import METHODS

FIELDS = "delta_flux_sigma", "delta_flux_smoothed_sigma"
DRAWS = 400


def cost_and_noise() -> None:
    survey = paper_survey()
    lyamap.reconstruct(survey, cell=5, errors=True, error_draws=2)  # loads the kernels
    maps = []
    for seed in (1, 2):
        start = time.perf_counter()
        maps.append(lyamap.reconstruct(survey, errors=True, seed=seed))
        took = time.perf_counter() - start
        print(f"With errors: {took:.1f} s = {took / fft_pair(maps[0].box.shape):.0f} FFT pairs")
    for name in FIELDS:
        ratio = abs(np.log(maps[0][name] / maps[1][name]))
        noise = np.sqrt(np.mean(ratio**2) / 2)
        print(f"{name}: noise {noise:.2%}; seeds differ by up to {np.exp(ratio.max()):.2f} times")


def high_snr() -> None:
    best = lyamap.observe(forest((200, 200, 200)), snr_min=100, snr_max=100, seed=7)
    for method in ("matched", "wiener"):
        jobs = [partial(lyamap.reconstruct, one, method) for one in (paper_survey(), best)]
        usual, high = (seconds(job, 1) for job in jobs)
        print(
            f"{method}: {usual:.2f} s as usual, {high:.2f} s at S/N 100: {high / usual:.1f} times"
        )


def against_truth(label: str, survey: lyamap.Sightlines, name: str) -> None:
    """Two halves of the draws have independent noise, which leaves the product of their offsets."""
    found = lyamap.reconstruct(survey, name, errors=True, clean=False, seed=1)
    method = METHODS[name]().settled(survey)
    model = ForestModel(survey, found.box, method.spectrum(survey))
    estimate = method.estimator(survey, found.box, np)
    sigma = found.attributes["error_smoothing_sigma"]
    smooth, rng = gaussian_smoothing(found.box, sigma), np.random.default_rng(2)
    squares = np.zeros((2, 2, *found.box.shape))
    for draw in range(DRAWS):
        truth, delta = model.simulate(rng)
        error = truth - estimate(delta).map
        squares[:, draw % 2] += error**2, smooth(error) ** 2
    for field, halves, width in zip(FIELDS, squares, (0, sigma), strict=True):
        variance = halves / (DRAWS / 2) + model.unresolved_variance(width)
        first, second = (variance / found[field] ** 2 - 1) / 2
        print(f"{label}, {name}, {field}: off by {np.sqrt(np.mean(first * second)):.1%} rms")


def accuracy() -> None:
    even = lyamap.observe(forest((60, 50, 90)), seed=11)
    dense = lyamap.observe(forest((80, 50, 100)), spacing=1.7, seed=12)
    x, _, z = dense.position.T
    start = np.random.default_rng(0).uniform(-20, 30, dense.count)[dense.line]
    kept = ((x < 20) | (dense.line % 5 == 0)) & (z > start) & (z < start + 40)
    ragged = replace(dense.select(kept), scales=None)
    against_truth("Even", even, "matched")
    against_truth("Clustered and ragged", ragged, "matched")
    against_truth("Even", even, "wiener")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--truth", action="store_true")
    if parser.parse_args().truth:
        accuracy()
    else:
        cost_and_noise()
        high_snr()
