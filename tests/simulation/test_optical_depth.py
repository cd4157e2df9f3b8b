"""Optical depth, ionisation and the SPH kernel, against slow and obvious formulas."""

import numpy as np
import pytest
from astropy import constants, units
from helpers import SHARED, needs_shared
from scipy.special import voigt_profile
from snapshot_files import COSMOLOGY, REDSHIFT, cubic_spline

from lyamap import Box, Cosmology
from lyamap.simulation import sph
from lyamap.simulation.hydrogen import hydrogen_at_critical, neutral_fraction
from lyamap.simulation.optical_depth import Line, optical_depth

PER_VELOCITY = COSMOLOGY.length_per_velocity(REDSHIFT)


def gunn_peterson(hi):
    rate = COSMOLOGY.hubble_rate(REDSHIFT) * COSMOLOGY.hubble * units.km / units.s / units.Mpc
    strength = (
        np.pi * constants.e.gauss**2 / (constants.m_e * constants.c) * 0.4164 * 1215.67 * units.AA
    )
    return hi * (strength / rate / units.cm**3).cgs.value


def direct_depth(hi, temperature, centre, side, pixels):
    """The sum of exact Voigt profiles over equal sources, averaged over 16 points in each pixel."""
    at = (np.arange(16 * pixels) + 0.5) * side / (16 * pixels)
    distance = ((at - centre[:, None] + side / 2) % side - side / 2) / PER_VELOCITY
    profile = voigt_profile(distance, 9.083 * np.sqrt(temperature[:, None] / 1e4), 6.061e-3)
    return (
        (gunn_peterson(hi) @ profile * side / len(hi) / PER_VELOCITY)
        .reshape(pixels, 16)
        .mean(axis=1)
    )


@pytest.mark.parametrize(("pixel", "peak"), [(0.02, 1e-10), (0.4, 1e-10), (0.4, 1e-4)])
def test_cells_give_the_exact_voigt_profile_even_with_wide_pixels_or_damping_wings(pixel, peak):
    rng, cells = np.random.default_rng(0), 64
    hi, temperature = 2e-11 * rng.lognormal(0, 1, cells), 1e4 * rng.lognormal(0, 0.6, cells)
    velocity, hi[3] = rng.normal(0, 60, cells), peak
    depth = optical_depth(
        hi[None], temperature[None], velocity[None], Line.of(pixel, COSMOLOGY, REDSHIFT)
    )[0]
    hi, temperature, velocity = (np.repeat(values, 16) for values in (hi, temperature, velocity))
    centre = (np.arange(16 * cells) + 0.5) * pixel / 16 + PER_VELOCITY * velocity
    truth = direct_depth(hi, temperature, centre, pixel * cells, cells)
    assert np.exp(-depth) == pytest.approx(np.exp(-truth), abs=2e-3)


@pytest.mark.parametrize("temperature", [0, 1e4, 1e11])
def test_uniform_gas_has_the_gunn_peterson_depth(temperature):
    gas = np.full((1, 7), 1e-11), np.full((1, 7), temperature), np.full((1, 7), -3e3)
    assert optical_depth(*gas, Line.of(0.1, COSMOLOGY, REDSHIFT)) == pytest.approx(
        gunn_peterson(1e-11), rel=5e-4
    )


# Case A recombination (Osterbrock & Ferland 2006, table 2.1) in cm^3/s: calculations, not the fit
# in use.
@pytest.mark.parametrize(
    ("temperature", "recombination"), [(5e3, 6.82e-13), (1e4, 4.18e-13), (2e4, 2.51e-13)]
)
def test_thin_gas_balances_recombination_against_photoionisation(temperature, recombination):
    found = neutral_fraction(np.float32([1e-5]), np.float32([temperature]), 1e-12)
    assert found == pytest.approx(recombination * 1.158e-5 / 1e-12, rel=0.02)


def test_dense_gas_is_half_ionised_by_collisions_near_16000_kelvin():
    temperature = np.float32([1e4, 1.4e4, 1.8e4, 1e5])
    cold, cool, warm, hot = neutral_fraction(np.full(4, 1e5, np.float32), temperature, 1e-12)
    assert cold > 0.95 and cool > 0.5 > warm and 1e-5 < hot < 3e-5


@needs_shared
@pytest.mark.parametrize("space", ["real", "red"])
def test_the_gimlet_skewer_is_matched(space):
    density, temperature, velocity, truth = (
        np.load(SHARED / "data" / "gimlet" / f"{name}.npy")
        for name in ("baryon_density", "temperature", "vel_b", f"tau_{space}")
    )
    cosmology = Cosmology(0.31, 0.675, 0.0487)
    hydrogen = density * cosmology.omega_b * hydrogen_at_critical(cosmology, 3)
    hi, line = (
        hydrogen * neutral_fraction(hydrogen, temperature, 1.2e-12),
        Line.of(21.09375 / 1024, cosmology, 3),
    )
    depth = optical_depth(hi, temperature, velocity / 1e5 if space == "red" else None, line)
    assert abs(np.exp(-depth * truth.mean() / depth.mean()) - np.exp(-truth)).max() < 0.002


@pytest.mark.parametrize(("support", "step"), [(0.4, 0.01), (1.2, 0.025), (3.5, 0.1)])
def test_a_particle_is_spread_like_its_kernel_across_the_faces(support, step):
    box, position, mesh = Box(8.0, (8, 8, 8)), np.array([[0.2, 7.9, 4.3]]), np.zeros((1, 8, 8, 8))
    sph.spread(mesh, box, position, np.array([support]), np.ones((1, 1)))
    offsets = (np.indices((96,) * 3).reshape(3, -1).T - 47.5) * step
    mass = cubic_spline(np.linalg.norm(offsets, axis=1), support) * step**3
    truth = np.histogramdd((position + offsets) % 8, 8, [(0, 8)] * 3, weights=mass)[0]
    assert mesh.sum() == pytest.approx(1, abs=1e-12)
    assert abs(mesh[0] - truth).max() < 0.07 * truth.max()
    assert mesh[0].sum(axis=(1, 2)) == pytest.approx(truth.sum(axis=(1, 2)), abs=1e-3)


def test_particles_absorb_like_their_kernels_along_a_skewer():
    rng, box, count = np.random.default_rng(1), Box(4.0, (40, 3, 32)), 150
    position, support = rng.uniform(0, 4, (count, 3)), rng.uniform(0.7, 1.3, count)
    hi, temperature, velocity = (
        rng.uniform(0, 3e-11, count),
        rng.uniform(5e3, 3e4, count),
        rng.normal(0, 50, count),
    )
    depths = np.zeros((2, *box.shape), np.float32)
    sph.absorb(
        depths,
        box,
        position,
        support,
        hi,
        temperature,
        velocity,
        Line.of(1 / 8, COSMOLOGY, REDSHIFT),
    )
    points = np.column_stack([np.full(40, 3.95), np.full(40, 2 / 3), (np.arange(40) + 0.5) / 10])
    density = hi * cubic_spline(
        np.linalg.norm((points[:, None] - position + 2) % 4 - 2, axis=-1), support
    )
    point, particle = np.nonzero(density)
    for depth, shift in zip(depths[:, -1, 0], (0, PER_VELOCITY * velocity[particle]), strict=True):
        sources = (
            density[point, particle] * len(point) / 40,
            temperature[particle],
            points[point, 2] + shift,
        )
        assert (
            np.sqrt(np.mean((np.exp(-depth) - np.exp(-direct_depth(*sources, 4.0, 32))) ** 2))
            < 0.01
        )
        assert np.ptp(np.exp(-depth)) > 0.15
