"""What users are told when skewers cannot be calibrated to their forest."""

import warnings

import numpy as np
import pytest

import lyamap
from lyamap.cone import calibration
from lyamap.cone.universe import planck_spectrum
from lyamap.forest.fits import PLANCK


@pytest.fixture
def calibrate(monkeypatch):
    """Calibrate the ready model with a fit that leaves these errors, and list its redshifts."""
    model, redshifts = lyamap.read("forest-skewers"), []

    def calibrated(errors):
        class Fit:
            def __init__(self, model, pair, redshift):
                redshifts.append(redshift)

            def solve(self, start, rounds):
                return start, np.array(errors)

        monkeypatch.setattr(calibration, "SkewerFit", Fit)
        monkeypatch.setattr(calibration, "Target", lambda *settings: settings[-1])
        calibration.calibrate_skewers(model, lyamap.Forest(), PLANCK, planck_spectrum(), cells=8)

    return calibrated, redshifts, model


@pytest.mark.parametrize("bias", [0.8, np.nan])
def test_a_hopeless_target_is_refused_at_the_first_redshift(calibrate, bias):
    calibrated, redshifts, _ = calibrate
    with pytest.raises(lyamap.InputError, match="misses: bias"):
        calibrated([0, bias, 0, 0, 0])
    assert len(redshifts) == 1


def test_a_miss_is_reported_and_the_ready_models_errors_are_not(calibrate):
    calibrated, _, model = calibrate
    with pytest.warns(lyamap.LyamapWarning, match=r"missed: beta -30%\."):
        calibrated([0, 0, -0.3, 0, 0])
    with warnings.catch_warnings(action="error"):
        calibrated(abs(model.errors).max(axis=0))
