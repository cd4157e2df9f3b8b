from dataclasses import replace

import numpy as np
import pytest
from helpers import COSMOLOGY, grid_of, ragged_survey

from lyamap import Box, Cosmology, InputError


def test_velocities_and_wavelengths_become_lengths():
    matter_only = Cosmology(1.0, 0.7)
    assert matter_only.length_per_velocity(3) == pytest.approx(4 / 800)
    assert COSMOLOGY.length_per_angstrom(2.5) == pytest.approx(0.6696, abs=1e-4)


def test_samples_lie_at_cell_centres():
    assert Box((4, 6, 9), (2, 3, 3)).centres(2).tolist() == [1.5, 4.5, 7.5]


def test_big_endian_and_fortran_arrays_become_plain_float32():
    values = np.asfortranarray(np.arange(24.0).reshape(2, 3, 4)).astype(">f8")
    field = grid_of(5, dm_density=values)["dm_density"]
    assert field.dtype == np.float32 and field.flags.c_contiguous and np.array_equal(field, values)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("dm_density", -0.5, "negative"),
        ("flux_real", 1.2, "0 to 1"),
        ("dm_velocity_z", 3e7, "km/s"),
        ("own", 1e300, "infinite"),
    ],
)
def test_values_out_of_range_are_named(name, value, words):
    with pytest.raises(InputError, match=words):
        grid_of(5, **{name: np.full((2, 2, 2), value)})


def survey_of(across, near, far, size):
    depth = np.linspace(near, far, 20, axis=1)
    position = np.column_stack([across.repeat(20, axis=0), depth.ravel()])
    ones = np.ones(len(position))
    return replace(
        ragged_survey(),
        position=position,
        delta=ones,
        sigma=ones,
        sightline=np.arange(len(across)).repeat(20),
        box_size=size,
    )


def test_spacing_is_the_root_of_the_area_per_sightline():
    across = np.random.default_rng(0).uniform(0, 100, (1600, 2))
    assert survey_of(
        across, np.zeros(1600), np.full(1600, 50), (100, 100, 50)
    ).spacing == pytest.approx(2.5)


def test_spacing_counts_sightlines_only_where_they_have_pixels():
    across, near = np.random.default_rng(0).uniform(0, 100, (3200, 2)), np.tile([0, 26], 1600)
    assert survey_of(across, near, near + 24, (100, 100, 50)).spacing == pytest.approx(2.5)


def test_spacing_ignores_the_empty_part_of_a_box():
    across = np.random.default_rng(0).uniform(0, 100, (1600, 2))
    assert survey_of(
        across, np.zeros(1600), np.full(1600, 50), (400, 300, 50)
    ).spacing == pytest.approx(2.5, rel=0.12)
