"""Score `evolve` and a model of its dark matter on box B, which neither was tuned on.

If pmwd is installed, it is first timed and scored on the same field.
"""

import importlib.util
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from common import seconds
from reference import Reference

import lyamap
from lyamap.simulation.evolve import STEPS, Solver, evolve
from lyamap.simulation.lagrangian import resampled_modes
from lyamap.stats.power import PowerSpectrum

CELLS, REDSHIFT, SEEDS = 64, 2.0, range(1, 9)
EDGES = (0.1, 0.35, 0.6, 0.9, 1.1, 1.5, 2.0, 3.0)


def agreement(box: lyamap.Box, found: np.ndarray, true: np.ndarray) -> str:
    """The correlation and the ratio of amplitudes between `EDGES`."""
    own, other, cross = (
        PowerSpectrum.of(box, *pair).multipoles(EDGES).monopole
        for pair in ((found,), (true,), (found, true))
    )
    correlation = np.round(cross / np.sqrt(own * other), 4)
    return f"r {correlation}, amplitude {np.round(np.sqrt(own / other), 3)}"


def pmwd_run(linear: lyamap.Grid, lattice: lyamap.Box) -> Callable[[], np.ndarray]:
    """pmwd with our particles, mesh and number of steps. It assigns four fields, as we do.

    The run gives the particles' positions.
    """
    import jax
    import pmwd

    jax.config.update("jax_enable_x64", True)  # for its growth factors; the particles are float32
    spacing, stop, own = lattice.cell_size[0], 1 / (1 + REDSHIFT), linear.cosmology
    settings = pmwd.Configuration(spacing, lattice.shape, a_stop=stop, a_nbody_maxstep=stop / STEPS)
    assert settings.a_nbody_num == STEPS
    # The spectrum's amplitude and tilt are not used, since the modes are given.
    cosmology = pmwd.Cosmology(settings, 2.0, 0.965, own.omega_m, own.omega_b, own.hubble)
    cosmology = pmwd.boltzmann(cosmology, settings)
    # pmwd's growth factor starts as a, where ours ends as 1.
    scale = spacing**3 * float(own.growth_factor(REDSHIFT) / pmwd.growth(stop, cosmology, settings))
    modes = jax.numpy.asarray(resampled_modes(lattice, linear["linear_overdensity"]) * scale)

    def run() -> np.ndarray:
        start = pmwd.lpt(modes, cosmology, settings)
        particles, _ = pmwd.nbody(*start, cosmology, settings)
        density = pmwd.scatter(particles, settings)
        momentum = pmwd.scatter(particles, settings, val=particles.vel)
        jax.block_until_ready((density, momentum))
        return np.asarray(particles.pos(np.float32))

    return run


def show_pmwd(linear: lyamap.Grid, truth: lyamap.Grid) -> None:
    """Print both solvers' times once compiled, and pmwd's density against the simulation's."""
    if not importlib.util.find_spec("pmwd"):
        print("pmwd is not installed")
        return
    method, box = Solver(), truth.box
    run = pmwd_run(linear, method.lattice(box))
    density = method.assigned(box, run(), None)
    print(f"pmwd, dm_density: {agreement(box, density, truth['dm_density'])}", flush=True)
    ours, theirs = seconds(lambda: evolve(linear, cells=CELLS, redshift=REDSHIFT)), seconds(run)
    print(
        f"{method.particles * CELLS}^3 particles, {STEPS} steps: {ours:.2f} s; "
        f"pmwd {theirs:.2f} s = {theirs / ours:.1f} x ours",
        flush=True,
    )


def show_solvers(linear: lyamap.Grid, truth: lyamap.Grid) -> None:
    """Print how each solver's fields compare with the simulation's."""
    for settings in ({}, {"particles": 1}, {"solver": "2lpt"}):
        grid = evolve(linear, cells=CELLS, redshift=REDSHIFT, **settings)
        for name in ("dm_density", "dm_velocity_z"):
            print(
                f"{settings or 'default'}, {name}: {agreement(grid.box, grid[name], truth[name])}"
            )


