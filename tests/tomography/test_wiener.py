from dataclasses import replace

import numpy as np
import pytest
from helpers import centres, ragged_survey
from scipy import ndimage

import lyamap
from lyamap import Box, ConvergenceError
from lyamap.tomography.pixels import PixelOperator


@pytest.mark.parametrize("order", [2, 4, 6])
@pytest.mark.parametrize("tilt", [0, 0.1])
def test_gather_is_spline_interpolation_and_scatter_is_its_transpose(order, tilt):
    position, rng = ragged_survey(tilt=tilt).position * 2 + 3, np.random.default_rng(0)
    mesh, values = rng.normal(size=(27, 23, 47)), rng.normal(size=len(position))
    pixels = PixelOperator(position, mesh.shape, order, dtype="float64")
    assert np.allclose(
        pixels.gather(mesh),
        ndimage.map_coordinates(mesh, position.T, order=order - 1, prefilter=False),
    )
    assert np.sum(pixels.scatter(values) * mesh) == pytest.approx(values @ pixels.gather(mesh))


@pytest.mark.parametrize(("seed", "sigma"), [(0, (0.1, 0.6)), (1, (0.3, 1.0)), (2, (0.05, 0.2))])
def test_it_matches_a_dense_solve_for_oblique_sightlines(seed, sigma):
    survey = ragged_survey(seed, sigma=sigma)
    flux_map = lyamap.reconstruct(
        survey, "wiener", cell=0.7, variance=0.08, sigma_perp=2.5, sigma_par=2.0
    )

    def covariance(points):
        return 0.08 * np.exp(
            -0.5 * np.sum(((points[..., None, :] - survey.position) / [2.5, 2.5, 2]) ** 2, axis=-1)
        )

    weights = np.linalg.solve(covariance(survey.position) + np.diag(survey.sigma**2), survey.delta)
    expected = covariance(centres(flux_map.box)) @ weights
    assert abs(flux_map["delta_flux"] - expected).max() < 1e-4 * abs(expected).max()
    assert np.std(flux_map["delta_flux"] - expected) < 1e-4 * expected.std()


def test_defaults_are_the_papers_for_the_papers_survey(box_b):
    flux_map = lyamap.reconstruct(lyamap.observe(replace(box_b, redshift=2.5), seed=1), "wiener")
    settings = flux_map.attributes["settings"]
    assert [settings[name] for name in ("variance", "sigma_perp", "sigma_par")] == pytest.approx(
        [0.082, 2.5, 2]
    )
    assert flux_map.box == Box(50, (100,) * 3, periodic=False)


def test_too_few_iterations_are_an_error():
    with pytest.raises(ConvergenceError, match="after 2 iterations"):
        lyamap.reconstruct(ragged_survey(), "wiener", max_iterations=2)
