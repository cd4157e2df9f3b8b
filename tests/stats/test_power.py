import numpy as np
import pytest
from helpers import centres, grid_of, wavevectors
from scipy.special import eval_legendre

import lyamap
from lyamap import Box, InputError


def random_grid(shape, size=(20, 14, 31)):
    rng = np.random.default_rng(1)
    return grid_of(size, flux_redshift=rng.random(shape), dm_density=rng.exponential(size=shape))


@pytest.mark.parametrize("shape", [(12, 8, 16), (9, 7, 15), (1, 6, 5)])
@pytest.mark.parametrize("other", ["flux_redshift", "dm_density"])
def test_binning_matches_a_sum_over_all_modes(shape, other):
    grid, edges = random_grid(shape), np.array([0, 0.5, 0.9, 1.5, 9])
    a, b = (
        np.fft.fftn(grid[name] / grid[name].mean(dtype=float) - 1)
        for name in ("flux_redshift", other)
    )
    kx, ky, kz = (k.ravel()[1:] for k in wavevectors(grid.box))
    power, k = (
        (a * b.conj()).real.ravel()[1:] * grid.box.volume / a.size**2,
        np.sqrt(kx**2 + ky**2 + kz**2),
    )
    spectrum = lyamap.power_spectrum(grid, other_field=other)
    poles, modes = spectrum.multipoles(edges), np.histogram(k, edges)[0]
    assert poles.modes.tolist() == modes.tolist()
    for order, found in ((0, poles.monopole), (2, poles.quadrupole), (4, poles.hexadecapole)):
        sums = np.histogram(
            k, edges, weights=(2 * order + 1) * power * eval_legendre(order, kz / k)
        )[0]
        assert np.allclose(np.nan_to_num(found) * modes, sums, rtol=1e-4, atol=1e-3)
    wedges = spectrum.wedges(edges, 3)
    sums = np.histogram2d(k, abs(kz) / k, [edges, np.linspace(0, 1, 4)], weights=power)[0]
    assert np.allclose(np.nan_to_num(wedges.power) * wedges.modes, sums, rtol=1e-4, atol=1e-3)


def test_1d_power_is_the_mean_power_of_the_skewers():
    grid = random_grid((6, 5, 16))
    skewers = abs(np.fft.rfft(grid.contrast("flux_redshift"))) ** 2 * 31 / 16**2
    assert np.allclose(
        lyamap.power_spectrum(grid).power_1d().power, skewers.mean(axis=(0, 1))[1:], rtol=1e-4
    )


@pytest.mark.parametrize("cells", [16, 27])
def test_a_wave_has_the_same_power_on_any_mesh(cells):
    wave = 0.2 * np.cos(centres(Box(50, (cells,) * 3))[..., 2] * 3 * 2 * np.pi / 50)
    poles = lyamap.power_spectrum(grid_of(50, delta_flux=wave)).multipoles()
    assert poles.monopole[2] * poles.modes[2] == pytest.approx(0.2**2 / 2 * 50**3, rel=1e-5)
    assert poles.quadrupole[2] == pytest.approx(5 * poles.monopole[2])


def test_the_window_and_shot_noise_leave_nothing_of_poisson_particles():
    where, density = np.random.default_rng(0).uniform(0, 32, (50_000, 3)), np.zeros((32,) * 3)
    for corner in np.ndindex(2, 2, 2):
        node = np.floor(where).astype(int) + corner
        np.add.at(density, tuple(node.T % 32), np.prod(1 - abs(where - node), axis=1))
    grid, shot, edges = grid_of(32, dm_density=density), 32**3 / 50_000, [0.5, 1.5, 2.2, 3.1]
    assert lyamap.power_spectrum(grid).multipoles(edges).monopole[-1] < 0.4 * shot
    assert lyamap.power_spectrum(grid, window="cic").multipoles(edges).monopole[0] == pytest.approx(
        shot, rel=0.08
    )
    assert (
        abs(
            lyamap.power_spectrum(grid, window="CIC", shot_noise=shot).multipoles(edges).monopole
        ).max()
        < 0.08 * shot
    )


