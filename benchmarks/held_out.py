"""How well a real survey's map predicts left-out sightlines, beside shuffles and mocks."""

import argparse
from dataclasses import replace

import numpy as np

import lyamap
from lyamap.forest.fits import pixel_variance
from lyamap.survey.skewers import sample
from lyamap.tomography.solvers import Noise

FOLDS, TRIALS = 10, 12


def prediction(survey: lyamap.Sightlines) -> tuple[float, float]:
    """Weighted Pearson r of left-out deltas with the map, and their slope against it."""
    fold, predicted = survey.line % FOLDS, np.empty(len(survey.delta))
    for n in range(FOLDS):
        flux_map = lyamap.reconstruct(survey.select(fold != n))
        predicted[fold == n] = sample(
            flux_map.box, flux_map["delta_flux"], survey.position[fold == n]
        )
    noise = Noise(
        survey, np.sqrt(survey.sigma**2 + pixel_variance(survey.frame.redshift(*survey.position.T)))
    )
    found, true = noise.whiten(predicted), noise.whiten(survey.delta)
    pearson = found @ true / np.sqrt((found @ found) * (true @ true))
    return pearson, found @ true / (found @ found)


def shuffled(survey: lyamap.Sightlines, seed: int) -> lyamap.Sightlines:
    """The same forests, each at another's place on the sky."""
    other = np.random.default_rng(seed).permutation(survey.count)[survey.line]
    redshift = survey.frame.redshift(*survey.position.T)
    position = survey.frame.to_box(survey.columns["ra"], survey.columns["dec"], redshift, other)
    low = np.floor(position.min(axis=0))
    frame = replace(survey.frame, origin=tuple(survey.frame.origin + low))
    size = tuple(position.max(axis=0) - low + 1)
    return replace(
        survey,
        position=position - low,
        box_size=size,
        attributes={**survey.attributes, **frame.attributes()},
    )


def main() -> None:
    """Score the survey, then shuffles of it, then mocks of it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sightlines", help="from `lyamap ingest`")
    parser.add_argument("mock", help="a periodic flux grid, as wide as the survey")
    options = parser.parse_args()
    survey, mock = lyamap.read(options.sightlines), lyamap.read(options.mock)

    def moved(seed: int) -> lyamap.Grid:
        shift = np.random.default_rng(seed).integers(0, mock.box.shape)
        return replace(
            mock, fields={"flux_redshift": np.roll(mock["flux_redshift"], shift, (0, 1, 2))}
        )

    print("real: r = {:.4f}, slope = {:.2f}".format(*prediction(survey)), flush=True)
    makers = {
        "shuffled": lambda n: shuffled(survey, n),
        "mock": lambda n: lyamap.observe(moved(n), survey, seed=n),
    }
    for name, make in makers.items():
        scores = np.array([prediction(make(seed)) for seed in range(TRIALS)])
        (pearson, slope), (pearson_rms, slope_rms) = scores.mean(axis=0), scores.std(axis=0, ddof=1)
        print(
            f"{name}: r = {pearson:.4f} +- {pearson_rms:.4f}, "
            f"slope = {slope:.2f} +- {slope_rms:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
