import numpy as np
import pytest
from helpers import centres
from scipy import ndimage, stats

from lyamap import Box
from lyamap.numerics import tensors
from lyamap.numerics.elementary import floored_log, power
from lyamap.numerics.filters import REACH, CompactFilter, gaussian_filter
from lyamap.numerics.random import stream_key, white_noise
from lyamap.numerics.separable import gaussian_smoothing, resampling
from lyamap.numerics.shift import shift_columns
from lyamap.numerics.stencils import convolve_across, convolve_along


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize("shape", [(40, 33, 37), (5, 1, 70)])
def test_gaussian_filters_match_scipy(shape):
    field = noise(*shape)
    assert np.allclose(
        gaussian_filter(2.0)(field),
        ndimage.gaussian_filter(field, 2, mode="wrap", truncate=8),
        atol=1e-5,
    )
    box = Box((shape[0], 2 * shape[1], shape[2] / 2), shape)
    assert np.allclose(
        gaussian_smoothing(box, 2.0)(field),
        ndimage.gaussian_filter(field, (2, 1, 4), mode="reflect"),
        atol=1e-5,
    )


def test_a_filter_has_its_gain_and_reaches_no_further_than_it_says():
    rough = CompactFilter.of(lambda k, mu: 1 + mu**2 * np.sin(3 * k))
    spike = np.zeros((64, 48, 64), np.float32)
    spike[0, 0, 0] = 1
    stencil = rough(spike)
    assert np.fft.fftn(stencil)[0, 0, 8].real == pytest.approx(1 + np.sin(3 * np.pi / 4), abs=1e-5)
    assert abs(stencil[REACH + 1 : -REACH]).max() < 1e-6 < abs(stencil[REACH]).max()
    assert np.sum(rough.with_unit_variance()(spike) ** 2) == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("shape", [(35, 6, 50), (4, 37, 9), (1, 1, 2)])
def test_a_filter_multiplies_each_mode_by_its_stencils_transform(shape):
    gain, field = noise(*[REACH + 1] * 3).astype(float), noise(*shape)
    lags = np.arange(-REACH, REACH + 1)
    waves = np.cos(np.outer(np.linspace(0, np.pi, REACH + 1), lags))
    folding = abs(lags)[:, None] == np.arange(REACH + 1)
    to_stencil = folding @ np.linalg.inv(waves @ folding)
    x, y, z = (np.cos(2 * np.pi * np.outer(np.fft.fftfreq(n), lags)) @ to_stencil for n in shape)
    at_modes = np.einsum("ai,bj,ck,ijk->abc", x, y, z, gain, optimize=True)
    expected = np.fft.ifftn(np.fft.fftn(field) * at_modes).real
    assert np.allclose(CompactFilter(gain)(field), expected, atol=2e-5)
    CompactFilter(gain)(field, out=field)
    assert np.allclose(field, expected, atol=2e-5)


@pytest.mark.parametrize("shape", [(2, 37, 300), (3, 4, 5), (1, 1, 1)])
def test_stencils_are_sums_of_rolled_fields(shape):
    field, weights = noise(*shape), noise(REACH + 1, shape[2])[::-1].copy()
    lags = range(-REACH, REACH + 1)
    across = sum(weights[abs(lag)] * np.roll(field, lag, 1).astype(float) for lag in lags)
    along = sum(weights[abs(lag), 0] * np.roll(across, lag, 2) for lag in lags)
    convolve_across(field, weights, field)
    assert np.allclose(field, across, atol=2e-5)
    convolve_along(field, weights[:, 0].copy())
    assert np.allclose(field, along, atol=2e-4)


def test_logarithms_and_powers_match_double_precision():
    values = np.geomspace(1e-30, 1e30, 3001).astype(np.float32)
    assert np.allclose(floored_log(values, 0), np.log(values.astype(float)), 3e-7, 2e-7)
    field = noise(5, 7, 11)
    expected = np.log(np.maximum(field, 0).astype(float) + 0.1)
    assert floored_log(field, 0.1, out=field) is field
    assert np.allclose(field, expected, atol=5e-7, rtol=0)
    exponents = np.resize(np.float32([0, 0.2, 0.7, 1.2]), len(values))
    assert np.allclose(power(values, exponents), values.astype(float) ** exponents, 1e-5, 0)
    assert power(np.zeros(2), np.array([0, 0.5])) == pytest.approx([1, 0], abs=1e-18)


