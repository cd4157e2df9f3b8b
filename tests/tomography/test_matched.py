from dataclasses import replace

import array_api_strict
import numpy as np
import pytest
from helpers import (
    COSMOLOGY,
    SHARED,
    centres,
    grid_of,
    needs_shared,
    nyx,
    ragged_survey,
    wavevectors,
    yardstick,
)
from scipy import integrate, interpolate, spatial, special

import lyamap
from lyamap import Box, Cosmology
from lyamap.core.linear_theory import linear_power
from lyamap.numerics.separable import gaussian_smoothing
from lyamap.tomography.gaussian_model import ForestModel
from lyamap.tomography.plan import METHODS
from lyamap.tomography.prior import ForestSpectrum
from lyamap.tomography.sightline_layer import SightlineLayer
from lyamap.tomography.solvers import solve_with_noise

FLUX = "flux_redshift"


def pearson(flux_map, truth):
    smooth = gaussian_smoothing(truth.box, 2)
    return np.corrcoef(
        smooth(flux_map["delta_flux"]).ravel(), smooth(truth.contrast(FLUX)).ravel()
    )[0, 1]


def test_growth_solves_its_differential_equation():
    def slope(log_a, state):
        matter = 0.3 / (0.3 + 0.7 * np.exp(3 * log_a))
        return [state[1], 1.5 * matter * state[0] - (2 - 1.5 * matter) * state[1]]

    redshift = np.array([9, 2.5, 1, 0])
    mode, rate = integrate.solve_ivp(
        slope, (-9, 0), [1, 1], t_eval=-np.log1p(redshift), rtol=1e-9
    ).y
    assert COSMOLOGY.growth_factor(redshift) == pytest.approx(mode / mode[-1], rel=1e-6)
    assert COSMOLOGY.growth_rate(redshift) == pytest.approx(rate / mode, rel=1e-6)
    assert Cosmology(1, 0.7).growth_factor(3) == pytest.approx(0.25)


@needs_shared
def test_linear_power_matches_camb_apart_from_the_wiggles():
    k, power = np.loadtxt(SHARED / "data/nyx/linear_power_z0.txt").T
    shown = (k > 0.005) & (k < 10)
    assert np.allclose(linear_power(k, Cosmology(0.3, 0.685, 0.047))[shown], power[shown], rtol=0.1)


class Smooth(ForestSpectrum):
    """A forest with nothing finer than the mesh."""

    def __call__(self, k_perp, k_par):
        return super().__call__(k_perp, k_par) * np.exp(-(k_perp**2 + k_par**2) / 9)


def test_each_sightlines_own_field_has_the_covariance_of_its_power():
    survey = ragged_survey(resolution_sigma=1.5, scales=(2.0, 0.25))
    layer = SightlineLayer(survey, lambda k: 0.1 + 0 * k, np)
    depth = np.linalg.norm(survey.position[:, None] - survey.position, axis=-1)
    same = survey.sightline[:, None] == survey.sightline
    expected = same * 0.1 / (3 * np.sqrt(np.pi)) * np.exp(-((depth / 3) ** 2)) @ survey.delta
    assert np.std(layer.covariance(survey.delta) - expected) < 0.05 * expected.std()


def test_it_matches_a_dense_solve_with_resolution_and_continuum_errors():
    survey = ragged_survey(lines=30, columns={"continuum_sigma": np.linspace(0.05, 0.4, 30)})
    spectrum, box = Smooth(2.5, 0.8, sightline_power=0), Box((10, 8, 20), (20, 16, 40), False)
    k_perp, k_par = np.linspace(0, 12, 700), np.linspace(0, 12, 700)
    r_perp, r_par = np.linspace(0, 14, 141), np.linspace(0, 20, 201)

    def covariance(points, window):
        power = spectrum(k_perp[:, None], k_par) * window * k_perp[:, None]
        trapezoid = integrate.trapezoid(np.eye(len(k_par)), k_par)
        along = (power * trapezoid) @ np.cos(np.outer(k_par, r_par))
        xi = special.j0(np.outer(r_perp, k_perp)) @ along * k_perp[1] / (2 * np.pi**2)
        apart = points[..., None, :] - survey.position
        return interpolate.RectBivariateSpline(r_perp, r_par, xi).ev(
            np.hypot(apart[..., 0], apart[..., 1]), abs(apart[..., 2])
        )

    offsets = (survey.sightline[:, None] == survey.sightline) * survey.columns["continuum_sigma"][
        survey.sightline
    ] ** 2
    weights = np.linalg.solve(
        covariance(survey.position, np.exp(-(k_par**2))) + offsets + np.diag(survey.sigma**2),
        survey.delta,
    )
    cell = np.exp(-(k_perp[:, None] ** 2 + k_par**2) * 0.5**2 / 24)
    expected = covariance(centres(box)[::3, ::3, ::3], np.exp(-(k_par**2) / 2) * cell) @ weights
    model = ForestModel(survey, box, spectrum)
    found = model.on_map(
        solve_with_noise(model.covariance, model.noise, survey.delta, "", 1e-4, 1000, lambda x: x)[
            0
        ]
    )
    assert np.std(found[::3, ::3, ::3] - expected) < 0.03 * expected.std()


