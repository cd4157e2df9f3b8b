"""Maps of wide fields, which are solved in patches."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import vstack
from astropy.wcs import WCS
from helpers import sky_rows

import lyamap
from lyamap.core import survey_index
from lyamap.core.sky import ComovingFrame, directions, is_wide
from lyamap.core.survey_index import SurveyIndex
from lyamap.survey.skewers import sample
from lyamap.tomography.cleaning import Cleaning
from lyamap.tomography.patches import Patch
from lyamap.tomography.wide import WidePlan

# Two fields, each on a border between patches, and 25 degrees from their common centre.
CENTRES = ((345.0, 0.0), (35.0, 0.0))
SETTINGS = {"cell": 4, "amplitude": 1, "sightline_power": 1, "clean": False}


def waves(ra, dec, redshift):
    """Structure of about 100 Mpc/h."""
    return 0.2 * np.sin(4 * ra + 60 * redshift) * np.cos(4 * dec - 20 * redshift)


def ingested(folder, rows):
    rows.write(folder / "rows.fits", overwrite=True)
    return replace(lyamap.ingest(folder / "rows.fits"), scales=(10.0, 2.0))


@pytest.fixture(scope="module")
def fields():
    parts = [sky_rows(*centre, 100, 0.8, (2.2, 2.3), 45, n) for n, centre in enumerate(CENTRES)]
    for number, rows in enumerate(parts):
        rows["id"] += 1000 * number
        rows["delta"] = 0.3 * rows["delta"] + waves(rows["ra"], rows["dec"], rows["redshift"])
    return parts


@pytest.fixture(scope="module")
def survey(fields, tmp_path_factory):
    return ingested(tmp_path_factory.mktemp("wide"), vstack(fields))


@pytest.fixture(scope="module")
def wide_map(survey):
    return lyamap.reconstruct(survey, **SETTINGS)


def on_sky(grid, rows, name="delta_flux"):
    position = grid.frame.to_box(*(np.array(rows[key]) for key in ("ra", "dec", "redshift")))
    return sample(grid.box, grid[name], position)


@pytest.mark.parametrize("rings", [9, 11])
def test_patches_share_out_the_whole_sky(rings):
    vectors = np.random.default_rng(0).normal(size=(400, 3))
    vectors = np.vstack([vectors, np.eye(3), -np.eye(3), directions(85, 0)[[0, 2, 1]]])
    patches = list(Patch.all(ComovingFrame(10, 20, 0.3), rings, 1.0))
    weights = np.array([patch.weight(vectors) for patch in patches])
    assert weights.sum(axis=0) == pytest.approx(1)
    assert np.all(sum(patch.owns(vectors) for patch in patches) == 1)
    for patch, weight in zip(patches, weights, strict=True):
        assert patch.reaches(vectors[weight > 0], 0.05).all()


@pytest.mark.parametrize("number", [0, 1])
def test_a_far_part_is_mapped_as_it_would_be_alone(fields, survey, wide_map, number, tmp_path):
    alone = ingested(tmp_path, fields[number])
    assert is_wide(survey.frame, survey.box_size) and not is_wide(alone.frame, alone.box_size)
    places = sky_rows(*CENTRES[number], 200, 0.7, (2.21, 2.29), 20, seed=5)
    expected = on_sky(lyamap.reconstruct(alone, **SETTINGS), places)
    assert wide_map.attributes["patches"] == 4
    assert np.std(on_sky(wide_map, places) - expected) < 0.08 * expected.std()
    assert np.all(on_sky(wide_map, places, "constrained") > 0.5)


def test_the_gap_is_blank_and_each_pixel_counts_once(survey, wide_map):
    gap = sky_rows(10, 0, 50, 0.5, (2.2, 2.21), 2)
    assert not on_sky(wide_map, gap).any() and not on_sky(wide_map, gap, "constrained").any()
    assert set(np.unique(wide_map["constrained"])) == {0, 1}
    assert wide_map.attributes["data_report"]["pixels"] == len(survey.delta)
    assert wide_map.attributes["degrees_of_freedom"] == len(survey.delta)


def test_a_file_gets_the_same_map_with_its_errors_and_masks(fields, survey, tmp_path):
    lyamap.write(survey, tmp_path / "survey.h5")
    settings = {**SETTINGS, "cell": 10, "errors": True, "error_draws": 1, "seed": 1}
    settings["masks"] = {"id": np.unique(fields[1]["id"])}
    lyamap.reconstruct_file(tmp_path / "survey.h5", tmp_path / "map.h5", **settings)
    found = lyamap.read(tmp_path / "map.h5")
    expected = lyamap.reconstruct(lyamap.read(tmp_path / "survey.h5"), **settings)
    assert found.frame == survey.frame and found.fields.keys() == expected.fields.keys()
    assert all(np.array_equal(found[name], expected[name]) for name in expected.fields)
    assert found.attributes["data_report"]["left_out"] == {"masks": len(fields[1])}
    seen, masked = (on_sky(found, rows, "delta_flux_smoothed_sigma").mean() for rows in fields)
    assert 0 < seen < 0.9 * masked and not on_sky(found, fields[1]).any()
    peaks = found.attributes["shuffled_peaks"][:, :3]
    assert np.allclose(found.frame.to_sky(peaks)[0], CENTRES[0][0], atol=1.5)


def test_less_memory_makes_smaller_patches_or_is_refused(tmp_path):
    stripe = ingested(tmp_path, sky_rows(0, 0, 2000, 8, (2.2, 2.3), 3))
    cleaning = Cleaning(learns=False)
    plan = WidePlan.of(SurveyIndex.of(stripe), "matched", cleaning, amplitude=1, sightline_power=1)
    smaller = plan.within(plan.bytes_for_patch / 2, 0)
    assert smaller.rings > plan.rings and smaller.bytes_for_patch <= plan.bytes_for_patch / 2
    with pytest.raises(lyamap.InputError, match="Raise `memory`"):
        plan.within(1e5, 2e5)
    with pytest.raises(lyamap.InputError, match="would not join"):
        lyamap.reconstruct(stripe, realisations=1)


def test_the_index_finds_sightlines_in_any_order_of_pixels(survey, monkeypatch):
    monkeypatch.setattr(survey_index, "BLOCK", 2 * survey_index.PAGE)
    mixed = replace(survey, scales=None).select(np.random.default_rng(0).permutation(9000))
    index = SurveyIndex.of(mixed)
    assert np.array_equal(index.outline.ends, survey.ends) and np.all(index.counts == 45)
    assert index.outline.spacing == mixed.spacing
    part = index.read(np.array([3, 150]))
    assert np.array_equal(part.delta, mixed.delta[np.isin(mixed.line, [3, 150])])


def test_the_sky_cube_holds_the_map_at_its_true_redshifts(survey, tmp_path):
    flux_map = lyamap.reconstruct(survey, **{**SETTINGS, "cell": 8})
    lyamap.export(flux_map, "fits", tmp_path / "map.fits")
    with fits.open(tmp_path / "map.fits") as hdus:
        cube, wcs = hdus["DELTA_FLUX_SKY"].data, WCS(hdus["DELTA_FLUX_SKY"].header)
        cells = np.argwhere(hdus["CONSTRAINED_SKY"].data == 1)
        ra, dec, redshift = wcs.pixel_to_world_values(*cells.T[::-1])
        assert np.corrcoef(cube[tuple(cells.T)], waves(ra, dec, redshift))[0, 1] > 0.7
        assert cube.shape[0] < 25  # the survey's own redshifts, and not those of its box's corners
