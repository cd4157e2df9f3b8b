from dataclasses import replace

import numpy as np
import pytest
from helpers import ragged_survey
from scipy import ndimage, optimize

import lyamap
from lyamap import Box
from lyamap.tomography.orca import Orca, OrcaLoss

SURVEY, BOX = ragged_survey(size=(4.0, 3.0, 6.0), lines=5), Box((4, 3, 6), (8, 6, 12), False)
SETTINGS = Orca(smoothing_sigma=0.5, k0=0.03, k1=5, alpha=0.3)
FLUX = np.random.default_rng(0).uniform(-0.3, 1.3, BOX.shape)


def test_the_loss_is_the_stated_formula():
    at_pixels = ndimage.map_coordinates(
        FLUX, (SURVEY.position / 0.5 - 0.5).T, order=1, mode="nearest"
    )
    expected = (
        5 * np.sum((ndimage.gaussian_filter(FLUX, 1, mode="reflect") - FLUX) ** 2)
        + np.sum(((at_pixels - 0.8 * (1 + SURVEY.delta)) / (0.8 * SURVEY.sigma)) ** 2)
        + 0.3 * np.sum(FLUX.clip(1, None) - 1)
        + 0.025 * np.sum(FLUX.clip(0, 0.3))
        + 0.03 * np.sum((FLUX - 0.8) ** 2)
    )
    assert OrcaLoss(SURVEY, BOX, SETTINGS, dtype="float64").value(FLUX) == pytest.approx(
        expected, rel=1e-6
    )


@pytest.mark.parametrize("stage", [1.0, 2.5])
def test_the_gradient_passes_a_finite_difference_check(stage):
    loss = OrcaLoss(SURVEY, BOX, SETTINGS, stage, dtype="float64")
    steps = 1e-6 * np.eye(FLUX.size).reshape(-1, *BOX.shape)[::5]
    slopes = [(loss.value(FLUX + step) - loss.value(FLUX - step)) / 2e-6 for step in steps]
    assert np.allclose(loss.gradient(FLUX).ravel()[::5], slopes, atol=1e-5)


def test_the_solver_gets_at_least_as_low_as_scipy():
    flux, _, _ = replace(SETTINGS, tolerance=1e-6).minimise(SURVEY, BOX)
    loss = OrcaLoss(SURVEY, BOX, SETTINGS, dtype="float64")
    other = optimize.minimize(
        lambda s: (loss.value(s.reshape(BOX.shape)), loss.gradient(s.reshape(BOX.shape)).ravel()),
        np.full(BOX.cells, 0.8),
        jac=True,
        method="L-BFGS-B",
    )
    assert loss.value(flux.astype(float)) < other.fun + 1e-3


def test_a_high_alpha_does_not_drag_empty_regions_to_zero():
    survey = replace(ragged_survey(), box_size=(30, 8, 20))
    assert (
        abs(lyamap.reconstruct(survey, "orca", alpha=0.7, cell=1)["delta_flux"][-5:]).max() < 0.03
    )
