"""The default map finds faults that were planted in a survey, and leaves clean data alone."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from helpers import SHARED, needs_shared, nyx, sky_rows
from scipy import ndimage

import lyamap
from lyamap.io.masks import read_absorbers, read_masks
from lyamap.tomography import cleaning
from lyamap.tomography.cleaning import Cleaning

learn = Cleaning(learns=True)


@pytest.fixture(scope="module")
def survey(box_b):
    return lyamap.observe(box_b, seed=3)


@pytest.fixture(scope="module")
def sky(tmp_path_factory):
    """Long forests of noise and of a white signal, with no continuum errors stated."""
    rows, rng = sky_rows(lines=80, redshift=(2.1, 2.6), pixels=400), np.random.default_rng(1)
    rows["delta"] = rng.normal(0, np.hypot(rows["sigma"], 0.12))
    rows["source_redshift"] = np.full(len(rows), 2.7)
    rows.write(path := tmp_path_factory.mktemp("sky") / "rows.fits")
    return lyamap.ingest(path)


def report_of(survey, how=learn):
    cleaned, findings = how(survey)
    return cleaned, findings.attributes(survey)["data_report"]


def damped(survey, line, log_column, depth=25.0):
    """The survey behind an absorber, from the Lorentzian wing of Lyman alpha's cross-section."""
    speed = (survey.position[:, 2] - depth) / survey.cosmology.length_per_velocity(survey.redshift)
    detuning = 1e5 * speed / 1215.67e-8  # in Hz
    section = 0.02654 * 0.4164 * 6.265e8 / (4 * np.pi**2 * detuning**2 + 1e10)
    passed = np.where(survey.sightline == line, np.exp(-(10**log_column) * section), 1)
    noise = np.sqrt(1 - passed**2) * np.random.default_rng(0).normal(0, survey.sigma)
    return replace(survey, delta=(1 + survey.delta) * passed + noise - 1)


def best_line(survey):
    return int(survey.sightline[survey.sigma.argmin()])


def test_clean_data_are_left_alone(survey):
    _, report = report_of(survey)
    assert sum(report["left_out"].values()) < 0.005 * report["pixels"]
    assert report["noise_scale"] == 1 and not report["sky_lines"] + report["bad_stretches"]


@pytest.mark.parametrize("factor", [0.7, 1.5])
def test_the_noise_gets_its_true_scale(survey, factor):
    _, report = report_of(replace(survey, sigma=survey.sigma / factor))
    assert report["noise_scale"] == pytest.approx(factor, rel=0.03)


def test_outliers_and_a_sky_line_are_left_out(survey):
    rng, depth = np.random.default_rng(0), survey.position[:, 2]
    wild, on_line = rng.random(len(depth)) < 0.01, depth == depth[20]
    delta = survey.delta + 10 * survey.sigma * wild * rng.choice([-1, 1], len(depth)) + on_line
    cleaned, report = report_of(replace(survey, delta=delta))
    assert np.allclose(report["sky_lines"], [[depth[20]] * 2], atol=1e-3)
    assert report["left_out"]["outliers"] == pytest.approx(wild.sum(), rel=0.1)
    assert abs(cleaned.delta / np.hypot(cleaned.sigma, 0.3)).max() < 6


def test_an_absorber_is_found_and_measured(survey):
    line = best_line(survey)
    rows = learn(damped(survey, line, 20.3))[1].absorbers
    assert np.allclose(rows[rows[:, 0] == line, 1:], [[25, 20.3]], atol=(2, 0.3))


def test_a_trough_that_the_neighbours_share_is_kept(survey):
    centre = survey.position[survey.sigma.argmin()] * (1, 1, 0) + (0, 0, 25)
    passed = 1 - np.exp(-((np.linalg.norm(survey.position - centre, axis=1) / 6) ** 4))
    rows = learn(replace(survey, delta=(1 + survey.delta) * passed - 1))[1].absorbers
    assert best_line(survey) not in rows[:, 0]


def test_bad_sightlines_are_named(survey):
    line = best_line(survey)
    delta = survey.delta + 0.8 * (survey.sightline == line)
    delta[survey.sightline == 7] = 0
    assert {line, 7} <= set(report_of(replace(survey, delta=delta))[1]["bad_sightlines"])


@pytest.mark.parametrize("batch", [cleaning.BATCH_PIXELS, 17_000])
def test_the_mean_flux_and_the_continuum_are_learned(sky, batch, monkeypatch):
    monkeypatch.setattr(cleaning, "BATCH_PIXELS", batch)
    redshift = sky.frame.redshift(*sky.position.T)
    continuum = np.random.default_rng(2).normal(1, 0.1, sky.count)[sky.line]
    flux = (1 + sky.delta) * continuum * (1.05 + 0.4 * (redshift - 2.35))
    cleaned, report = report_of(replace(sky, delta=flux - 1))
    assert report["pixels"] == len(flux)
    assert report["mean_flux_drift"] == pytest.approx(0.2, abs=0.05)
    assert report["continuum_sigma"] == pytest.approx(0.1, abs=0.03)
    assert abs(np.polyfit(cleaned.depth(), cleaned.delta, 1)[0] * 400) < 0.05


def test_a_bad_stretch_becomes_a_hole(sky):
    is_bad = sky.frame.redshift(*sky.position.T) < 2.18
    found = lyamap.reconstruct(replace(sky, delta=sky.delta - 0.6 * is_bad), cell=4)
    assert np.allclose(found.attributes["data_report"]["bad_stretches"], [[2.1, 2.18]], atol=0.025)
    inside = found.frame.cell_redshifts(found.box) < 2.16
    assert not found["constrained"][inside].any() and abs(found["delta_flux"][inside]).max() < 0.05


