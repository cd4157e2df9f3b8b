from dataclasses import replace

import numpy as np
import pytest
from helpers import COSMOLOGY, centres, grid_of, lagged, sky_rows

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


def test_a_mock_of_a_survey_has_its_noise_and_follows_redshift(tmp_path, box_b):
    sky_rows(lines=300, width=1, redshift=(2, 3.2), pixels=400).write(tmp_path / "rows.fits")
    real = lyamap.ingest(tmp_path / "rows.fits")
    mock, quiet = (
        lyamap.observe(box_b, one, seed=1) for one in (real, replace(real, sigma=real.sigma * 1e-6))
    )
    assert np.array_equal(mock.position, real.position) and mock.frame == real.frame
    assert np.std((mock.delta - quiet.delta) / real.sigma) == pytest.approx(1, abs=0.01)
    near, far = quiet.delta.reshape(300, 400)[:, :100], quiet.delta.reshape(300, 400)[:, 300:]
    assert abs(near.mean()) < 0.01 and abs(far.mean()) < 0.01 and far.std() > 1.4 * near.std()
    fitted = lyamap.observe(
        box_b, replace(real, attributes={**real.attributes, "continuum_modes": 2}), seed=1
    )
    assert abs(fitted.delta.reshape(300, 400).mean(axis=1)).max() < 1e-6


def test_no_sightline_meets_the_same_structure_a_box_later_or_a_box_away(box_b):
    x, y, z = np.meshgrid(
        np.arange(1.0, 100, 5), np.arange(1.0, 50, 5), np.arange(0.5, 500), indexing="ij"
    )
    position, zeros = np.stack([x, y, z], axis=-1).reshape(-1, 3), np.zeros(x.size)
    like = lyamap.Sightlines(
        position,
        zeros,
        zeros + 1e-3,
        np.arange(x.size) // 500,
        (100, 50, 500),
        2,
        0.87,
        0,
        box_b.cosmology,
    )
    delta = lyamap.observe(box_b, like, seed=1).delta.reshape(x.shape)
    assert max(abs(lagged(delta.reshape(-1, 500), lag)) for lag in (50, 100, 150)) < 0.02
    assert abs(lagged(delta.reshape(20, -1).T, 10)) < 0.02
