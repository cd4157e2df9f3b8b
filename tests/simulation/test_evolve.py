import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from helpers import COSMOLOGY, centres, grid_of, needs_shared, nyx
from scipy.integrate import solve_ivp

from lyamap import Box, Cosmology, InputError
from lyamap.core.cosmology import FIDUCIAL
from lyamap.numerics import fourier, threads
from lyamap.simulation.evolve import Solver, evolve
from lyamap.simulation.lagrangian import drawn_modes, resampled_modes, second_order
from lyamap.simulation.linear_spectrum import Spectrum, linear_spectrum
from lyamap.simulation.particle_mesh import particle_mesh
from lyamap.stats.power import PowerSpectrum


def growth(redshift):
    """D, dD/dln a, E and dE/dln a, from their differential equations, with D = 1 today."""

    def slopes(log_a, y):
        matter = 0.3 / (0.3 + 0.7 * np.exp(3 * log_a))
        drag = 2 - 1.5 * matter
        return (
            y[1],
            1.5 * matter * y[0] - drag * y[1],
            y[3],
            1.5 * matter * (y[2] - y[0] ** 2) - drag * y[3],
        )

    a = 1e-3
    start = (a, a, -3 / 7 * a**2, -6 / 7 * a**2)
    path = solve_ivp(slopes, (np.log(a), 0), start, rtol=1e-9, atol=1e-14, dense_output=True).sol
    return path(-np.log(1 + redshift)) / path(0)[0] ** np.array([1, 1, 2, 2])


@pytest.mark.parametrize("redshift", [0, 2])
def test_growth_follows_its_equations(redshift):
    first, rate, second, second_rate = growth(redshift)
    assert COSMOLOGY.growth_factor(redshift) == pytest.approx(first, rel=1e-4)
    assert COSMOLOGY.growth_rate(redshift) == pytest.approx(rate / first, rel=1e-4)
    assert COSMOLOGY.second_order_growth(redshift) == pytest.approx(
        (second, second_rate / rate), rel=2e-3
    )


@pytest.mark.parametrize("solver", ["pm", "2lpt"])
@pytest.mark.parametrize(("redshift", "source"), [(0, (15, 12, 10)), (2, (80, 70, 50))])
def test_a_weak_wave_follows_linear_theory_cell_by_cell(solver, redshift, source):
    size = (80.0, 64.0, 48.0)
    k = 2 * np.pi * np.array([1, -1, 1]) / size
    linear = grid_of(size, linear_overdensity=2e-3 * np.cos(centres(Box(size, source)) @ k + 1))
    grid = evolve(linear, cells=40, redshift=redshift, solver=solver)
    assert grid.box.shape == (40, 32, 24)
    (factor, rate, _, _), phase = growth(redshift), centres(grid.box) @ k + 1
    size = 2e-3 * np.prod(np.sinc(k * grid.box.cell_size / (2 * np.pi)))
    speed = 100 * np.sqrt(0.3 * (1 + redshift) ** 3 + 0.7) / (1 + redshift) * rate * size / (k @ k)
    truth = {f"dm_velocity_{axis}": -speed * k[n] * np.sin(phase) for n, axis in enumerate("xyz")}
    for name, true in {**truth, "dm_density": factor * size * np.cos(phase)}.items():
        assert np.std(grid[name] - true) < 0.01 * true.std(), name


@pytest.mark.parametrize("steps", [None, 1, 4])
def test_crossed_waves_move_as_second_order_theory_says(steps):
    """For delta = A (cos kx + cos ky), psi_2 is the gradient of -A^2 cos kx cos ky / 2k^2."""
    lattice, k, amplitude = Box((64.0, 64.0, 2.0), (64, 64, 2)), 2 * np.pi / 64, 0.2
    x, y, _ = np.moveaxis(centres(lattice), -1, 0)
    field = (amplitude * (np.cos(k * x) + np.cos(k * y))).astype(np.float32)
    modes = resampled_modes(lattice, field)
    flow = (
        particle_mesh(lattice, modes, COSMOLOGY, 1, steps)
        if steps
        else second_order(lattice, modes, COSMOLOGY, 1)
    )
    psi_2 = (amplitude**2 / (2 * k) * np.sin(k * (x - 0.5)) * np.cos(k * (y - 0.5))).ravel()
    _, rate, _, second_rate = growth(1)
    assert flow.motion[:, 0] @ psi_2 / (psi_2 @ psi_2) == pytest.approx(
        second_rate / rate, rel=0.03
    )


def test_drawn_fields_have_the_spectrum_and_fixed_ones_have_no_scatter():
    lattice, table = Box((60.0, 40.0, 50.0), (36, 33, 32)), Spectrum([0.01, 100], [1e4, 1e-4])
    for fixed in (False, True):
        power = PowerSpectrum.of(
            lattice, fourier.inverse(drawn_modes(lattice, table, 1, fixed), lattice.shape)
        ).power
        squares = sum(np.ix_(*(lattice.wavenumbers(axis) ** 2 for axis in range(3))))
        ratio = (power * squares)[1:-1, 1:-1, 1:-1]
        assert ratio.mean() == pytest.approx(1, abs=0.03) and (ratio.std() < 1e-3) == fixed


