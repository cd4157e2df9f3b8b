from dataclasses import replace

import numpy as np
import pytest
from helpers import centres, ragged_survey
from scipy import spatial

import lyamap
from lyamap import Box
from lyamap.numerics.separable import gaussian_smoothing
from lyamap.tomography.coverage import sightline_distance
from lyamap.tomography.cross_power import cross_power, factorise, table_distances
from lyamap.tomography.error_calibration import calibrated
from lyamap.tomography.gaps import Gaps
from lyamap.tomography.gaussian_model import ForestModel
from lyamap.tomography.matched import Matched
from lyamap.tomography.uncertainty import error_maps
from lyamap.tomography.wiener import Wiener


def test_cross_power_of_a_gaussian_is_a_gaussian():
    k_par, distance = np.array([0.0, 0.7]), np.linspace(0, 8, 9)
    found = cross_power(lambda k, along: np.exp(-2 * k**2 - along), 4, k_par, distance)
    expected = np.outer(np.exp(-k_par), np.exp(-(distance**2) / 8)) / (8 * np.pi)
    assert np.allclose(found, expected, atol=1e-4)


def test_the_factor_is_that_of_the_covariance():
    points = np.random.default_rng(0).random((3, 12)) * [[6], [6], [0.2]]
    factor = np.zeros((12, 12))
    factorise(np.exp(-table_distances(2.0)), 2.0, points, 12, factor)
    apart = spatial.distance.cdist(points[:2].T, points[:2].T)
    assert np.allclose(factor.T @ factor, np.exp(-apart) + np.diag(points[2]), atol=1e-4)


def test_errors_match_the_exact_posterior_of_a_ragged_survey():
    survey = ragged_survey(lines=10, columns={"continuum_sigma": np.linspace(0.02, 0.2, 10)})
    survey = survey.select(np.arange(len(survey.delta)) % 2 == 0)
    # The margin keeps the smoothing's mirrors away from the data.
    box = Box((22, 20, 32), (22, 20, 32), False)
    survey = replace(survey, position=survey.position + 6, box_size=box.size, scales=(3.0, 0.9))
    method = Matched(amplitude=1, sightline_power=1)
    model = ForestModel(survey, box, method.spectrum(survey))
    estimate = method.rough().estimator(survey, box, np)
    found = error_maps(survey, model, estimate, 2.0, 32, np.random.default_rng(0))

    # The variance is the prior's less c^T C^-1 c, for a cell's covariance c with the data.
    units = np.eye(len(survey.delta), dtype=np.float32)
    covariance = np.array([model.covariance(unit) for unit in units]) + np.diag(survey.sigma**2)
    whitened = np.linalg.inv(np.linalg.cholesky(covariance)).astype(np.float32)
    maps = [model.on_map(row) for row in whitened]
    inside = np.s_[5:-5, 5:-5, 5:-5]
    for sigma, errors in zip((0, 2), found, strict=False):
        smooth = gaussian_smoothing(box, sigma)
        prior = model.spectrum.variance_beyond(1e-3, model.width(sigma))
        exact = np.sqrt(prior - sum(smooth(one) ** 2 for one in maps))[inside]
        assert exact.min() < 0.85 * np.sqrt(prior)
        assert np.sqrt(np.mean((errors[inside] / exact - 1) ** 2)) < 0.05


def test_calibration_finds_what_the_closed_form_misses_and_ignores_noise():
    mesh, rng = Box((60, 60, 60), (30, 30, 30), False), np.random.default_rng(0)
    closed = (0.2 + 0.3 * rng.random(mesh.shape)).astype(np.float32)
    bump = 1 + 0.5 * np.exp(-np.sum((centres(mesh) - 30) ** 2, axis=-1) / 300)
    for true, allowed in ((closed, 0.02), (closed**0.7 * bump, 0.05)):
        halves = [np.float32(true * rng.chisquare(3, mesh.shape) / 3) for _ in range(2)]
        found = calibrated(closed, 1.0, halves, 6, mesh, 0.6, 1.4)
        assert np.sqrt(np.mean(np.log(found / true) ** 2)) < allowed