def test_the_correlation_function_is_the_mean_product_of_pairs():
    grid = random_grid((10, 10, 13), (10, 10, 26))
    delta, xi = (
        grid.contrast("flux_redshift"),
        lyamap.correlation_function(lyamap.power_spectrum(grid)),
    )
    ring = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
    assert xi.xi[0, 0] == pytest.approx(delta.var(), rel=1e-4)
    assert (xi.r_par[3, 1], xi.lags[3, 1]) == (6, 8)
    assert xi.xi[3, 1] == pytest.approx(
        np.mean([delta * np.roll(delta, (*lag, 3), (0, 1, 2)) for lag in ring]), abs=1e-6
    )


def test_bias_and_beta_are_recovered_with_honest_errors():
    box, pulls = Box(200, (24,) * 3), []
    kx, ky, kz = wavevectors(box)
    for seed in range(60):
        rng, k2 = np.random.default_rng(seed), np.maximum(kx**2 + ky**2 + kz**2, 1e-9)
        matter, noise = rng.normal(0, 0.1, (2, *box.shape))
        across, along = rng.normal(0, 10, 2)  # the bias changes with scale, as the forest's does
        kaiser = -0.15 * (1 + 1.4 * kz**2 / k2 + across * k2 + along * kz**2)
        flux = np.fft.ifftn(np.fft.fftn(matter) * kaiser).real + 0.1 * noise
        fit = lyamap.linear_bias(grid_of(200, delta_flux=flux, dm_density=1 + matter))
        pulls.append([(fit.bias + 0.15) / fit.bias_error, (fit.beta - 1.4) / fit.beta_error])
    assert abs(np.mean(pulls, axis=0)).max() < 0.45 and np.allclose(
        np.std(pulls, axis=0), 1, atol=0.25
    )


def test_the_flux_pdf_counts_every_cell():
    result = lyamap.pdf(grid_of(1, flux_real=np.array([0, 0.01, 0.51, 1]).reshape(1, 2, 2)))
    assert result.cells[[0, 25, 49]].tolist() == [2, 1, 1] and result.density[0] == pytest.approx(
        25
    )


def test_grids_on_different_meshes_are_not_crossed():
    with pytest.raises(InputError, match="same box"):
        lyamap.power_spectrum(random_grid((4, 4, 4)), other=random_grid((4, 4, 5)))


def test_beta_is_the_large_scale_limit():
    box = Box(400, (48,) * 3)
    kx, ky, kz = wavevectors(box)
    matter, noise = np.random.default_rng(0).normal(0, 0.1, (2, *box.shape))
    kaiser = -0.05 * (1 + 2.5 * kz**2 / np.maximum(kx**2 + ky**2 + kz**2, 1e-9) - 15 * kz**2)
    flux = np.fft.ifftn(np.fft.fftn(matter) * kaiser).real + 0.01 * noise
    fit = lyamap.linear_bias(grid_of(400, delta_flux=flux, dm_density=1 + matter))
    assert fit.beta == pytest.approx(2.5, abs=0.15) and 0.02 < fit.beta_error < 0.1


@pytest.mark.parametrize("side", [1000, 50, 333.3])
@pytest.mark.parametrize("kind", [np.float64, np.float32])
def test_bins_hold_their_lower_edge(side, kind):
    spectrum = lyamap.power_spectrum(random_grid((32,) * 3, side))
    edges = (np.arange(1, 16) * 2 * np.pi / side).astype(kind)
    squares = sum(np.ix_(*[np.arange(-16, 16) ** 2] * 3))
    assert spectrum.multipoles(edges).modes.tolist() == [
        np.sum((n**2 <= squares) & (squares < (n + 1) ** 2)) for n in range(1, 15)
    ]
    assert np.all(spectrum.power_1d(edges).modes == 2 * 32**2)