def test_a_seed_gives_one_result_with_any_threads_and_its_pair_mirrors_it(monkeypatch):
    settings = {"box": 12.5, "cells": 16, "redshift": 2}
    first = evolve(**settings)
    monkeypatch.setattr(threads, "thread_count", lambda: 5)
    monkeypatch.setattr(fourier, "thread_count", lambda: 5)
    again = evolve(**settings, seed=first.attributes["seed"])
    assert (
        all(np.array_equal(first[name], again[name]) for name in first.fields)
        and len(first.fields) == 4
    )
    assert first.mean("dm_density") == pytest.approx(1, abs=1e-6)
    one, pair, other = (
        evolve(**settings, sigma_8=1e-3, seed=seed, paired=paired)["dm_density"].ravel()
        for seed, paired in ((1, False), (1, True), (2, False))
    )
    assert np.corrcoef(one, pair)[0, 1] < -0.999 and abs(np.corrcoef(one, other)[0, 1]) < 0.3


def test_the_particle_mesh_follows_the_simulation_and_a_seed_gives_its_like(linear_b, whole_box_b):
    truth = whole_box_b
    grid = evolve(linear_b, cells=64, redshift=2)
    for name in ("dm_density", "dm_velocity_x", "dm_velocity_z"):
        own, true, cross = (
            PowerSpectrum.of(grid.box, *pair).multipoles([0.9, 1.1]).monopole
            for pair in ((grid[name],), (truth[name],), (grid[name], truth[name]))
        )
        assert cross / np.sqrt(own * true) > 0.98 and abs(np.sqrt(own / true) - 1) < 0.05
    drawn = evolve(box=50, cells=64, redshift=2, seed=1, fixed=True, velocities="")
    ranks = [0.05, 0.5, 0.95, 0.99]
    assert np.allclose(
        np.quantile(drawn["dm_density"], ranks), np.quantile(grid["dm_density"], ranks), rtol=0.05
    )


@needs_shared
def test_the_built_in_spectrum_is_that_of_the_simulations():
    k, power = np.loadtxt(nyx("linear_a").with_name("linear_power_z0.txt"), unpack=True)
    assert np.allclose(linear_spectrum("built-in", FIDUCIAL, None, None)(k), power, rtol=0.005)


def test_the_built_in_spectrum_follows_camb_in_another_cosmology():
    pytest.importorskip("camb")
    k = np.geomspace(0.003, 20, 300)
    ours, camb = (
        linear_spectrum(name, Cosmology(0.25, 0.73, 0.045), 0.9, 1.0)(k)
        for name in ("built-in", "camb")
    )
    assert np.allclose(ours, camb, rtol=0.015)


@pytest.mark.parametrize("settings", [{}, {"solver": "2lpt"}, {"particles": 1}])
def test_the_stated_memory_is_enough(settings):
    cells = 96 // Solver(**settings).particles
    evolve(box=50, cells=cells, redshift=2, seed=1, **settings)  # so that compiling is not counted
    tracemalloc.start()
    evolve(box=50, cells=cells, redshift=2, seed=1, **settings)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.8 < peak / (Solver(**settings).bytes_per_cell * cells**3) < 1.02


WEAK = grid_of(10.0, linear_overdensity=np.random.default_rng(0).normal(0, 0.1, (4, 4, 4)))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"box": None}, "`linear`, or `box`"),
        ({"box": -1}, "lengths between 0 and"),
        ({"cells": 1}, "cells is 1"),
        ({"box": 20000, "cells": 20000}, "GB"),
        ({"redshift": float("nan")}, "redshift is nan"),
        ({"solver": "tree"}, "pm, 2lpt"),
        ({"solver": "2lpt", "steps": 3}, "no steps"),
        ({"steps": 0}, "steps is 0"),
        ({"sigma_8": 80}, "sigma_8 = 80"),
        ({"velocities": "w"}, "letters"),
        ({"cosmology": Cosmology(0.3, 0.7, 0.4)}, "omega_b is 0.4"),
        ({"spectrum": Spectrum([0.01, 0.1], [2e4, 5e3])}, "the box needs"),
        ({"linear": WEAK}, "box would have no effect"),
        (
            {"linear": replace(WEAK, box=replace(WEAK.box, periodic=False)), "box": None},
            "not periodic",
        ),
        (
            {"linear": grid_of(10.0, dm_density=np.ones((4, 4, 4))), "box": None},
            "no linear_overdensity",
        ),
    ],
)
def test_impossible_settings_are_refused(changes, words):
    with pytest.raises(InputError, match=words):
        evolve(**{"box": 10, "cells": 8, "redshift": 2} | changes)
