import numpy as np
import pytest
from helpers import grid_of, wavevectors

import lyamap


def test_it_matches_a_sum_over_all_triangles():
    field = np.random.default_rng(0).exponential(size=(9, 11, 13))
    grid, sides, width = (
        grid_of((9, 11, 13), delta_flux=field),
        [(1.0, 1.5, 2.0), (2.5, 2.5, 2.6), (1.0, 1.5, 0.9)],
        0.4,
    )
    vectors, modes = (
        np.stack(wavevectors(grid.box), -1).reshape(-1, 3),
        np.fft.fftn(field).ravel() / field.size,
    )
    k, result = np.linalg.norm(vectors, axis=1), lyamap.bispectrum(grid, sides, half_width=width)
    for row, triangle in enumerate(sides):
        a, b, c = (np.flatnonzero(abs(k - side) < width) for side in triangle)
        closed = abs(vectors[a, None, None] + vectors[b, None] + vectors[c]).sum(axis=-1) < 1e-9
        expected = (
            np.mean((modes[a, None, None] * modes[b, None] * modes[c])[closed]).real
            * grid.box.volume**2
        )
        p1, p2, p3 = (np.mean(abs(modes[shell]) ** 2) * grid.box.volume for shell in (a, b, c))
        assert result.triangles[row] == closed.sum()
        assert result.bispectrum[row] == pytest.approx(expected, rel=1e-4)
        assert result.reduced[row] == pytest.approx(
            expected / (p1 * p2 + p2 * p3 + p3 * p1), rel=1e-4
        )


def test_a_locally_quadratic_field_has_a_reduced_bispectrum_of_twice_its_coefficient():
    gaussian, sides = (
        np.random.default_rng(0).normal(size=(64,) * 3),
        lyamap.triangles_by_angle(1.5, 2.0, [70, 100, 130]),
    )
    # Half the difference between the two signs cancels the Gaussian field's own chance triangles.
    plus, minus = (
        lyamap.bispectrum(grid_of(64, delta_flux=gaussian + f * gaussian**2), sides, half_width=0.4)
        for f in (0.02, -0.02)
    )
    assert np.allclose((plus.reduced - minus.reduced) / 2, 0.04, rtol=0.05)
    assert np.allclose(plus.angle, [70, 100, 130])


def test_sides_that_cannot_close_give_nan():
    result = lyamap.bispectrum(
        grid_of(32, delta_flux=np.random.default_rng(0).random((32,) * 3)), (0.4, 0.4, 2.5)
    )
    assert result.triangles[0] == 0 and np.isnan(result.bispectrum[0])
