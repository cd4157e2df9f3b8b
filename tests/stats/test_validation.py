from dataclasses import replace

import numpy as np
import pytest
from helpers import needs_shared, yardstick

import lyamap

FLUX = "flux_redshift"


def test_a_known_loss_of_contrast_is_measured(box_b):
    faded = replace(box_b, fields={FLUX: box_b.mean(FLUX) * (1 + 0.9 * box_b.contrast(FLUX))})
    scores = lyamap.validate(faded, box_b).scores
    assert np.allclose(scores["monopole_error"], -0.19, atol=1e-4) and np.allclose(
        scores["correlation"], 1, atol=1e-5
    )
    assert scores["bispectrum_error"] == pytest.approx(1 / 0.9 - 1, abs=1e-4)


def test_the_training_box_is_recognised(models, box_a, box_b):
    assert lyamap.validate(models["fgpa"].paint(box_a), box_a).truth_is_training_box
    assert not lyamap.validate(models["fgpa"].paint(box_b), box_b).truth_is_training_box


@needs_shared
def test_scores_match_the_yardstick(models, box_b):
    mocks = [models["neural-bam"].paint(box_b, seed=seed) for seed in range(3)]
    expected = yardstick().score_mocks(
        box_b[FLUX].astype(float), [mock[FLUX].astype(float) for mock in mocks], 50.0
    )
    scores, renamed = (
        lyamap.validate(mocks, box_b).scores,
        {"mean_flux": "mean_error", "cdf_distance": f"cdf_distance_{FLUX}"},
    )
    for name, value in expected.items():
        assert np.allclose(
            scores[name if name in scores else renamed.get(name, f"{name}_error")], value, atol=1e-3
        ), name