def test_distances_are_exact_for_pixels_at_the_centres_of_cells():
    box, rng = Box((9, 14, 30), (9, 7, 20), False, origin=(3, -2, 5)), np.random.default_rng(0)
    position = centres(box).reshape(-1, 3)[rng.choice(box.cells, 25, replace=False)]
    expected = spatial.KDTree(position).query(centres(box))[0]
    assert np.allclose(sightline_distance(position, box), expected, atol=1e-5)


@pytest.mark.parametrize(("name", "most"), [("matched", 25), ("wiener", 130)])
def test_a_very_good_survey_needs_few_iterations_despite_gaps(box_b, name, most):
    survey = lyamap.observe(box_b, lyamap.Survey(3, 100, 100), seed=1)
    survey = survey.select(np.random.default_rng(0).random(len(survey.delta)) > 0.005)
    flux_map = lyamap.reconstruct(survey, name, cell=5, clean=False)
    assert flux_map.attributes["settings"]["iterations"] < most


@pytest.mark.parametrize("name", ["matched", "wiener"])
def test_sightlines_of_one_pixel_at_one_depth_are_mapped_with_errors(name):
    survey = ragged_survey(scales=(2.0, 0.5))
    survey = survey.select(
        np.isin(np.arange(len(survey.delta)), survey.line.searchsorted(range(9)))
    )
    survey = replace(survey, position=survey.position * (1, 1, 0) + (0, 0, 4))
    flux_map = lyamap.reconstruct(
        survey, name, cell=1, errors=True, error_draws=4, clean=False, seed=1
    )
    sigma = flux_map["delta_flux_smoothed_sigma"]
    assert np.all(np.isfinite(sigma) & (sigma > 0))


@pytest.mark.parametrize("name", ["matched", "wiener"])
@pytest.mark.parametrize("delta", [0.3, 1e-25])
def test_data_that_the_continuum_fit_explains_give_an_empty_map(name, delta):
    survey = ragged_survey(continuum_modes=2)
    survey = replace(survey, delta=np.full(len(survey.delta), delta))
    flux_map = lyamap.reconstruct(survey, name, cell=2, clean=False)
    assert abs(flux_map["delta_flux"]).max() < 1e-4 * delta


def test_gaps_hold_the_best_prediction_and_folding_is_the_transpose():
    rng = np.random.default_rng(0)
    is_full = np.array([0, 0, 1, 1, 0, 0, 0, 1, 0, 1, 1, 0], bool)
    gaps = Gaps(is_full[None].astype(float), 3.0)
    values, other = rng.normal(size=(2, 1, 12))
    values *= is_full
    covariance = np.exp(-abs(np.subtract.outer(range(12), range(12))) / 3)[:, is_full]
    filled, folded = values.copy(), other.copy()
    gaps.fill(filled)
    gaps.fold(folded)
    assert np.allclose(
        filled, covariance @ np.linalg.solve(covariance[is_full], values[0, is_full])
    )
    assert np.sum(filled * other) == pytest.approx(np.sum(values * folded))


def test_pixels_that_are_not_in_rows_need_no_more_iterations_than_plain_gradients(monkeypatch):
    survey = ragged_survey(lines=40, scales=(2.0, 0.5))
    lumped = replace(survey, sightline=np.zeros_like(survey.sightline))
    apart = replace(survey, sightline=np.arange(len(survey.delta)))

    def iterations(one):
        return (
            Wiener().estimator(one, Box(one.box_size, (2, 2, 2), False), np)(one.delta).iterations
        )

    found = [iterations(one) for one in (survey, lumped, apart)]
    monkeypatch.setattr("lyamap.tomography.wiener.rough_inverse_for", lambda *_: lambda x: x)
    assert found[0] < iterations(survey) and max(found) <= iterations(survey) + 1


def test_shuffled_surveys_peak_as_high_as_when_solved_exactly(box_b):
    survey = lyamap.observe(box_b, seed=1)
    settings = {"cell": 2, "errors": True, "error_draws": 2, "seed": 1}
    usual, exact = (
        lyamap.reconstruct(survey, tolerance=tolerance, **settings).attributes["shuffled_peaks"]
        for tolerance in (1e-3, 1e-5)
    )
    assert np.ptp(usual[:, 3]) == pytest.approx(np.ptp(exact[:, 3]), rel=0.015)
