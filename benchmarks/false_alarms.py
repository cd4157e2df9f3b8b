"""How many of 100 shuffled surveys have an object at a false-alarm probability under 5%."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from reference import Reference

import lyamap
from lyamap.structure.protoclusters import find_protoclusters

SURVEYS = 100
FINDERS = (lyamap.find_voids, lyamap.find_clusters, find_protoclusters)


def exchanged(survey: lyamap.Sightlines, rng: np.random.Generator) -> lyamap.Sightlines:
    """Each forest at another's place. What they all share at one depth stays."""
    position = survey.position.copy()
    position[:, :2] = survey.ends[rng.permutation(survey.count)[survey.line], 0, :2]
    return replace(survey, position=position)


def slid(survey: lyamap.Sightlines, rng: np.random.Generator) -> lyamap.Sightlines:
    """Each forest rolled along its sightline."""
    forests = survey.delta.reshape(survey.count, -1)
    rolled = [np.roll(forest, rng.integers(len(forest))) for forest in forests]
    return replace(survey, delta=np.concatenate(rolled))


def shuffled_map(
    survey: lyamap.Sightlines, shuffle: Callable[..., lyamap.Sightlines], seed: int
) -> lyamap.Grid:
    """The default map of one shuffle, with errors."""
    shuffled = shuffle(survey, np.random.default_rng(seed))
    return lyamap.reconstruct(shuffled, cell=1, errors=True, seed=seed)


def main() -> None:
    """Shuffle the three surveys of box B in turn."""
    reference = Reference(__doc__)
    surveys = [reference.read(f"survey_b_{number}") for number in (1, 2, 3)]
    for shuffle in (exchanged, slid):
        least = []
        for seed in range(SURVEYS):
            flux_map = shuffled_map(surveys[seed % 3], shuffle, seed)
            least.append([np.min(find(flux_map)["false_alarm"], initial=1) for find in FINDERS])
        for level in (0.05, 0.2):
            below = np.array(least) < level
            print(
                f"{shuffle.__name__}, under {level:.0%}: voids, clusters and protoclusters in",
                *below.sum(axis=0),
                f"surveys; any of them in {below.any(axis=1).sum()}",
                flush=True,
            )


if __name__ == "__main__":
    main()
