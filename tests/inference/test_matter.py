"""The matter from sightlines and galaxies, against a simulation that training never saw."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table
from helpers import centres, grid_of, ragged_survey
from scipy import ndimage

import lyamap
from lyamap.core.sky import ComovingFrame
from lyamap.inference import inputs, network, tiles
from lyamap.inference.galaxies import Galaxies, Placed
from lyamap.inference.masses import matter_masses
from lyamap.inference.matter import infer_matter
from lyamap.inference.selection import selection
from lyamap.inference.wrapping import faces_join
from lyamap.survey.galaxies import observe_galaxies


def smoothed(values):
    return ndimage.gaussian_filter(values, 2 / 0.78125)


def pearson(found, truth):
    return np.corrcoef(smoothed(found).ravel(), smoothed(truth["dm_density"]).ravel())[0, 1]


@pytest.fixture(scope="module")
def survey(box_b):
    return lyamap.observe(box_b, snr_min=2.5, seed=1)


@pytest.fixture(scope="module")
def flux_map(survey):
    return inputs.flux_map_for(survey)


@pytest.fixture
def infer(survey, flux_map, monkeypatch):
    """Infer the survey's matter, without solving for its flux again."""
    monkeypatch.setattr(inputs, "flux_map_for", lambda *_, **__: flux_map)

    def inferred(*galaxies, periodic=False, **settings):
        return infer_matter(survey, list(galaxies), periodic=periodic, **settings)

    return inferred


def test_the_matter_beats_the_flux_map_and_galaxies_improve_it(infer, flux_map, box_b):
    absorption = -flux_map["delta_flux"]
    alone = infer(errors=True)
    both = infer(observe_galaxies(box_b, galaxy_bias=3.4, seed=1), errors=True)
    scores = [pearson(one["matter_density"], box_b) for one in (alone, both)]
    assert pearson(absorption, box_b) + 0.01 < scores[0] < scores[1] - 0.08
    assert both.attributes["galaxies"]["samples"][0]["bias"] == pytest.approx(3.4, abs=1)
    true = smoothed(box_b["dm_density"])
    for found in (alone, both):
        mean, sigma = found["matter_density_smoothed"], found["matter_density_smoothed_sigma"]
        assert np.polyfit(mean.ravel(), true.ravel(), 1)[0] == pytest.approx(1, abs=0.15)
        assert 0.6 < np.mean(abs(mean - true) < sigma) < 0.77

    spheres = Table(np.random.default_rng(0).uniform(5, 45, (150, 3)), names=("x", "y", "z"))
    exact = replace(both, fields={"matter_density": box_b["dm_density"]})
    ours, theirs = (matter_masses(one, spheres, radius=5) for one in (both, exact))
    assert 0.55 < np.mean(abs(ours["mass"] - theirs["mass"]) < ours["mass_error"]) < 0.82


def test_a_periodic_mock_is_recognised_and_gains_at_its_faces(infer, flux_map, box_b):
    half = {"delta_flux": flux_map["delta_flux"][:48:2, :48:2, :48:2]}
    assert not faces_join(replace(flux_map, box=lyamap.Box(37.5, (24,) * 3), fields=half))
    joined = infer(periodic=None)
    assert joined.box.periodic and joined["matter_density"].mean() == pytest.approx(1)
    missed = [
        smoothed(one["matter_density"] - box_b["dm_density"]) ** 2 for one in (joined, infer())
    ]
    at_faces = [one.sum() - one[3:-3, 3:-3, 3:-3].sum() for one in missed]
    assert at_faces[0] < 0.97 * at_faces[1]


def test_unrelated_or_absent_galaxies_change_nothing(infer):
    unrelated = Table(np.random.default_rng(1).uniform(0, 50, (120, 3)), names=("x", "y", "z"))
    with pytest.warns(lyamap.LyamapWarning, match="no galaxy in the box"):
        found = infer(unrelated, unrelated[:0], cell=5)
    np.testing.assert_allclose(found["matter_density"], infer(cell=5)["matter_density"], rtol=1e-5)


def test_two_halves_of_a_sample_count_as_the_whole(infer, box_b):
    galaxies = observe_galaxies(box_b, seed=2)
    whole = infer(Galaxies(galaxies, 3), cell=2.5)["matter_density"]
    halves = infer(Galaxies(galaxies[::2], 3), Galaxies(galaxies[1::2], 3), cell=2.5)
    assert np.std(halves["matter_density"] - whole) < 0.1 * whole.std()


def test_mock_galaxies_have_their_density_bias_and_velocities(box_b):
    still = replace(box_b, fields={**box_b.fields, "dm_velocity_z": np.zeros(box_b.box.shape)})
    moving = replace(still, fields={**still.fields, "dm_velocity_z": still["dm_velocity_z"] + 300})
    rest, moved = (
        observe_galaxies(grid, galaxy_density=0.2, galaxy_bias=2.5, velocity_error=0, seed=1)
        for grid in (still, moving)
    )
    assert len(rest) == pytest.approx(25_000, rel=0.02)
    hubble_rate = 100 * np.sqrt(0.3 * 3**3 + 0.7)
    assert (moved["z"] - rest["z"]) % 50 == pytest.approx(300 * 3 / hubble_rate, rel=0.01)
    counts = np.histogramdd([rest[axis] for axis in "xyz"], 64, [(0, 50)] * 3)[0]
    matter = box_b.contrast("dm_density")
    large = ndimage.gaussian_filter(matter, 6, mode="wrap")
    bias = np.mean(counts / counts.mean() * large) / np.mean(matter * large)
    assert bias == pytest.approx(2.5, rel=0.1)


