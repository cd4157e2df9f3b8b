from dataclasses import replace

import numpy as np
import pytest
from helpers import FIXTURES

import lyamap
from lyamap import Box, InputError
from lyamap.io.model import read_model
from lyamap.mock.dark_matter import require_dark_matter
from lyamap.simulation.evolve import evolve

DRAWN = {"box": 50, "cells": 64, "redshift": 2, "seed": 1, "velocities": "z"}


def changed(grid, change, periodic=True):
    fields = {name: change(grid[name]) for name in ("dm_density", "dm_velocity_z")}
    shape = fields["dm_density"].shape
    return replace(grid, box=Box([n * 50 / 64 for n in shape], shape, periodic), fields=fields)


def moving(grid, velocity):
    return replace(grid, fields={"dm_density": grid["dm_density"], "dm_velocity_z": velocity})


@pytest.fixture(scope="module")
def ready():
    return read_model(FIXTURES / "version_1" / "pm-z2.h5")


def test_2lpt_is_refused_unless_the_user_insists(models, ready):
    grid = evolve(**DRAWN, solver="2lpt")
    for model, remedy in ((models["neural-bam"], "a simulation like"), (ready, "solver=pm")):
        with pytest.raises(InputError, match=f"(?s)clumpiness.*{remedy}"):
            model.paint(grid)
    assert "flux_redshift" in ready.paint(grid, any_dark_matter=True)
    with pytest.raises(InputError, match="clumpiness"):
        require_dark_matter(ready.dark_matter, changed(grid, np.ones_like))


@pytest.mark.parametrize("factor", [0, -1, 3**-0.5, 3**0.5, 0.685, 1 / 0.685])
def test_velocities_in_another_convention_are_refused(models, box_b, factor):
    wrong = replace(
        box_b, fields={**box_b.fields, "dm_velocity_z": factor * box_b["dm_velocity_z"]}
    )
    with pytest.raises(InputError, match="times what continuity gives") as refusal:
        models["neural-bam"].paint(wrong)
    assert float(str(refusal.value).split(" is ")[1].split()[0]) == pytest.approx(factor, rel=0.08)
    with pytest.raises(InputError, match="dm_velocity_z is"):
        lyamap.train(wrong, "fgpa")


@pytest.mark.parametrize("shape", [(16, 64, 64), (64, 64, 16)])
@pytest.mark.parametrize("periodic", [True, False])
def test_a_slab_is_refused_for_gross_errors_and_says_that_it_is_small(
    models, box_b, shape, periodic
):
    density, velocity = (
        box_b[name][tuple(map(slice, shape))] for name in ("dm_density", "dm_velocity_z")
    )
    box = lyamap.Box([n * 50 / 64 for n in shape], shape, periodic)

    def paint(factor):
        fields = {"dm_density": density / density.mean(), "dm_velocity_z": factor * velocity}
        return models["fgpa"].paint(replace(box_b, box=box, fields=fields))

    with pytest.warns(lyamap.LyamapWarning, match="too small"):
        paint(1)
    for factor in (0, -1):
        with pytest.raises(InputError, match="continuity"):
            paint(factor)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"cosmology": lyamap.Cosmology(0.4, 0.685, 0.047)}, "omega_m is 0.4, not 0.3"),
        ({"sigma_8": 1.0}, "sigma_8 is 1, not 0.8"),
    ],
)
def test_another_cosmology_is_named(ready, settings, words):
    with pytest.raises(InputError, match=f"another cosmology.*{words}"):
        ready.paint(lyamap.evolve(box=25, cells=32, redshift=2, seed=1, **settings))


def test_a_close_cosmology_is_painted_and_named(ready):
    planck = lyamap.Cosmology(0.3152, 0.6736, 0.0493)
    with pytest.warns(lyamap.LyamapWarning, match="omega_m is 0.3152"):
        ready.paint(lyamap.evolve(box=25, cells=32, redshift=2, seed=1, cosmology=planck))


def test_any_box_of_the_same_kind_passes(models, ready, box_b):
    rng, wave = np.random.default_rng(0), 400 * np.sin(np.arange(64) * 2 * np.pi / 1280)
    for model, grid in ((models["neural-bam"], box_b), (ready, evolve(**DRAWN))):
        grids = [
            grid,
            moving(grid, grid["dm_velocity_z"] + 900 + wave),
            changed(grid, lambda f: np.tile(f, (2, 1, 3))),
        ]
        for shape in [
            (1, 64, 64),
            (64, 64, 3),
            (5, 5, 64),
            (8, 8, 8),
            (16, 16, 16),
            (24, 24, 24),
            (40, 33, 27),
        ] * 4:
            cut = tuple(slice(start := rng.integers(65 - n), start + n) for n in shape)
            grids.append(changed(grid, lambda f, cut=cut: f[cut], periodic=False))
        for one in grids:
            require_dark_matter(model.dark_matter, one)


def test_n_body_and_particle_mesh_models_refuse_each_others_dark_matter(
    models, ready, box_b, tmp_path
):
    """Either mismatch moves the flux power by about a fifth."""
    for model, grid in ((ready, box_b), (models["neural-bam"], evolve(**DRAWN))):
        with pytest.raises(InputError, match="clumpiness"):
            model.paint(grid)
    with pytest.raises(InputError, match="`dark_matter`"):
        lyamap.ensemble(models["neural-bam"], tmp_path, count=2, box=12.5)


def test_training_takes_only_dark_matter_with_the_references_phases(box_a, box_b, small):
    with pytest.raises(InputError, match="does not have the phases"):
        lyamap.train(box_a, dark_matter=box_b)
    with pytest.raises(InputError, match="one `dark_matter` for each"):
        lyamap.train([box_a, box_a], dark_matter=box_a)
    with pytest.raises(InputError, match="same box and cells"):
        lyamap.train(box_a, dark_matter=small)


def test_a_model_learns_from_the_given_dark_matter_and_records_its_solver(small, tmp_path):
    density, settings = (
        small["dm_density"] ** 0.5,
        {"solver": "2lpt", "steps": None, "particles": 3},
    )
    density /= density.mean()
    dark = replace(small, fields={"dm_density": density}, attributes={"settings": settings})
    reference = replace(
        small, fields={"dm_density": small["dm_density"], "flux_real": np.exp(-0.3 * density**1.5)}
    )
    lyamap.write(
        lyamap.train(reference, "fgpa", space="real", dark_matter=dark), tmp_path / "model.h5"
    )
    model = read_model(tmp_path / "model.h5")
    assert np.allclose(model.steps[0].optical_depth[0, :2], [np.log(0.3), 1.5], atol=0.005)
    assert model.solver_settings == {"solver": "2lpt", "particles": 3}


def test_the_ready_model_gives_an_unseen_boxs_power_with_no_hydrodynamics(ready, linear_b, box_b):
    dark = evolve(linear_b, cells=64, redshift=2, **ready.solver_settings)
    scores = lyamap.validate((ready.paint(dark, seed=seed) for seed in range(4)), box_b).scores
    assert abs(scores["monopole_error"][1:5]).max() < 0.05