def show_linear(linear: lyamap.Grid) -> None:
    """Print how a thousandth of the field grows, against linear theory in the same cells."""
    weak, cosmology = linear["linear_overdensity"] / 1000, linear.cosmology
    k = np.ix_(*[2 * np.pi * np.fft.fftfreq(len(weak), linear.box.cell_size[0])] * 3)
    speed = cosmology.growth_rate(REDSHIFT) / cosmology.length_per_velocity(REDSHIFT)
    velocity = (
        speed
        * np.fft.ifftn(np.fft.fftn(weak) * 1j * k[2] / np.maximum(sum(a**2 for a in k), 1e-9)).real
    )
    for solver in ("pm", "2lpt"):
        grid = evolve(
            replace(linear, fields={"linear_overdensity": weak}),
            cells=CELLS,
            redshift=REDSHIFT,
            solver=solver,
        )
        for name, field in (("dm_density", weak), ("dm_velocity_z", velocity)):
            true = cosmology.growth_factor(REDSHIFT) * field.reshape(
                (CELLS, len(weak) // CELLS) * 3
            ).mean((1, 3, 5))
            print(
                f"weak field, {solver}, {name}:",
                agreement(grid.box, grid.contrast(name), true.astype("f4")),
            )


def show_mocks(reference: Reference, label: str, model: lyamap.Model) -> None:
    """Print the yardstick's scores for mocks of box B that use none of its hydrodynamics."""
    dark, truth = (
        evolve(reference.read("linear_b"), cells=CELLS, redshift=REDSHIFT),
        reference.read("grid_b_z2.0"),
    )
    mocks = [model.paint(dark, seed=seed)["flux_redshift"].astype(float) for seed in SEEDS]
    scores = reference.yardstick.score_mocks(
        truth["flux_redshift"].astype(float), mocks, truth.box.size[0]
    )
    print(f"\n{label}, between k = {reference.yardstick.BAND_EDGES}")
    for name, value in scores.items():
        print(f"  {name:21}", np.round(value, 4))


def show_routes(reference: Reference, model: lyamap.Model) -> None:
    """Print the mean flux and band powers of mocks from seeds, over those from box A's phases."""

    def summary(dark: lyamap.Grid) -> np.ndarray:
        mock = model.paint(dark, seed=1)
        return np.array(
            [
                mock.mean("flux_redshift"),
                *lyamap.power_spectrum(mock).multipoles(EDGES[1:]).monopole,
            ]
        )

    given = summary(evolve(reference.read("linear_a"), cells=CELLS, redshift=REDSHIFT))
    print(
        f"\nseeds over box A's linear field: mean flux, then the monopole between k = {EDGES[1:]}"
    )
    for times, count in ((1, 8), (2, 2), (4, 1)):
        settings = {
            "box": 50 * times,
            "cells": CELLS * times,
            "redshift": REDSHIFT,
            "fixed": True,
            "velocities": "z",
        }
        ratio = (
            np.mean([summary(evolve(seed=seed, **settings)) for seed in range(count)], axis=0)
            / given
        )
        print(f"  {count} box(es) of {50 * times} Mpc/h:", np.round(ratio, 3))


if __name__ == "__main__":
    data = Reference(__doc__)
    print(f"between k = {EDGES}")
    show_pmwd(data.read("linear_b"), data.read("grid_b_z2.0"))
    show_solvers(data.read("linear_b"), data.read("grid_b_z2.0"))
    show_linear(data.read("linear_b"))
    solved = evolve(data.read("linear_a"), cells=CELLS, redshift=REDSHIFT)
    model = lyamap.train(data.read("grid_a_z2.0"), dark_matter=solved, seed=1)
    show_mocks(data, "a model of the solver's dark matter", model)
    show_routes(data, model)