def test_resampling_interpolates_up_and_averages_down():
    coarse, fine = Box(12, (6, 4, 12)), Box(12, (12, 12, 24))
    ramp = resampling(coarse, fine)((centres(coarse) @ [1, 2, 3]).astype(np.float32))
    assert np.allclose(
        ramp[1:-1, 2:-2, 1:-1], (centres(fine) @ [1, 2, 3])[1:-1, 2:-2, 1:-1], atol=1e-4
    )
    field = noise(*fine.shape)
    assert np.allclose(
        resampling(fine, coarse)(field),
        field.reshape(6, 2, 4, 3, 12, 2).mean(axis=(1, 3, 5)),
        atol=1e-5,
    )


def test_noise_is_white_gaussian_and_depends_only_on_the_global_cell():
    key = stream_key(1, "a")
    whole = white_noise(key, [np.arange(64)] * 3)
    assert np.array_equal(
        white_noise(key, [np.arange(10, 30), np.array([63, 0]), np.arange(5, 9)]),
        whole[10:30, [63, 0], 5:9],
    )
    assert stats.kstest(whole.ravel(), "norm").statistic < 0.004
    lags = np.fft.irfftn(abs(np.fft.rfftn(whole)) ** 2).ravel() / whole.size
    assert abs(lags[1:]).max() < 5.5 / 512
    assert abs(np.mean(whole * white_noise(stream_key(1, "b"), [np.arange(64)] * 3))) < 4 / 512


def test_the_shift_is_the_limit_of_many_particles():
    rng = np.random.default_rng(0)
    density, move, sigma = (
        rng.uniform(0, 3, (3, 11)),
        rng.uniform(-25, 25, (3, 11)),
        rng.uniform(0, 1, (3, 11)) ** 3 * 3,
    )
    sigma[0, :3] = 0
    where = (np.arange(11) + move)[..., None] + sigma[..., None] * stats.norm.ppf(
        (np.arange(4000) + 0.5) / 4000
    )
    distance = abs((where[..., None] - np.arange(11) + 5.5) % 11 - 5.5)
    expected = np.einsum("rc,rct->rt", density, np.clip(1 - distance, 0, 1).mean(axis=2))
    moved = shift_columns(density, move, sigma)
    assert np.allclose(moved, expected, atol=4e-3)
    assert np.allclose(moved.sum(axis=1), density.sum(axis=1), rtol=1e-5)


def test_hessian_invariants_match_the_eigenvalues():
    field = noise(7, 6, 9)

    def difference(values, axis):
        return (np.roll(values, -1, axis) - np.roll(values, 1, axis)) / 2

    hessian = np.empty((*field.shape, 3, 3))
    for i, j in np.ndindex(3, 3):
        second = np.roll(field, 1, i) + np.roll(field, -1, i) - 2 * field
        hessian[..., i, j] = second if i == j else difference(difference(field, i), j)
    a, b, c = np.moveaxis(eigenvalues := np.linalg.eigvalsh(hessian), -1, 0)
    for invariant, expected in enumerate(
        (a + b + c, a * b + b * c + c * a, a * b * c, (eigenvalues > 0).sum(axis=-1))
    ):
        assert np.allclose(tensors.hessian_invariant(field, invariant), expected, atol=2e-4)


def test_the_tidal_tensor_has_the_overdensity_as_its_trace():
    wave = np.cos(centres(Box(32, (32,) * 3)) @ [2, 1, 3] * 2 * np.pi / 32).astype(np.float32)
    assert np.allclose(
        tensors.hessian_invariant(tensors.potential(1 + wave), tensors.TRACE), wave, atol=1e-3
    )
