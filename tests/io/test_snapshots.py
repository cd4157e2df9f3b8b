"""`prepare` on each format."""

import os
import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import pytest
from helpers import needs_shared, nyx
from snapshot_files import (
    COSMOLOGY,
    REDSHIFT,
    mesh_fields,
    write_gadget,
    write_nyx,
    write_swift,
    zeldovich,
)

import lyamap
from lyamap.io import particles
from lyamap.io.raw import RawLayout
from lyamap.simulation import from_mesh
from lyamap.workflows.prepare import prepare

SIDE, SIZE, SHAPE = 12.0, (12.0, 9.0, 15.0), (12, 9, 15)


@pytest.fixture(scope="module")
def kinds():
    return zeldovich(16, SIDE)


@pytest.fixture
def gadget(tmp_path, kinds):
    return write_gadget(tmp_path / "gadget.hdf5", kinds, SIDE)


def assert_same(grid, other, tolerance=1e-4):
    assert grid.fields.keys() == other.fields.keys()
    assert grid.box.size == pytest.approx(other.box.size, rel=1e-6)
    for name in grid.fields:
        assert abs(grid[name] - other[name]).max() <= tolerance * abs(other[name]).max(), name


@needs_shared
def test_box_a_is_reproduced():
    grid, truth = (
        prepare(nyx("snapshot_a_z2.0"), 64, mean_flux=0.872),
        lyamap.read(nyx("grid_a_z2.0")),
    )
    assert (grid.box, grid.redshift, grid.cosmology) == (truth.box, truth.redshift, truth.cosmology)
    for name in ("dm_density", "hii_density", "hi_density", "flux_real", "flux_redshift"):
        assert np.sqrt(np.mean((grid[name] - truth[name]) ** 2)) < 0.01, name
    assert np.std(grid["dm_velocity_z"] - truth["dm_velocity_z"]) < 0.1
    assert grid["temperature"] == pytest.approx(truth["temperature"], rel=0.01)


def test_a_mesh_is_averaged_by_volume_in_slabs_that_do_not_divide_it(tmp_path, monkeypatch):
    fields = mesh_fields(SHAPE)
    path = write_nyx(tmp_path / "nyx.h5", fields, SIZE, dtype=">f8")
    whole = prepare(path, 7, mean_flux=0.7)
    monkeypatch.setattr(from_mesh, "SLAB_CELLS", 5 * 9 * 15)
    grid = prepare(path, 7, mean_flux=0.7)

    def average(values):
        for axis, cells in enumerate((6, 4, 7)):
            values = np.repeat(values, cells, axis)
        return values.reshape(6, 12, 4, 9, 7, 15).mean(axis=(1, 3, 5), dtype=float)

    mass = fields["dark_matter_density"]
    assert grid["dm_density"] == pytest.approx(average(mass), rel=1e-5)
    assert grid["dm_velocity_y"] == pytest.approx(
        average(mass * fields["particle_vy"]) / average(mass), abs=1e-3
    )
    assert grid.mean("flux_redshift") == pytest.approx(0.7, abs=2e-6)
    assert_same(grid, whole, 1e-5)


@pytest.mark.parametrize(("axis", "order"), [("x", "yzx"), ("y", "xzy")])
def test_any_axis_can_be_the_line_of_sight(tmp_path, kinds, gadget, axis, order):
    fields, axes, rename = (
        mesh_fields(SHAPE),
        ["xyz".index(a) for a in order],
        dict(zip(order, "xyz", strict=True)),
    )
    turned = {}
    for name, values in fields.items():
        turned[name[:-1] + rename[name[-1]] if name[-2] in "_v" else name] = values.transpose(axes)
    truth = prepare(write_nyx(tmp_path / "turned.h5", turned, np.take(SIZE, axes)), 10)
    assert_same(prepare(write_nyx(tmp_path / "nyx.h5", fields, SIZE), 10, axis=axis), truth)
    moved = {
        kind: {n: v[:, axes] if v.ndim == 2 else v for n, v in values.items()}
        for kind, values in kinds.items()
    }
    assert_same(
        prepare(gadget, 8, axis=axis),
        prepare(write_gadget(tmp_path / "turned.hdf5", moved, SIDE), 8),
    )


def test_nyx_variants_give_the_same_grid(tmp_path):
    fields = mesh_fields(SHAPE)
    truth, baryons = (
        prepare(write_nyx(tmp_path / "a.h5", fields, SIZE), 5),
        COSMOLOGY.omega_b / COSMOLOGY.omega_m,
    )
    fields["matter_density"] = (1 - baryons) * fields.pop("dark_matter_density") + baryons * fields[
        "baryon_density"
    ]
    fields |= {name: 1e5 * values for name, values in fields.items() if name[-2] in "_v"}
    assert_same(prepare(write_nyx(tmp_path / "b.h5", fields, SIZE, velocity_unit="cm/s"), 5), truth)
    path = write_nyx(tmp_path / "mislabelled.h5", fields, SIZE)
    with h5py.File(path, "a") as file:
        file["derived_fields/HI_number_density"] = 1e-11 * fields["baryon_density"]
    assert_same(prepare(path, 5, velocity_unit="cm/s", hi="equilibrium"), truth)
    assert prepare(path, 5, velocity_unit="cm/s")["hi_density"] == pytest.approx(
        truth["hii_density"], rel=1e-4
    )


@pytest.mark.parametrize("hi", ["snapshot", "equilibrium"])
def test_gadget_and_swift_agree_and_conserve_mass(tmp_path, kinds, gadget, hi):
    grid = prepare(gadget, 9, hi=hi)
    assert_same(prepare(write_swift(tmp_path / "swift.hdf5", kinds, SIDE), 9, hi=hi), grid)
    ratio = grid.attributes["omega_gas_on_grid"] / grid.attributes["omega_dm_on_grid"]
    assert ratio == pytest.approx(0.047 / 0.253, rel=1e-6)
    assert grid.attributes["omega_dm_on_grid"] == pytest.approx(
        0.253, rel=1e-5
    )  # the constants' own precision
    assert grid.attributes["hi_source"] == hi