def test_chi_squared_tells_of_noise_that_was_not_mended(survey):
    def ratio(**settings):
        found = lyamap.reconstruct(replace(survey, sigma=survey.sigma / 1.4), cell=5, **settings)
        return found.attributes["chi_squared"] / found.attributes["degrees_of_freedom"]

    assert ratio() == pytest.approx(1, abs=0.05) and ratio(clean=False) > 1.5


def test_the_published_methods_take_the_data_as_given(survey):
    spiked = replace(survey, delta=survey.delta + 50 * (np.arange(len(survey.delta)) == 150))
    as_given, cleaned = (
        lyamap.reconstruct(spiked, "wiener", cell=2, clean=c) for c in (None, True)
    )
    assert as_given.attributes["data_report"]["left_out"] == {}
    assert abs(as_given["delta_flux"] - cleaned["delta_flux"]).max() > 0.1


def test_a_users_masks_remove_their_pixels(sky, tmp_path):
    wavelength, ids = 1215.67 * (1 + sky.frame.redshift(*sky.position.T)), sky.columns["id"]
    in_band = (wavelength > 4000) & (wavelength < 4050)
    tables = {
        "wavelength_min [nm],wavelength_max [nm]\n400,405": in_band,
        f"TARGETID\n{ids[3]}\n5": sky.sightline == 3,
        "sightline,wavelength_min,wavelength_max\n3,4000,4050": in_band & (sky.sightline == 3),
        f"rest_wavelength_min,rest_wavelength_max\n{4000 / 3.7},{4050 / 3.7}": in_band,
    }
    for text, expected in tables.items():
        (tmp_path / "masks.csv").write_text(text + "\n")
        cleaned, _ = Cleaning(False, read_masks(tmp_path / "masks.csv"))(sky)
        assert np.array_equal(cleaned.delta, sky.delta[~expected])


def test_a_users_absorber_has_its_wings_corrected(survey):
    flat = replace(survey, delta=0 * survey.delta, sigma=0 * survey.sigma + 1e-6)
    catalogue = {"sightline": [5], "depth": [25.0], "log_column": [20.0]}
    cleaned, report = report_of(damped(flat, 5, 20.0), Cleaning(False, absorbers=catalogue))
    assert report["absorbers"] == 1 and 10 < report["left_out"]["absorbers"] < 90
    assert abs(cleaned.delta).max() < 0.005


def test_a_catalogue_on_the_sky_is_placed_by_redshift(sky, tmp_path):
    (tmp_path / "dla.csv").write_text(f"TARGETID,Z_DLA,NHI\n{sky.columns['id'][2]},2.4,20.5\n")
    cleaned, _ = Cleaning(False, absorbers=read_absorbers(tmp_path / "dla.csv"))(sky)
    redshift = sky.frame.redshift(*cleaned.position[cleaned.sightline == 2].T)
    gap = np.diff(redshift).argmax()
    assert redshift[gap : gap + 2].mean() == pytest.approx(2.4, abs=0.002)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"masks": {"depth_min": [0], "depth_max": [99]}}, "No pixel"),
        ({"masks": {"depth_min": [9], "depth_max": [1]}}, "lower end first"),
        ({"masks": {"redshift_min": [2], "redshift_max": [3]}}, "no sky frame"),
        ({"masks": {"id": [1]}}, "has none"),
        ({"absorbers": {"sightline": [1], "depth": [9], "log_column": [2e20]}}, "Give log10"),
    ],
)
def test_tables_that_cannot_be_meant_are_refused(survey, settings, message):
    with pytest.raises(lyamap.InputError, match=message):
        lyamap.reconstruct(survey, **settings)


@needs_shared
def test_contaminated_surveys_keep_their_accuracy():
    truth = lyamap.read(nyx("flux_b_z2.5"))
    smooth = partial(ndimage.gaussian_filter, sigma=4, mode="wrap")
    true = smooth(truth["flux_redshift"]).ravel()
    maps = (lyamap.reconstruct(lyamap.read(nyx(f"survey_b_{n}_dirty")), cell=0.5) for n in "123")
    pearson = [np.corrcoef(true, smooth(one["delta_flux"]).ravel())[0, 1] for one in maps]
    assert np.mean(pearson) > 0.78


@needs_shared
def test_clamatos_bad_stretch_is_found():
    _, report = report_of(lyamap.ingest(SHARED / "data/clamato/pixel_radecz.bin"))
    ((near, far),) = report["bad_stretches"]
    assert near < 1.75 and 1.9 < far < 2.05


def test_values_that_are_not_deltas_are_refused(survey):
    with pytest.raises(lyamap.InputError, match="no data"):
        lyamap.reconstruct(replace(survey, delta=1e6 * survey.delta))


def test_sightlines_may_be_numbered_by_ids(survey):
    cleaned, report = report_of(replace(survey, sightline=survey.sightline * 10**12, columns={}))
    expected, _ = learn(replace(survey, columns={}))
    assert report["continuum_sigma"] > 0.05
    assert np.array_equal(cleaned.columns["continuum_sigma"], expected.columns["continuum_sigma"])


def test_errors_count_what_is_unknown_of_the_mean_flux(small):
    settings = {"cell": 2, "errors": True, "error_draws": 1, "seed": 1}
    survey = lyamap.observe(small, seed=1)
    learned, given = (lyamap.reconstruct(survey, clean=c, **settings) for c in (True, False))
    extra = learned["delta_flux_smoothed_sigma"] ** 2 - given["delta_flux_smoothed_sigma"] ** 2
    assert 0.4 < np.sqrt(extra.mean()) / learned.attributes["data_report"]["mean_flux_sigma"] < 1