@pytest.mark.parametrize("name", METHODS)
def test_each_solver_runs_on_the_strict_array_api(name):
    survey, box = ragged_survey(), Box((10, 8, 20), (10, 8, 20), False)
    strict, plain = (
        METHODS[name]().estimator(survey, box, xp)(survey.delta)[0] for xp in (array_api_strict, np)
    )
    assert type(strict).__module__.startswith("array_api_strict")
    assert np.allclose(np.from_dlpack(strict), plain, atol=2e-3)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("axis", [0, 2])
def test_opposite_faces_do_not_see_each_other(box_b, name, axis):
    survey = lyamap.observe(box_b, seed=1)
    survey = replace(survey, delta=np.where(survey.position[:, axis] < 3, -0.3, 0), columns={})
    roomy = replace(survey, box_size=np.where(np.arange(3) == axis, 160, 50))
    tight, apart = (
        lyamap.reconstruct(one, name, cell=1, clean=False)["delta_flux"][:50, :, :50]
        for one in (survey, roomy)
    )
    far_face = np.moveaxis(tight - apart, axis, 0)[-3:]
    assert abs(far_face).max() < 0.005 * abs(tight).max()


@pytest.mark.parametrize("spacing", [2.5, 4])
def test_the_default_is_the_most_accurate_and_is_physical(box_b, spacing):
    survey = lyamap.observe(box_b, spacing=spacing, seed=2)
    default, *others = (
        lyamap.reconstruct(survey, name, cell=50 / 64) for name in (None, "wiener", "orca")
    )
    assert all(pearson(default, box_b) > pearson(other, box_b) + 0.02 for other in others)
    flux = (
        lyamap.reconstruct(
            replace(survey, delta=30 * survey.delta), sightline_power=0, clean=False
        )["delta_flux"].astype(float)
        * survey.mean_flux
        + survey.mean_flux
    )
    assert flux.min() == 0 and 0.9999 < flux.max() <= 1


@needs_shared
def test_the_gains_over_the_wiener_filter():
    truth, ruler = lyamap.read(nyx("flux_b_z2.5"))[FLUX].astype(float), yardstick()
    surveys = [lyamap.read(nyx(f"survey_b_{number}")) for number in (1, 2, 3)]
    wiener, orca, default = (
        np.mean(
            [
                list(
                    ruler.score_map(
                        truth, lyamap.reconstruct(one, name, cell=0.5)["delta_flux"], 50
                    ).values()
                )
                for one in surveys
            ],
            axis=0,
        )
        for name in ("wiener", "orca", None)
    )
    assert wiener[0] >= 0.71 and orca[0] >= wiener[0] + 0.025
    assert (
        default[0] >= wiener[0] + 0.065
        and default[1] <= 0.8 * wiener[1]
        and default[2] >= wiener[2] + 0.025
    )


def test_a_prior_is_measured_from_a_grid():
    box, built_in = Box((70, 50, 60), (56, 40, 48)), ForestSpectrum(2.5, 0.8)
    kx, ky, kz = wavevectors(box)

    def true(k_perp, k_par):
        return built_in(k_perp, k_par) * 0.1 / (1 + k_par**2)

    window = np.prod(np.sinc(np.array([kx, ky, kz]) * 1.25 / (2 * np.pi)), axis=0)
    modes = (
        np.fft.fftn(np.random.default_rng(0).normal(size=box.shape))
        * np.sqrt(true(np.hypot(kx, ky), kz) / 1.25**3)
        * window
    )
    measured = built_in.measured_on(
        grid_of(box.size, flux_redshift=(0.8 + 0.8 * np.fft.ifftn(modes).real).clip(0, 1))
    )
    k_perp, k_par = np.array([0.1, 1.5, 0.7, 0.3]), np.array([1.5, 0.1, 0.7, 0.3])
    assert np.allclose(measured(k_perp, k_par), true(k_perp, k_par), rtol=0.15)