def test_particles_land_in_their_cells_with_peculiar_velocities(gadget, kinds):
    grid, gas = prepare(gadget, 4, window="ngp", gas_window="ngp"), kinds[0]

    def total(weights=None):
        return np.histogramdd(gas["position"], 4, [(0, SIDE)] * 3, weights=weights)[0]

    assert grid["dm_density"] == pytest.approx(total() / 64)
    assert grid["dm_velocity_x"] == pytest.approx(total(gas["velocity"][:, 0]) / total(), abs=1e-3)
    assert grid["temperature"] == pytest.approx(total(gas["temperature"]) / total(), rel=1e-4)
    assert grid["hi_density"] == pytest.approx(
        total(gas["neutral"]) / total(gas["neutral"]).mean(), rel=1e-4
    )


@pytest.mark.parametrize("arepo", [False, True])
def test_a_lattice_of_particles_absorbs_like_uniform_gas_on_a_mesh(tmp_path, kinds, arepo):
    one = np.ones(16**3)
    gas = {
        name: values.mean() * one
        for name, values in kinds[0].items()
        if name not in ("neutral", "position")
    }
    gas |= {
        "position": np.indices((16,) * 3).reshape(3, -1).T * SIDE / 16,
        "velocity": np.zeros((16**3, 3)),
    }
    gas |= {"density": gas["mass"] / (SIDE / 16) ** 3, "support": SIDE / 8 * one}
    cells = {"baryon_density": one, "temperature": gas["temperature"], "velocity_z": 0 * one}
    mesh = prepare(
        write_nyx(tmp_path / "nyx.h5", {n: v.reshape(16, 16, 16) for n, v in cells.items()}, SIDE),
        5,
    )
    grid = prepare(write_gadget(tmp_path / "snap.hdf5", {0: gas}, SIDE, arepo=arepo), 5, refine=5)
    assert np.log(grid["flux_redshift"]) == pytest.approx(np.log(mesh["flux_redshift"]), rel=0.01)


def test_many_files_and_pieces_give_one_result(tmp_path, kinds, gadget, monkeypatch):
    truth, folder = prepare(gadget, 8), tmp_path / "snapdir"
    folder.mkdir()
    for number, rows in enumerate(
        [{1: slice(1000)}, {0: slice(300), 1: slice(1000, None)}, {}, {0: slice(300, None)}]
    ):
        part = {
            kind: {name: values[span] for name, values in kinds[kind].items()}
            for kind, span in rows.items()
        }
        write_gadget(folder / f"snap_005.{number}.hdf5", part, SIDE, 4, (16**3, 16**3))
    monkeypatch.setattr(particles, "PIECE", 1500)
    assert_same(prepare(folder, 8), truth, 1e-6)
    assert_same(prepare(folder / "snap_005.2.hdf5", 8), truth, 1e-6)


def test_a_length_unit_can_be_given(gadget):
    truth = prepare(gadget, 8)
    with h5py.File(gadget, "a") as file:
        file["Header"].attrs["BoxSize"] = SIDE
        for name in ("PartType0/Coordinates", "PartType1/Coordinates", "PartType0/SmoothingLength"):
            file[name][...] /= 1e3
        file["PartType0/Density"][...] *= 1e9
    assert_same(prepare(gadget, 8, length_unit="Mpc/h"), truth)


@pytest.mark.parametrize(
    ("order", "dtype", "offset"), [("xyz", "<f4", 0), ("zyx", "<f8", -1), ("yzx", ">f4", 0)]
)
def test_raw_and_npy_grids_are_read(tmp_path, order, dtype, offset):
    fields, axes = mesh_fields((6, 6, 6)), ["xyz".index(axis) for axis in order]
    (fields["dark_matter_density"] + offset).transpose(axes).astype(dtype).tofile(
        tmp_path / "density.dat"
    )
    np.save(tmp_path / "vz.npy", fields["particle_vz"].transpose(axes))
    extra = {
        "fields": {"dm_velocity_z": tmp_path / "vz.npy"},
        "dtype": "float32-big" if dtype == ">f4" else None,
    }
    grid = prepare(tmp_path / "density.dat", 6, raw=RawLayout(SIDE, REDSHIFT, order, **extra))
    assert grid["dm_density"] == pytest.approx(fields["dark_matter_density"], rel=1e-5)
    assert grid["dm_velocity_z"] == pytest.approx(fields["particle_vz"], rel=1e-5)


def test_memory_follows_the_slab_and_not_the_snapshot(tmp_path, monkeypatch):
    path = write_nyx(tmp_path / "nyx.h5", mesh_fields((256, 48, 48)), (256.0, 48.0, 48.0))
    monkeypatch.setattr(from_mesh, "SLAB_CELLS", 8 * 48 * 48)
    prepare(path, 8)
    tracemalloc.start()
    prepare(path, 8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 256 * 48 * 48  # one of the file's nine fields


def test_the_threads_do_not_change_the_result(tmp_path, gadget):
    command = [
        sys.executable,
        "-m",
        "lyamap",
        "prepare",
        gadget,
        "--cells",
        "40",
        "-o",
        tmp_path / "grid.h5",
    ]
    subprocess.run(command, check=True, env=os.environ | {"NUMBA_NUM_THREADS": "1"})
    assert_same(prepare(gadget, 40, refine=2), lyamap.read(tmp_path / "grid.h5"), 0)
