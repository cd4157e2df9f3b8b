import shutil
import tracemalloc
from dataclasses import replace

import h5py
import numpy as np
import pytest
from helpers import grid_of

import lyamap
from lyamap import InputError, LyamapError
from lyamap.core import machine
from lyamap.numerics.threads import limited_to
from lyamap.numerics.tiles import Tiling
from lyamap.simulation.evolve import Evolution
from lyamap.workflows.resources import PROCESS_BYTES, Resources

SLAB = {"box": (24, 18, 15), "cells": (16, 13, 10), "redshift": 2, "seed": 4}


@pytest.fixture
def tiled(tmp_path, monkeypatch):
    """Evolve a box in so many tiles, whatever its size."""

    def run(counts, **settings):
        def within(shape, halo, cost, budget, job, axes):
            return Tiling(shape, counts[:axes], halo)

        with monkeypatch.context() as patch:
            patch.setattr(Tiling, "within", within)
            patch.setattr(Evolution, "bytes", np.inf)
            patch.setattr("lyamap.simulation.slabs.SLAB_CELLS", 5000)
            lyamap.evolve_file(tmp_path / "dark.h5", overwrite=True, **settings)
        return lyamap.read(tmp_path / "dark.h5")

    return run


def worst_error(grid, truth):
    """The largest of the fields' rms errors, each over its own rms."""
    assert grid.box == truth.box and set(grid.fields) == set(truth.fields)
    return max(np.std(grid[name] - truth[name]) / truth[name].std() for name in truth.fields)


def test_a_box_that_fits_is_that_of_evolve(tmp_path):
    lyamap.evolve_file(tmp_path / "dark.h5", **SLAB)
    assert worst_error(lyamap.read(tmp_path / "dark.h5"), lyamap.evolve(**SLAB)) == 0


@pytest.mark.parametrize("changes", [{}, {"fixed": True, "paired": True, "particles": 1}])
def test_2lpt_in_tiles_is_that_of_the_whole_box(tiled, changes):
    settings = SLAB | changes | {"solver": "2lpt"}
    assert worst_error(tiled((2, 3, 2), **settings), lyamap.evolve(**settings)) < 1e-4


@pytest.mark.parametrize("shape", [(40, 21, 30), (12, 30, 9)])
def test_a_stored_field_is_resampled_as_in_the_whole_box(tiled, tmp_path, shape):
    linear = grid_of(SLAB["box"], linear_overdensity=np.random.default_rng(0).normal(0, 2, shape))
    lyamap.write(linear, tmp_path / "linear.h5")
    settings = {"cells": SLAB["cells"], "redshift": 2, "solver": "2lpt"}
    grid = tiled((2, 1, 2), linear=tmp_path / "linear.h5", **settings)
    assert worst_error(grid, lyamap.evolve(linear, **settings)) < 1e-4


def test_the_particle_mesh_in_tiles_keeps_the_mass_and_the_flux_power(tiled):
    settings = {"box": (50, 25, 25), "cells": 64, "redshift": 2.33, "seed": 2, "velocities": "z"}
    grid, whole = tiled((3, 1, 2), **settings), lyamap.evolve(**settings)
    assert grid.mean("dm_density") == pytest.approx(1, abs=1e-6)
    assert 0 < worst_error(grid, whole) < 0.05
    model = lyamap.read("forest")
    found, true = (
        lyamap.power_spectrum(model.paint(dark, seed=1)).multipoles([0.1, 0.6, 1, 2, 3]).monopole
        for dark in (grid, whole)
    )
    assert np.allclose(found, true, rtol=0.01, atol=0)


def test_tiles_do_not_depend_on_the_threads(tiled):
    grids = []
    for threads in (1, 3):
        with limited_to(threads):
            grids.append(tiled((2, 1, 1), **SLAB))
    assert worst_error(*grids) == 0


@pytest.mark.parametrize("changes", [{}, {"solver": "2lpt"}, {"particles": 1, "cells": 240}])
def test_tiles_keep_within_the_budget_and_leave_no_scratch(tmp_path, tiled, changes):
    settings = {"box": (200, 40, 40), "cells": 128, "redshift": 3, "seed": 1} | changes
    tiled((2, 1, 1), **settings | {"cells": 8})  # so that compiling is not counted
    spare = 1.8e7
    tracemalloc.start()
    output = tmp_path / "dark.h5"
    lyamap.evolve_file(output, memory=PROCESS_BYTES + spare, overwrite=True, **settings)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.4 < peak / spare < 1
    assert lyamap.read(output).attributes["tiles"].prod() > 1
    assert list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"memory": "100MB"}, "Raise `memory`"),
        ({"memory": "8"}, "with its unit"),
        ({"workers": 0}, "workers is 0"),
        ({"box": 30000, "cells": 30000}, "GB"),
        ({"cells": (8, 8)}, "one number of cells, or three"),
        ({"cells": (8, 8, 1)}, "cells is 1"),
        ({"box": (10, 10)}, "three lengths"),
        ({"linear": "missing.h5"}, "missing.h5"),
    ],
)
def test_impossible_runs_are_refused_and_leave_the_old_file(tmp_path, changes, words):
    output = tmp_path / "dark.h5"
    output.write_text("old")
    with pytest.raises(InputError, match=words):
        lyamap.evolve_file(output, overwrite=True, **SLAB | changes)
    assert list(tmp_path.iterdir()) == [output] and output.read_text() == "old"


def test_a_small_machine_refuses_the_coarse_run_of_a_large_clusters_box(tmp_path, monkeypatch):
    monkeypatch.setattr(Resources, "available", 64e9)
    monkeypatch.setattr(machine, "machine_memory", lambda: 1e9)
    monkeypatch.setattr("lyamap.workflows.evolve_tiles.require_space", lambda *_: None)
    with pytest.raises(InputError, match="stays in this process"):
        lyamap.evolve_file(tmp_path / "dark.h5", box=800, cells=1024, redshift=2)


def test_workers_that_cannot_see_the_scratch_files_get_a_clear_error(tiled, tmp_path, monkeypatch):
    run = Resources.run

    def elsewhere(*arguments):
        shutil.rmtree(next(path for path in tmp_path.iterdir() if path.is_dir()))
        return run(*arguments)

    monkeypatch.setattr(Resources, "run", elsewhere)
    with pytest.raises(LyamapError, match="every worker sees"):
        tiled((2, 1, 1), **SLAB)


def test_a_stored_field_is_checked_beyond_its_first_corner(tiled, tmp_path, monkeypatch):
    monkeypatch.setattr("lyamap.workflows.evolve_tiles.SAMPLE_CELLS", 64)
    linear = grid_of(10.0, linear_overdensity=np.zeros((8, 8, 8)))
    path, settings = tmp_path / "linear.h5", {"cells": 8, "redshift": 2}
    lyamap.write(linear, path)
    with h5py.File(path, "r+") as file:
        file["linear_overdensity"][7, 7, 7] = np.nan
    with pytest.raises(InputError, match=r"linear\.h5.*NaN"):
        tiled((2, 1, 1), linear=path, **settings)
    assert list(tmp_path.iterdir()) == [path]
    lyamap.write(replace(linear, box=replace(linear.box, periodic=False)), path, overwrite=True)
    with pytest.raises(InputError, match="not periodic"):
        tiled((2, 1, 1), linear=path, **settings)
