"""The coarse matter and the skewer model, against closed forms and the shipped simulations."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import needs_shared, nyx
from scipy.stats import ks_2samp

import lyamap
from lyamap.cone import noise, universe
from lyamap.cone.boxes import Columns, centres
from lyamap.cone.calibration import SkewerFit, Target
from lyamap.cone.footprint import Cap, PixelSet, pixel_of
from lyamap.cone.matter import CELL, DENSITY, FIRST, SECOND, Matter
from lyamap.cone.quasars import _poisson
from lyamap.forest.fits import PLANCK
from lyamap.io.footprint import read_footprint
from lyamap.numerics.threads import serial_blas
from lyamap.simulation.lagrangian import drawn_modes

LATTICE = lyamap.Box(32 * CELL, (32,) * 3)
K = 2 * np.pi / LATTICE.size[0]
X, Y, Z = np.meshgrid(*[CELL * np.arange(32)] * 3, indexing="ij")


def matter_of(overdensity):
    return Matter.of_modes(LATTICE, np.fft.rfftn(overdensity).astype(np.complex64))


def test_two_crossed_waves_have_the_displacements_of_perturbation_theory():
    nodes = matter_of(np.cos(K * X) + np.cos(K * Y)).nodes
    assert np.allclose(nodes[..., FIRST][..., 0], -np.sin(K * X) / K, atol=0.01 / K)
    # The second-order potential's Laplacian is cos kx cos ky.
    second = np.sin(K * X) * np.cos(K * Y) / (2 * K)
    assert np.allclose(nodes[..., SECOND][..., 0], second, atol=0.01 / K)


def test_a_ray_finds_the_matter_that_a_pancake_moves_to_each_redshift():
    growth, rate = 0.3, 0.25
    start = np.linspace(0, LATTICE.size[2], 50)
    seen = start - (growth + rate) * np.sin(K * start) / K
    terms = np.array([[growth, 0, rate, 0]], np.float32)
    found = matter_of(np.cos(K * Z)).columns(np.array([[7.0, 9.0]]), seen, terms)[0]
    assert np.allclose(found[:, 0], growth * np.cos(K * start), atol=0.006)
    assert np.allclose(found[:, 2], -rate * np.sin(K * start) / K, atol=0.12)


def test_neighbouring_tiles_join_up_and_have_the_linear_power():
    sky = universe.Universe(PLANCK, universe.planck_spectrum(), 3)
    near, far = (sky.tile(np.array([x, -1, 2])).nodes for x in (6, 7))
    own, face = slice(universe.MARGIN, -universe.MARGIN), universe.MARGIN
    left, right = near[-face, own, own], far[face, own, own]
    errors = np.std(left - right, axis=(0, 1)) / np.std(left, axis=(0, 1))
    assert errors[DENSITY] < 0.01 and errors[FIRST].max() < 0.03
    density = near[own, own, own, DENSITY]
    assert abs(np.corrcoef(density.ravel(), far[own, own, own, DENSITY].ravel())[0, 1]) < 0.01
    side = 2 * np.pi * np.fft.fftfreq(len(density), CELL)
    k = np.sqrt(sum(axis**2 for axis in np.ix_(side, side, side[: len(side) // 2 + 1])))
    power = abs(np.fft.rfftn(density)) ** 2 * CELL**3 / density.size
    band = (k > 0.04) & (k < 0.15)
    assert np.mean(power[band] / sky.spectrum(k[band])) == pytest.approx(1.02, abs=0.06)


def test_noise_has_unit_variance_and_is_shared_only_by_close_skewers():
    rng = np.random.default_rng(0)
    places = rng.uniform(-3000, 3000, (300, 3))
    amplitude = noise.amplitudes(-np.log(noise.KNOTS) / 2, 256, 0.2)[None]
    here, close, apart = (
        noise.skewer_noise(5, places + step, np.zeros(300, np.int64), amplitude, 256)
        for step in (0, 0.05, 3)
    )
    assert np.var(here) == pytest.approx(1, abs=0.03)
    assert np.mean(here * close) > 0.9 and abs(np.mean(here * apart)) < 0.03


def test_poisson_counts_are_scipys():
    from scipy.stats import poisson

    rng = np.random.default_rng(1)
    mean, rank = 10 ** rng.uniform(-3, 1, 2000), rng.random(2000)
    assert np.array_equal(_poisson(mean, rank), poisson.ppf(rank, mean))


@pytest.mark.parametrize("cap", [Cap(0, 0, 3), Cap(20, 90, 10), Cap(-100, -30, 100)])
def test_a_footprint_has_its_area_and_lists_the_pixel_of_every_place_in_it(cap):
    rng = np.random.default_rng(2)
    ra, dec = rng.uniform(0, 360, 200_000), np.degrees(np.arcsin(rng.uniform(-1, 1, 200_000)))
    for footprint in (cap, PixelSet(cap.pixels(32), 32)):
        inside = footprint.contains(ra, dec)
        assert abs(inside.sum() - footprint.area / 41253 * len(ra)) < 4 * np.sqrt(inside.sum())
        for nside in (4, 64):
            assert np.isin(pixel_of(ra, dec, nside)[inside], footprint.pixels(nside)).all()


@pytest.mark.parametrize(
    ("text", "nside"),
    [("5\n7\n", 16), ("# nside = 64\r\n7\r\n\r\n5\r\n", 64), ("PIXEL,weight\n5,1\n7,1\n", 16)],
)
def test_lists_of_pixels(tmp_path, text, nside):
    (tmp_path / "sky.txt").write_bytes(text.encode())
    found = read_footprint(tmp_path / "sky.txt", 16)
    assert (found.members.tolist(), found.nside) == ([5, 7], nside)


def test_a_healpix_map_in_rings(tmp_path):
    from astropy.table import Table

    Table({"T": np.arange(48) < 4.0}, meta={"ORDERING": "RING"}).write(tmp_path / "map.fits")
    found = read_footprint(tmp_path / "map.fits", 16)
    assert (found.members.tolist(), found.nside) == ([3, 7, 11, 15], 2)  # about the north pole


@serial_blas()
def test_calibration_reaches_another_bias_and_mean_flux():
    lattice, spectrum = lyamap.Box(64 * CELL, (64,) * 3), universe.planck_spectrum()
    modes = drawn_modes(lattice, spectrum, 1, fixed=True)
    pair = [Matter.of_modes(lattice, sign * modes) for sign in (1, -1)]
    model = lyamap.read("forest-skewers")
    target = Target(lyamap.Forest(-0.14, 1.3, 0.8), PLANCK, spectrum, 2.33)
    row = SkewerFit(model, pair, target).solve(model.at(2.33), 4)[0]

    modes = drawn_modes(lattice, spectrum, 2, fixed=True)
    linear, fluxes = np.fft.irfftn(modes, lattice.shape, (0, 1, 2)), []
    for sign in (1, -1):
        matter = Matter.of_modes(lattice, sign * modes)
        columns = Columns.of(matter, centres(lattice), PLANCK, 2.33)
        fluxes.append(columns.flux(model, row, columns.noise(row, 256, 3)).reshape(64, 64, -1))
    assert np.mean(fluxes, dtype=float) == pytest.approx(0.8, rel=0.005)
    # Across the line of sight, the longest waves follow the matter with the bias alone.
    waves = [np.fft.fft2(one.mean(axis=2))[:3, :3] for one in (fluxes[0] - fluxes[1], linear)]
    slope = np.sum(waves[0] * waves[1].conj()).real / np.sum(abs(waves[1]) ** 2)
    assert slope / 2 / 0.8 / PLANCK.growth_factor(2.33) == pytest.approx(-0.14, rel=0.12)


def test_a_trained_model_reproduces_its_reference_and_survives_its_file(box_b, linear_b, tmp_path):
    lyamap.write(lyamap.train_skewers(box_b, linear_b, seed=1), tmp_path / "model.h5")
    painted = lyamap.paint_skewers(lyamap.read(tmp_path / "model.h5"), linear_b, seed=2)
    mock, truth = painted["flux_redshift"], box_b["flux_redshift"]
    assert ks_2samp(mock.ravel(), truth.ravel()).statistic < 0.01
    assert np.corrcoef(mock.ravel(), truth.ravel())[0, 1] > 0.3
    power = [np.mean(abs(np.fft.rfft(one)) ** 2, axis=(0, 1))[1:25] for one in (mock, truth)]
    assert np.allclose(*(one.reshape(6, 4).sum(axis=1) for one in power), rtol=0.06)

    shuffled = {"linear_overdensity": linear_b["linear_overdensity"][::-1].T.copy()}
    with pytest.raises(lyamap.InputError, match="phases"):
        lyamap.train_skewers(box_b, replace(linear_b, fields=shuffled), seed=1)


@needs_shared
def test_a_model_of_box_a_paints_box_b():
    references = (lyamap.read(nyx(name)) for name in ("flux_a_z2.5", "linear_a"))
    model = lyamap.train_skewers(*references, seed=1)
    mock = lyamap.paint_skewers(model, lyamap.read(nyx("linear_b")), seed=2)["flux_redshift"]
    truth = lyamap.read(nyx("flux_b_z2.5"))["flux_redshift"]
    assert ks_2samp(mock.ravel(), truth.ravel()).statistic < 0.01
    power = [np.mean(abs(np.fft.rfft(one)) ** 2, axis=(0, 1))[1:25] for one in (mock, truth)]
    assert np.allclose(*(one.reshape(6, 4).sum(axis=1) for one in power), rtol=0.05)
