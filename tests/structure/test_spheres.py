from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table
from helpers import centres, grid_of
from scipy import ndimage

import lyamap
from lyamap import Box, InputError
from lyamap.structure import spheres


def distances(box, position):
    apart = abs(centres(box) - position)
    return np.linalg.norm(
        np.minimum(apart, box.size - apart) if box.periodic else apart, axis=-1
    ).round(9)


def brute_force(field, box, seed_level, mean_level, min_radius):
    found, lattice = [], spheres.shells(box.cell_size, spheres.largest_radius(box)).radii
    for cell in np.argwhere(field > seed_level):
        distance, radius = distances(box, (cell + 0.5) * box.cell_size), -1
        for trial in lattice:
            if field[distance <= trial].mean(dtype=float) < mean_level:
                break
            radius = trial
        found.append((radius, field[tuple(cell)], tuple(cell), distance))
    kept = []
    for radius, _, cell, distance in sorted(found, key=lambda one: (-one[0], -one[1])):
        if radius >= min_radius and all(
            distance[other] >= radius + size - 1e-7 for other, size in kept
        ):
            kept.append((cell, radius))
    return kept


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_the_finder_equals_brute_force(monkeypatch, periodic, seed):
    monkeypatch.setattr(spheres, "REACHES", (2, 4, 64))
    monkeypatch.setattr(spheres, "SLAB", 4)
    rng = np.random.default_rng(seed)
    shape = (9, 8, 70) if seed == 0 else tuple(rng.integers(9, 16, 3))
    box = Box(np.multiply(shape, (1, 1, 1) if seed < 2 else (1, 0.8, 1.3)), shape, periodic)
    field = ndimage.gaussian_filter(rng.normal(size=shape), 1.3).astype(np.float32)
    field = (field - field.mean()) / field.std()
    found, expected = (
        spheres.find_spheres(field, box, 0.8, 0.5, seed % 2),
        brute_force(field, box, 0.8, 0.5, seed % 2),
    )
    assert len(expected) > 2
    assert [
        (tuple(cell), radius) for cell, radius in zip(found.cells, found.radius, strict=True)
    ] == expected


BOX = Box(40, (80,) * 3)
PLANTED = [((10.25, 20.25, 30.25), 6.0), ((0.25, 5.25, 10.25), 4.0), ((28.25, 28.25, 12.25), 3.0)]
INSIDE = sum(distances(BOX, centre) <= radius for centre, radius in PLANTED).astype(float)


@pytest.mark.parametrize(
    ("find", "fields", "thresholds"),
    [
        (lyamap.find_voids, {"delta_flux": 0.2 * INSIDE}, (0.19, 0.199)),
        (lyamap.find_clusters, {"delta_flux": -0.2 * INSIDE}, (-0.19, -0.199)),
        (lyamap.find_voids, {"dm_density": (1 - INSIDE) / np.mean(1 - INSIDE)}, (0.1, 0.005)),
    ],
)
def test_planted_spheres_are_recovered(find, fields, thresholds):
    table = find(grid_of(40, **fields), thresholds=thresholds, smoothing_sigma=0, min_radius=2)
    assert [(row["x"], row["y"], row["z"]) for row in table] == [centre for centre, _ in PLANTED]
    assert np.allclose(table["radius"], [radius for _, radius in PLANTED], atol=0.1)


def test_thresholds_are_calibrated_to_a_volume_fraction(box_b):
    for table, fraction in (
        (lyamap.find_voids(box_b, volume_fraction=0.1), 0.1),
        (lyamap.find_clusters(box_b), 0.027),
    ):
        assert np.sum(4 / 3 * np.pi * table["radius"] ** 3) / 50**3 == pytest.approx(
            fraction, rel=0.12
        )
    again = lyamap.find_clusters(
        box_b, thresholds=(table.meta["seed_threshold"], table.meta["mean_threshold"])
    )
    assert again["radius"].tolist() == table["radius"].tolist()


def test_thresholds_on_the_wrong_side_are_refused_and_a_flat_map_has_no_voids(box_b):
    with pytest.raises(InputError, match="below the mean"):
        lyamap.find_clusters(box_b, thresholds=(0.2, 0.15))
    assert len(lyamap.find_voids(grid_of(40, delta_flux=np.zeros((40,) * 3)))) == 0


def test_significance_is_the_mean_over_its_real_error(box_b):
    flux_map = lyamap.reconstruct(lyamap.observe(box_b, seed=1), cell=50 / 64, errors=True, seed=1)
    table, error = (
        lyamap.find_voids(flux_map),
        flux_map["delta_flux"] - box_b.contrast("flux_redshift"),
    )
    pulls = [
        error[distances(flux_map.box, list(row["x", "y", "z"])) <= row["radius"]].mean()
        * row["significance"]
        / row["mean"]
        for row in table
    ]
    # Voids are quieter than the average place, so the errors there are somewhat cautious.
    assert len(pulls) > 50 and 0.55 < np.sqrt(np.mean(np.square(pulls))) < 1.1


def catalogue(*rows):
    return Table(rows=rows, names=("x", "y", "z", "radius"))


def test_the_radius_function_is_unbiased_by_edges():
    position = np.random.default_rng(0).uniform(0, 30, (20_000, 3))
    table = catalogue(*np.column_stack([position, np.tile([2.5, 7.5], 10_000)]))
    result = lyamap.radius_function(table, Box(30, (60,) * 3, periodic=False), [2, 3, 7, 8])
    assert (
        np.allclose(result.density, np.array([1, 0, 1]) * 10_000 / 30**3, rtol=0.07)
        and result.count[2] < 1400
    )


def test_the_stacked_profile_of_top_hats():
    table = catalogue(*[(*centre, radius) for centre, radius in PLANTED[:2]])
    profile = lyamap.stacked_profile(table, grid_of(40, delta_flux=0.2 * INSIDE))
    assert (
        np.allclose(profile.contrast[:5], 0.2)
        and np.allclose(profile.contrast[6:10], 0)
        and profile.objects[0] == 2
    )


def test_overlap_is_the_volume_of_the_lens():
    overlap = lyamap.compare_catalogues(
        catalogue((20, 20, 26, 6), (5, 5, 5, 3)), catalogue((20, 20, 20, 6)), BOX
    )
    assert overlap.total_completeness == pytest.approx(5 / 16, abs=0.01)
    assert overlap.total_purity == pytest.approx(5 / 16 * 8 / 9, abs=0.01)
    assert overlap.purity[[0, 3]] == pytest.approx([0, 5 / 16], abs=0.01)


def test_a_scaled_copy_of_the_truth_scores_perfectly_but_for_its_slope(box_b):
    copy = replace(box_b, fields={"delta_flux": 0.5 * box_b.contrast("flux_redshift")})
    result = lyamap.score(copy, box_b)
    assert (result.pearson, result.slope, result.web_agreement) == pytest.approx(
        (1, 0.5, 1), abs=1e-3
    )
    assert np.allclose([result.alignment, result.eigenvalue_correlation], 1, atol=1e-3)
    assert result.populations["clusters"].overlap.total_purity > 0.99
    shuffled = lyamap.score(replace(copy, fields={"delta_flux": copy["delta_flux"].T[::-1]}), box_b)
    assert abs(shuffled.pearson) < 0.15 and np.allclose(shuffled.alignment, 0.5, atol=0.1)
