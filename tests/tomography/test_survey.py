import numpy as np
import pytest
from helpers import COSMOLOGY, centres, grid_of

import lyamap
from lyamap import Box

CLEAN = {"snr_min": 1e7, "snr_max": 1e7, "continuum_scale": 0, "continuum_floor": 0}


def test_a_wave_is_seen_in_the_right_place_and_damped_by_the_resolution():
    k = 2 * np.pi / 40 * np.array([1, 2, 5])
    grid = grid_of(40, flux_redshift=0.7 * (1 + 0.2 * np.cos(centres(Box(40, (160, 160, 40))) @ k)))
    survey = lyamap.observe(grid, resolution_sigma=1.5, seed=1, **CLEAN)
    assert survey.count == 256 and survey.mean_flux == pytest.approx(0.7)
    assert np.allclose(
        survey.delta,
        0.2 * np.exp(-0.5 * (1.5 * k[2]) ** 2) * np.cos(survey.position @ k),
        atol=2e-4,
    )


def test_noise_and_continuum_errors_have_their_stated_sizes():
    survey = lyamap.observe(grid_of(50, flux_real=np.full((4, 4, 200), 0.8)), "TMT", seed=1)
    delta, sigma = survey.delta.reshape(2500, 200), survey.sigma[::200]
    snr, continuum = (
        np.sqrt(COSMOLOGY.length_per_angstrom(2.5) / 0.25) / (0.8 * sigma),
        survey.columns["continuum_sigma"],
    )
    assert (snr.min(), snr.max()) == pytest.approx((2.8, 10), rel=0.01)
    assert np.mean(snr > 5.6) == pytest.approx(2**-1.7, abs=0.03)
    assert np.allclose(continuum, 0.205 / snr + 0.015, rtol=1e-4)
    assert np.mean(delta.std(axis=1, ddof=1) / sigma) == pytest.approx(1, abs=0.01)
    assert np.std(delta.mean(axis=1) / np.sqrt(continuum**2 + sigma**2 / 200)) == pytest.approx(
        1, abs=0.06
    )


def test_an_open_box_is_not_wrapped():
    flux = np.full((8, 8, 40), 0.9)
    flux[0], flux[..., 0] = 0.1, 0.1
    survey = lyamap.observe(
        grid_of((8, 8, 40), periodic=False, flux_redshift=flux), spacing=0.3, seed=1, **CLEAN
    )
    far = (survey.position[:, 0] > 7) & (survey.position[:, 2] > 35)
    assert np.allclose((1 + survey.delta[far]) * survey.mean_flux, 0.9, atol=1e-4)