def test_the_convolution_is_scipys():
    rng = np.random.default_rng(0)
    values, kernel = rng.normal(size=(5, 4, 6, 2)), rng.normal(size=(3, 3, 3, 2))
    true = sum(ndimage.correlate(values[..., n], kernel[..., n], mode="constant") for n in (0, 1))
    found = network.NUMPY.convolve(values, kernel.reshape(-1, 1))
    np.testing.assert_allclose(found[..., 0], true, atol=1e-5)


def blob_inputs(box, frame, offset):
    """A survey's inputs, with one absorber that is long in the last axis of the `offset`."""
    blob = 4 * np.exp(-0.5 * np.sum((offset / (3, 3, 6)) ** 2, axis=-1))
    fields = [blob, 1.3 * blob, *(np.full(box.shape, value) for value in (0.5, 0.9, 0.9, *[0] * 7))]
    return tiles.Inputs(box, frame, np.float32(fields), np.ones(box.shape, bool))


def test_tiles_join(monkeypatch):
    box = lyamap.Box((20, 20, 100), (13, 13, 64), periodic=False)
    evidence = blob_inputs(box, None, centres(box) - (10, 10, 48))
    whole = tiles.inferred(evidence, box).density
    monkeypatch.setattr(tiles, "CORE", 22)
    np.testing.assert_allclose(tiles.inferred(evidence, box).density, whole, rtol=0.02)


def test_a_wide_field_follows_its_own_line_of_sight():
    box = lyamap.Box(32.8125, (21, 21, 21), periodic=False)
    offset = centres(box) - 16.40625
    frame = ComovingFrame(0, 0, 0.3, (4000 - 16.40625, -16.40625, 0.01 - 16.40625))
    straight = tiles.inferred(blob_inputs(box, None, offset), box).density
    sideways = [
        tiles.inferred(blob_inputs(box, one, offset[..., ::-1]), box).density.T
        for one in (frame, None)
    ]
    turned, unturned = (np.std(smoothed(one - straight)[4:-4, 4:-4, 4:-4]) for one in sideways)
    assert turned < 0.5 * unturned


@pytest.mark.parametrize("frame", [None, ComovingFrame(0, 0, 0.3, (-50, -50, 1000))])
def test_the_selection_finds_a_footprint_and_a_falling_density(frame):
    box = lyamap.Box((100, 100, 400), (25, 25, 100), periodic=False)
    rng = np.random.default_rng(0)

    def true(position):
        stretch = 1000 / (1000 + position[..., 2]) if frame else 1
        return ((position[..., 0] - 50) * stretch < 10) * np.exp(-position[..., 2] / 300)

    position = rng.random((20_000, 3)) * box.size
    position = position[rng.random(len(position)) < true(position)]
    expected = true(centres(box)) / true(centres(box)).sum()
    assert abs(selection(box, frame, position, clustered=True) - expected).sum() < 0.2


def test_redshift_errors_become_lengths():
    grid = grid_of(20, False, matter_density=np.ones((2, 2, 2)))
    table = Table({"x": [5, 5, 30], "y": [5, 5, 5], "z": [5, 5, 5]})
    table["redshift_error"] = np.ma.masked_array([0.001, 0, 0], [False, True, False])
    per_redshift = 2997.9 / np.sqrt(0.3 * 3.5**3 + 0.7)
    errors = Placed.of(Galaxies(table, velocity_error=299.79), grid).error
    assert errors == pytest.approx([0.001 * per_redshift, 0.0035 * per_redshift], rel=0.01)


def test_masses_are_volume_times_density():
    grid = grid_of(20, False, matter_density=np.full((20, 20, 20), 2.0))
    spheres = Table({"x": [10.3, 0, 90], "y": [10] * 3, "z": [10] * 3, "radius": [3, 6, 3]})
    per_volume = 2 * 2.775e11 * 0.3
    volumes = 4 / 3 * np.pi * np.array([27, 216 / 2, np.nan])
    np.testing.assert_allclose(matter_masses(grid, spheres)["mass"], per_volume * volumes, 0.02)
    labels = np.zeros((10, 10, 10))
    labels[:2, :3, :4] = 7
    found = matter_masses(grid, grid_of(20, False, protocluster=labels))
    assert (found["id"][0], found["mass"][0]) == pytest.approx((7, per_volume * 192), rel=1e-3)


def test_an_oblique_gapped_survey_leaves_the_mean_and_a_larger_error_where_it_has_no_data():
    survey = replace(ragged_survey(lines=30), box_size=(45, 8, 20))
    found = infer_matter(survey, cell=2, errors=True)
    sigma = found["matter_density_smoothed_sigma"] / found["matter_density_smoothed"]
    assert found["matter_density"][-5:].mean() == pytest.approx(1, abs=0.12)
    assert sigma[-5:].mean() > 1.2 * sigma[:4].mean()
    assert found["constrained"][:4].all() and not found["constrained"][-5:].any()
