"""Default thresholds, false alarms and protoclusters, on surveys of box B."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import centres, grid_of
from scipy import ndimage

import lyamap
from lyamap import InputError
from lyamap.stats.detection import smoothed_inside
from lyamap.structure.edges import positions
from lyamap.structure.false_alarms import false_alarm
from lyamap.structure.protoclusters import find_protoclusters, protocluster_regions
from lyamap.structure.sensitivity import expected_rms
from lyamap.structure.watershed import watershed
from lyamap.tomography.shuffles import shuffled_deltas


@pytest.fixture(scope="module")
def survey(box_b):
    return lyamap.observe(box_b, "tmt", spacing=3.5, seed=1)


@pytest.fixture(scope="module")
def flux_map(survey):
    return lyamap.reconstruct(survey, cell=50 / 64, errors=True, error_draws=12, seed=1)


def test_noise_alone_gives_next_to_nothing(survey, flux_map):
    noise = replace(survey, delta=np.random.default_rng(0).normal(0, survey.sigma))
    empty = lyamap.reconstruct(noise, cell=1)
    clean = lyamap.find_voids(flux_map).meta["volume_fraction"]
    assert clean > 0.08 and lyamap.find_voids(empty).meta["volume_fraction"] < clean / 5
    assert len(lyamap.find_clusters(empty)) == len(find_protoclusters(empty)) == 0
    asked = lyamap.find_voids(empty, volume_fraction=0.1)
    assert asked.meta["volume_fraction"] == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize("method", ["matched", "wiener", "orca"])
def test_the_expected_rms_is_that_of_maps_of_the_real_forest_in_each_half(method):
    box = lyamap.Box((96, 48, 96), (48, 24, 48))
    power = lyamap.Forest().in_cells(box, 2.5)
    fold = np.ix_(*(np.minimum(np.arange(n), n - np.arange(n)) for n in box.shape[:2]))
    modes = np.fft.rfftn(np.random.default_rng(0).normal(size=box.shape))
    delta = np.fft.irfftn(modes * np.sqrt(power[fold] / 8))
    truth = grid_of(box.size, flux_redshift=(0.5 * (1 + delta)).clip(0, 1))
    survey = lyamap.observe(truth, "pfs", spacing=4, snr_min=3, continuum_scale=0, seed=1)
    survey = survey.select((survey.position[:, 0] < 48) | (survey.line % 4 == 0))
    survey = replace(survey, mean_flux=0.795)
    found = lyamap.reconstruct(survey, method, cell=2, clean=False)
    ratio = smoothed_inside(found["delta_flux"], found.box, 2) / expected_rms(found, 2)
    for half in (ratio[3:21], ratio[27:-3]):
        assert half[:, 2:-2].std() == pytest.approx(1, abs=0.25)
    assert expected_rms(found, 2)[:20].mean() > 1.05 * expected_rms(found, 2)[28:].mean()


def test_a_sphere_gains_nothing_from_a_face_or_a_hole():
    box = lyamap.Box(40, (40,) * 3, periodic=False)
    distance = np.linalg.norm(centres(box) - (0.5, 20.5, 20.5), axis=-1)
    half_ball = np.where(distance < 10, 0.2, 0)
    on_face = grid_of(40, False, delta_flux=half_ball)
    known = np.arange(80)[:, None, None] + np.zeros(box.shape[1:]) >= 40
    wide = np.concatenate([half_ball[::-1], half_ball])
    by_hole = grid_of((80, 40, 40), False, delta_flux=wide, constrained=known)
    paper = lyamap.find_voids(on_face, thresholds=(0.19, 0.18), paper_edges=True)[0]
    assert paper["x"] == 0.5 and paper["radius"] > 9.5
    first, second = (lyamap.find_voids(g, thresholds=(0.19, 0.18))[0] for g in (on_face, by_hole))
    assert first["x"] > 3 and first["radius"] < 7
    assert (second["x"] - 40, second["radius"]) == (first["x"], first["radius"])


def test_false_alarms_are_uniform_for_the_highest_of_many_null_peaks():
    rng = np.random.default_rng(0)
    least = []
    for _ in range(600):
        peaks = np.zeros((16 * 40, 4))
        peaks[:, 3] = rng.rayleigh(size=len(peaks))
        attributes = {"shuffles": 16, "shuffled_peaks": peaks}
        grid = grid_of(4, attributes=attributes, delta_flux=np.zeros((2, 2, 2)))
        least.append(false_alarm(grid, 1, rng.rayleigh(size=40)).min())
    assert np.mean(np.array(least) < 0.05) == pytest.approx(0.05, abs=0.025)
    assert np.mean(np.array(least) < 0.5) == pytest.approx(0.5, abs=0.06)


def test_a_shuffle_keeps_each_forest_but_not_what_they_share(survey):
    wave = np.sin(2 * np.pi * survey.position[:, 2] / 25) + survey.line
    shuffled = next(shuffled_deltas(replace(survey, delta=wave), np.random.default_rng(0)))
    before, after = wave.reshape(survey.count, -1), shuffled.reshape(survey.count, -1)
    assert np.allclose(np.sort(before), np.sort(after), atol=1e-4)
    assert after.mean(axis=0).std() < 0.2 * before.mean(axis=0).std()


def test_only_real_structure_has_a_small_false_alarm_probability(survey, flux_map):
    delta = next(shuffled_deltas(survey, np.random.default_rng(5)))
    shuffled = lyamap.reconstruct(
        replace(survey, delta=delta), cell=1.5, errors=True, error_draws=12, seed=1
    )
    assert find_protoclusters(flux_map, peak=3, contour=2.5)["false_alarm"].min() < 0.05
    assert lyamap.find_voids(shuffled)["false_alarm"].min() > 0.05


def test_the_watershed_parts_two_peaks_at_their_pass_and_joins_a_bump():
    line = np.array([0, 2, 5, 3, 2, 3, 4, 3, 2.5, 2.6, 2, 0, 2, 2.5, 0], np.float32)
    height = np.tile(line, (3, 3, 1))
    height[1, 1] += 0.01
    regions, peaks = watershed(height, height > 1, height > 2.55, 0.2)
    assert peaks.tolist() == [[1, 1, 2], [1, 1, 6]]
    assert np.delete(regions[0, 0], 4).tolist() == [0, 1, 1, 1, 2, 2, 2, 2, 2, 2, 0, 0, 0, 0]


def test_without_passes_the_watershed_gives_the_connected_parts():
    height = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(20, 17, 23)), 1.2)
    inside = height > height.std()
    regions, peaks = watershed(height, inside, inside, np.inf)
    parts, count = ndimage.label(inside, np.ones((3, 3, 3)))
    assert len(peaks) == count == len(set(zip(parts[inside], regions[inside], strict=True)))


def test_protoclusters_hold_the_mass_and_the_sightlines_that_they_are_given(
    survey, flux_map, box_b
):
    found = find_protoclusters(flux_map, peak=3, contour=2.5)
    label = protocluster_regions(flux_map, peak=3, contour=2.5)["protocluster"]
    cell_volume = (50 / 64) ** 3
    assert len(found) >= 2 and np.all(np.diff(found["significance"]) <= 0)
    for row, centre in zip(found, positions(found), strict=True):
        density = box_b["dm_density"][label == row["id"]]
        assert row["volume"] == pytest.approx(len(density) * cell_volume)
        true = np.log10(2.775e11 * 0.3 * cell_volume * density.sum())
        assert abs(row["log_mass"] - true) < 3 * row["log_mass_error"] < 1.5
        apart = np.linalg.norm(survey.ends[:, 0, :2] - centre[:2], axis=1)
        assert row["sightlines"] == np.sum(apart <= max(row["radius"], 4))


def test_protoclusters_need_a_map_and_masses_need_the_calibrated_method(survey, box_b, flux_map):
    with pytest.raises(InputError, match="not a map"):
        find_protoclusters(box_b)
    with pytest.raises(InputError, match="contour"):
        find_protoclusters(flux_map, peak=2, contour=3)
    found = find_protoclusters(lyamap.reconstruct(survey, "wiener", cell=2), peak=2.5, contour=2)
    assert len(found) and "log_mass" not in found.colnames
