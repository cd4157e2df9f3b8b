"""Maps of surveys on the sky."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.cosmology import FlatLambdaCDM
from astropy.io import fits
from astropy.wcs import WCS
from helpers import centres, ragged_survey, sky_rows
from scipy import spatial

import lyamap
from lyamap.tomography.coverage import constrained
from lyamap.tomography.pixels import DevicePixelOperator, PixelOperator

VOID = (0.05, 60.05, 2.31)


def cartesian(ra, dec, redshift):
    distance = FlatLambdaCDM(100, 0.31).comoving_distance(np.array(redshift))
    return SkyCoord(
        np.array(ra), np.array(dec), distance, unit=("deg", "deg", None)
    ).cartesian.xyz.value.T


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    rows, path = sky_rows(0, 60, lines=500), tmp_path_factory.mktemp("sky") / "rows.fits"
    distance = np.linalg.norm(
        cartesian(rows["ra"], rows["dec"], rows["redshift"]) - cartesian(*VOID), axis=1
    )
    rows["delta"] = 0.1 * rows["delta"] + 0.2 * np.exp(-0.5 * (distance / 6) ** 2)
    rows.write(path)
    return lyamap.ingest(path, continuum_modes=2)


@pytest.fixture(scope="module")
def flux_map(survey):
    return lyamap.reconstruct(survey, cell=1.2, amplitude=1)


def test_a_planted_void_is_found_on_the_sky(flux_map, tmp_path):
    lyamap.write(flux_map, tmp_path / "map.h5")
    void = lyamap.find_voids(lyamap.read(tmp_path / "map.h5"), thresholds=(0.1, 0.08))[0]
    assert (
        np.linalg.norm(cartesian(void["ra"], void["dec"], void["redshift"]) - cartesian(*VOID))
        < 1.5
    )


def test_fits_cubes_put_the_void_at_its_place(flux_map, tmp_path):
    offset = centres(flux_map.box) - flux_map.frame.to_box(*map(np.array, VOID))
    flux_map = replace(flux_map, fields={"delta_flux": np.exp(-np.sum(offset**2, axis=-1) / 200)})
    lyamap.export(flux_map, "fits", tmp_path / "map.fits")
    with fits.open(tmp_path / "map.fits") as hdus:
        assert np.array_equal(hdus[0].data.T, flux_map["delta_flux"])
        assert np.allclose(
            WCS(hdus[0].header).pixel_to_world_values(3, 4, 5), centres(flux_map.box)[3, 4, 5]
        )
        cube = hdus["DELTA_FLUX_SKY"]
        middle = np.argwhere(cube.data > 0.6 * np.nanmax(cube.data)).mean(axis=0)
        place = WCS(cube.header).pixel_to_world_values(*middle[::-1])
    assert np.linalg.norm(cartesian(*place) - cartesian(*VOID)) < 0.1


def test_unconstrained_volume_is_marked_and_yields_nothing(survey, flux_map):
    assert survey.spacing == pytest.approx(np.sqrt(np.pi * 33.6**2 / 500), rel=0.15)
    distance = spatial.KDTree(survey.position).query(centres(flux_map.box))[0] / survey.spacing
    known = flux_map["constrained"] == 1
    assert distance[known].max() < 1.8 and distance[~known].min() > 1
    noisy = flux_map["delta_flux"] + ~known * np.random.default_rng(0).normal(0, 1, known.shape)
    for find in (lyamap.find_voids, lyamap.find_clusters):
        grid = replace(flux_map, fields={**flux_map.fields, "delta_flux": noisy})
        found = find(grid, smoothing_sigma=0, volume_fraction=0.05)
        cells = [
            (found[axis] / cell).astype(int)
            for axis, cell in zip("xyz", flux_map.box.cell_size, strict=True)
        ]
        assert len(found) and known[tuple(cells)].all()


@pytest.mark.parametrize("method", ["matched", "wiener", "orca"])
def test_a_fitted_out_mean_and_slope_do_not_change_the_map(method):
    survey, rng = ragged_survey(attributes={"continuum_modes": 2}), np.random.default_rng(1)
    offset, slope = rng.normal(0, 0.2, (2, 14))[:, survey.sightline]
    tilted = replace(survey, delta=survey.delta + offset + slope * survey.position[:, 2] / 10)
    plain, other = (lyamap.reconstruct(one, method)["delta_flux"] for one in (survey, tilted))
    assert np.std(plain - other) < 0.005 * plain.std()


def test_removed_modes_equal_a_very_wide_prior_on_them():
    survey = ragged_survey(attributes={"continuum_modes": 2})
    flux_map = lyamap.reconstruct(
        survey, "wiener", cell=1, variance=0.08, sigma_perp=2, sigma_par=2
    )

    def covariance(points):
        return 0.08 * np.exp(-np.sum((points[..., None, :] - survey.position) ** 2, axis=-1) / 8)

    depth = survey.position[:, 2]
    modes = (
        1e4 * (survey.sightline[:, None] == survey.sightline) * (1 + np.outer(depth, depth) / 100)
    )
    weights = np.linalg.solve(
        covariance(survey.position) + np.diag(survey.sigma**2) + modes, survey.delta
    )
    expected = covariance(centres(flux_map.box)) @ weights
    assert np.std(flux_map["delta_flux"] - expected) < 1e-3 * expected.std()


def test_a_maps_errors_grow_with_redshift(ingested, box_b):
    real = ingested(sky_rows(lines=48, width=0.4, redshift=(2, 3.2), pixels=400), ".fits")
    mock = lyamap.observe(box_b, real, seed=1)
    errors = lyamap.reconstruct(mock, errors=True, error_draws=4, seed=1)["delta_flux_sigma"]
    assert errors[..., -30:].mean() > 1.4 * errors[..., :30].mean()


@pytest.mark.parametrize("order", [2, 4, 6])
def test_the_gpus_pixel_operator_equals_the_compiled_one(order):
    position, rng = ragged_survey().position * 2 + 3, np.random.default_rng(0)
    mesh, values = rng.normal(size=(27, 23, 47)), rng.normal(size=len(position))
    one, other = (
        kind(position, mesh.shape, order, np, "float64")
        for kind in (PixelOperator, DevicePixelOperator)
    )
    assert np.allclose(one.gather(mesh), other.gather(mesh)) and np.allclose(
        one.scatter(values), other.scatter(values)
    )


def test_a_sparse_half_stays_constrained_and_an_empty_one_does_not(box_b):
    survey = lyamap.observe(box_b, spacing=1.2, seed=1)
    is_dense = survey.ends[:, 0, 0] < 25
    is_kept = is_dense | (np.random.default_rng(1).random(survey.count) < (1.2 / 5) ** 2)
    box = lyamap.Box(50, (25, 25, 25), periodic=False)
    assert constrained(survey.select(is_kept[survey.line]), box)[13:].mean() > 0.95
    assert not constrained(survey.select(is_dense[survey.line]), box)[15:].any()
