import numpy as np
import pytest
from helpers import COSMOLOGY, grid_of
from scipy import stats

from lyamap.mock.bias_fit import accepted, learn_kernel
from lyamap.mock.canvas import Canvas
from lyamap.mock.conditional import Conditional, bin_index
from lyamap.mock.redshift_space import Shift, fit_shift
from lyamap.mock.training_box import Scale, TrainingBox
from lyamap.mock.transfer import MonotoneMap, fit_final_transfer
from lyamap.numerics.filters import CompactFilter, gaussian_filter
from lyamap.stats.power import Wedges
from lyamap.stats.response import SHELLS, pooled_power


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("mean", "width"), [(0, 1), (0, 1e-40), (0, 1e37), (1, 1e-4), (-300, 1), (-0.0, 0)]
)
@pytest.mark.parametrize("count", [0, 1, 8, 255])
def test_bins_match_searchsorted(count, mean, width):
    first, second = mean + width * noise(3, 4, 50), noise(3, 4, 50, seed=1)
    edges = [np.sort(first.ravel()[:count]), np.array([-1, 0.5], np.float32)]
    expected = np.searchsorted(edges[0], first) * 3 + np.searchsorted(edges[1], second)
    assert np.array_equal(bin_index([first, second], edges, first.shape), expected)


def test_draws_follow_their_bin_and_an_empty_bin_falls_back_to_fewer_properties():
    values = np.arange(3000, dtype=np.float32)
    table = Conditional.measure(
        [np.zeros(2), np.zeros(2)], np.array([0, 3, 4], np.int32).repeat(1000), values
    )
    for number, (low, high) in {
        0: (0, 1000),
        4: (2000, 3000),
        1: (0, 1000),
        5: (1000, 3000),
        7: (0, 3000),
    }.items():
        drawn = table.draw(np.full(20_000, number, np.int32), noise(20_000))
        assert stats.kstest(drawn, stats.uniform(low, high - low).cdf).statistic < 0.015


def test_the_accept_rule_has_the_papers_probability():
    ones = np.ones(20_000)
    truth, rng = Wedges(ones, ones, 200 * ones, ones), np.random.default_rng(0)  # sigma = 0.1
    assert accepted(1.2 * ones, 0.9 * ones, truth, rng).all()
    assert accepted(1.1 * ones, 0.8 * ones, truth, rng).mean() == pytest.approx(
        np.exp(-(4 - 1) / 2), abs=0.01
    )


def test_a_known_kernel_is_learned_and_the_iteration_stops():
    field, known = (
        noise(48, 48, 48),
        CompactFilter.of(lambda k, mu: np.exp(-0.25 * np.minimum(k, 3))),
    )

    def power(kernel):
        filtered = kernel(field)
        return pooled_power([filtered / filtered.std()], SHELLS[:17], 1)

    kernel, errors = learn_kernel(power, power(known), np.random.default_rng(0))
    assert errors[0] > 0.3 and errors.min() < 0.01 and len(errors) < 40
    assert kernel.gain[12, 0, 0] / kernel.gain[4, 0, 0] == pytest.approx(
        np.exp(-0.25 * np.pi / 2), rel=0.01
    )


def test_the_finish_restores_anisotropic_power_and_the_pdf():
    gaussian = gaussian_filter(0.6)(noise(48, 48, 48))
    truth, drawn = np.tanh(gaussian), CompactFilter.of(lambda k, mu: 1 + 0.2 * k * mu**2)(gaussian)
    canvas = Canvas.of(grid_of(48, delta_flux=truth), ["delta_flux"], 0)
    finish, error = fit_final_transfer(
        [TrainingBox(canvas, canvas)], "delta_flux", [drawn], Scale()
    )
    assert error < 0.01 and np.std(finish(drawn) - truth) < 0.02 * truth.std()


def test_a_monotone_map_interpolates_its_table_and_is_flat_beyond_it():
    table, field = np.sort(noise(40, seed=1)), 2 * noise(3, 7, 41)
    expected = np.interp(field, np.linspace(-1.5, 2, 40), table)
    assert np.allclose(MonotoneMap(-1.5, 2.0, table)(field), expected, atol=1e-5)


def test_a_receding_cell_moves_to_larger_z_by_its_hubble_distance():
    density = np.zeros((1, 1, 20))
    density[..., 5] = 1
    speed = 3 * COSMOLOGY.hubble_rate(2.5) / 3.5  # 3 Mpc/h
    grid = grid_of((1, 1, 10), dm_density=density, dm_velocity_z=np.full_like(density, speed))
    assert Shift(1, 0, 0)(Canvas.of(grid, grid.fields, 0), "dm_density")[0, 0, 11] == pytest.approx(
        1, abs=1e-4
    )


def test_known_redshift_space_parameters_are_recovered(box_a):
    canvas = Canvas.of(box_a, box_a.fields, 0)
    canvas.fields["hi_density_redshift"] = Shift(0.8, 25, 0.4)(canvas, "hi_density")
    fit = fit_shift([TrainingBox(canvas, canvas)], "hi_density", "hi_density_redshift")
    assert (fit.bias, fit.dispersion, fit.exponent) == pytest.approx((0.8, 25, 0.4), rel=0.08)