@pytest.mark.parametrize("name", ["matched", "wiener"])
def test_errors_are_honest_and_realisations_scatter_by_them(name):
    dark = lyamap.evolve(box=50, cells=64, redshift=2.6, seed=3)
    mock = lyamap.read("forest").paint(dark, seed=3)
    survey = lyamap.observe(mock, seed=3)
    # Cleaning would add the error of a learned mean flux, but a periodic box's mean is exact.
    settings = {"cell": 50 / 64, "errors": True, "realisations": 2, "seed": 1, "clean": False}
    flux_map = lyamap.reconstruct(survey, name, **settings)
    smooth, sigma = gaussian_smoothing(mock.box, 2), flux_map["delta_flux_smoothed_sigma"]
    within = abs(flux_map["delta_flux_smoothed"] - smooth(mock.contrast(FLUX))) < sigma
    quartile = np.digitize(sigma, np.quantile(sigma, [0.25, 0.5, 0.75]))
    assert 0.63 < within.mean() < 0.75 and all(
        0.58 < within[quartile == n].mean() < 0.78 for n in range(4)
    )
    assert np.std(
        (flux_map["delta_flux"] - mock.contrast(FLUX)) / flux_map["delta_flux_sigma"]
    ) == pytest.approx(1, abs=0.12)
    difference = smooth(flux_map["delta_flux_realisation_1"] - flux_map["delta_flux_realisation_2"])
    assert np.std(difference / sigma) == pytest.approx(np.sqrt(2), rel=0.1)


def test_the_distance_to_a_sightline_is_good_to_a_fraction_of_a_cell():
    survey = ragged_survey()
    flux_map = lyamap.reconstruct(survey, cell=0.5, errors=True, error_draws=1)
    excess = (
        flux_map["sightline_distance"]
        - spatial.KDTree(survey.position).query(centres(flux_map.box))[0]
    )
    assert excess.min() > -1e-5 and excess.max() < 0.75 and excess.mean() < 0.03


def test_tuning_improves_the_wiener_filter_and_keeps_given_settings(box_b):
    survey = lyamap.observe(box_b, seed=4)
    plain, tuned = (
        lyamap.reconstruct(survey, "wiener", cell=50 / 64, sigma_par=2.0, tune=tune, seed=1)
        for tune in (False, True)
    )
    assert (
        tuned.attributes["settings"]["sigma_par"] == 2
        and pearson(tuned, box_b) > pearson(plain, box_b) + 0.015
    )


def test_tuning_finds_a_stronger_signal(box_b):
    flux = box_b[FLUX][:32, :32]
    quarter = replace(box_b, box=Box((25, 25, 50), flux.shape, False), fields={FLUX: flux})
    survey = lyamap.observe(quarter, spacing=2, snr_min=4, seed=4)
    louder = replace(survey, delta=2 * survey.delta, sigma=2 * survey.sigma, columns={})
    assert (
        2
        <= lyamap.reconstruct(louder, cell=2, tune=True, seed=1).attributes["settings"]["amplitude"]
        <= 8
    )


def test_the_priors_amplitude_and_the_sightlines_own_power_are_found():
    """A Gaussian survey, drawn with both at known values."""
    grid = grid_of((80, 80, 60), flux_redshift=np.full((8, 8, 120), 0.8))
    plan = lyamap.observe(grid, spacing=2, snr_min=8, seed=1)
    spectrum = ForestSpectrum(2.5, 0.8, amplitude=1.7, sightline_power=3)
    model = ForestModel(plan, Box(plan.box_size, (8, 8, 8), False), spectrum)
    survey = replace(plan, delta=model.simulate(np.random.default_rng(1))[1])
    found = METHODS["matched"]().settled(survey)
    assert found.amplitude == pytest.approx(1.7, rel=0.15)
    assert found.sightline_power == pytest.approx(3, abs=0.8)
