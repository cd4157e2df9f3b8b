"""`prepare` feeds the other commands, and its refusals name the file, value and remedy."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from snapshot_files import mesh_fields, write_gadget, write_nyx, write_swift, zeldovich

import lyamap

RAW = "--box 8 --redshift 2 --order xyz"


@pytest.fixture(scope="module")
def kinds():
    return zeldovich(8, 8.0)


@pytest.fixture
def snapshots(tmp_path, kinds):
    fields = mesh_fields((8, 8, 8))
    write_nyx(tmp_path / "nyx.h5", fields, 8.0)
    write_gadget(tmp_path / "gadget.h5", kinds, 8.0)
    write_gadget(tmp_path / "part.0.h5", kinds, 8.0, files=2)
    write_swift(tmp_path / "swift.h5", kinds, 8.0)
    density = fields["dark_matter_density"]
    density.tofile(tmp_path / "raw.bin")
    density.astype(">f4").tofile(tmp_path / "big.bin")
    arrays = {
        "good": density,
        "flat": density[0],
        "nan": density * np.nan,
        "short": density[1:],
        "log": density - 3,
    }
    for name, values in (
        arrays | {"complex": 1j * density, "objects": density.astype(object)}
    ).items():
        np.save(tmp_path / f"{name}.npy", values)
    with (tmp_path / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (10**5,) * 3}
        )


def test_a_snapshot_trains_a_model_that_paints_a_dark_matter_snapshot(command, tmp_path):
    kinds = zeldovich(24, 20.0)
    write_gadget(tmp_path / "hydro.hdf5", kinds, 20.0)
    write_swift(tmp_path / "nbody.hdf5", {1: kinds[1]}, 20.0)
    assert "Mean flux 0.8000" in command(
        "prepare hydro.hdf5 --cells 24 --mean-flux 0.8 -o hydro.h5"
    )
    command("prepare nbody.hdf5 --cells 24 -o nbody.h5")
    command("train hydro.h5 --method fgpa --seed 1 -o model.h5")
    command("paint model.h5 nbody.h5 --seed 1 -o mock.h5")
    mock, truth = (lyamap.read(name)["flux_redshift"].ravel() for name in ("mock.h5", "hydro.h5"))
    assert np.corrcoef(mock, truth)[0, 1] > 0.8


def test_raw_options_reach_the_grid(command, snapshots):
    command(
        "prepare raw.bin --box 8,8,16 --redshift 2 --order xyz --shape 4 8 16 --omega-m 0.25 "
        "--cells 8 -o out.h5"
    )
    grid = lyamap.read("out.h5")
    assert (grid.box, grid.cosmology.omega_m) == (lyamap.Box((8, 8, 16), (4, 4, 8)), 0.25)


def test_gas_velocity_stands_in_for_dark_matter_s_with_a_note(command, snapshots):
    change("native_fields/particle_vz", lambda _: None)("nyx.h5")
    assert "stands in" in command("prepare nyx.h5 --cells 4 -o out.h5")
    assert "dm_velocity_z" in lyamap.read("out.h5")


def change(name, make):
    def apply(path):
        with h5py.File(path, "a") as file:
            if (values := make(file.pop(name)[()])) is not None:
                file[name] = values

    return apply


def times(name, factor):
    return change(name, lambda values: values * factor)


def header(group, **values):
    def apply(path):
        with h5py.File(path, "a") as file:
            file[group].attrs.update(values)

    return apply


def claim(name, shape, link=None):
    def apply(path):
        with h5py.File(path, "a") as file:
            del file[name]
            if link is None:
                file.create_dataset(name, shape, "f4", chunks=True)
            else:
                layout = h5py.VirtualLayout(shape, "f4")
                layout[...] = h5py.VirtualSource(link, name, shape)
                file.create_virtual_dataset(name, layout)

    return apply


def keep(fraction):
    return lambda path: Path(path).write_bytes(
        Path(path).read_bytes()[: int(fraction * Path(path).stat().st_size)]
    )


CASES = [
    ("absent.h5", None, "does not exist"),
    ("nyx.h5", keep(0.5), "truncated"),
    ("nyx.h5", keep(0), "not HDF5"),
    ("nyx.h5", lambda path: h5py.File(path, "w").close(), "neither a Header"),
    ("nyx.h5", times("native_fields/temperature", np.nan), "NaN"),
    ("nyx.h5", times("native_fields/temperature", 1e-4), "mean temperature"),
    ("nyx.h5 --mean-flux 0.8", times("native_fields/baryon_density", 1e-29), "mean of 1e-29"),
    ("nyx.h5", times("native_fields/baryon_density", 1e11), "over its mean"),
    ("nyx.h5", times("native_fields/dark_matter_density", 0), "mean of 0"),
    ("nyx.h5", change("native_fields/baryon_density", lambda v: v - 1), "overdensity"),
    ("nyx.h5", times("native_fields/velocity_z", 1e5), "--velocity-unit"),
    ("nyx.h5", times("native_fields/particle_vz", 300), "rms of"),
    ("nyx.h5 --velocity-unit cm/s", None, "rms of 0.00"),
    ("nyx.h5", header("native_fields/velocity_z", units="knots"), "knots"),
    ("nyx.h5", change("native_fields/temperature", lambda v: v[1:]), "(7, 8, 8)"),
    ("nyx.h5", change("native_fields/temperature", lambda v: v.astype("S4")), "real numbers"),
    ("nyx.h5", change("native_fields/velocity_z", lambda _: None), "no gas_velocity_z"),
    ("nyx.h5", claim("native_fields/temperature", (50_000,) * 3), "holds no data"),
    ("nyx.h5", header("domain", shape=[50_000] * 3), "50000"),
    ("nyx.h5", header("domain", size=[2.5e25] * 3), "2.5e+25"),
    ("nyx.h5", header("universe", redshift=-1.0), "redshift is -1"),
    ("nyx.h5", header("universe", hubble=68.5), "68.5"),
    ("nyx.h5", header("universe", omega_l=0.0), "flat"),
    ("nyx.h5", header("universe", omega_b=0.0), "omega_b"),
    ("nyx.h5 --cells 9", None, "--cells 8 or fewer"),
    ("nyx.h5 --hi snapshot", None, "no neutral hydrogen"),
    ("nyx.h5 --mean-flux 0.9999999", None, "no factor"),
    ("nyx.h5 --mean-flux 0.8 --no-gas", None, "no gas"),
    ("nyx.h5 --pixel 0.1", header("domain", size=[1e4] * 3), "pixels"),
    (f"nyx.h5 {RAW}", None, "describes itself"),
    ("part.0.h5", None, "part.1.h5 is missing"),
    ("part.0.h5", header("Header", NumFilesPerSnapshot=2**31 - 1), "part.1.h5 is missing"),
    ("gadget.h5", keep(0.7), "truncated"),
    ("gadget.h5", header("Header", NumFilesPerSnapshot=4), "no number"),
    ("gadget.h5", header("Header", NumPart_Total_HighWord=[0, 9, 0, 0, 0, 0]), "38654706176"),
    ("gadget.h5", header("Header", BoxSize=8.0), "--length-unit"),
    ("gadget.h5", header("Header", BoxSize=np.nan), "nan"),
    ("gadget.h5", header("Header", BoxSize=[8e3, 8e3]), "three lengths"),
    ("gadget.h5", header("Header", UnitMass_in_g=1.989e33), "weighs 8.43e-11"),
    ("gadget.h5", header("Header", UnitLength_in_cm=0.0), "UnitLength_in_cm is 0"),
    ("gadget.h5", header("Header", MassTable=np.zeros(6)), "no Masses"),
    ("gadget.h5 --length-unit kpc", None, "weighs"),
    ("gadget.h5", times("PartType1/Coordinates", 1e-3), "one unit"),
    ("gadget.h5", times("PartType1/Coordinates", 1e3), "one unit"),
    ("gadget.h5", times("PartType1/Coordinates", np.nan), "NaN"),
    ("gadget.h5", times("PartType1/Velocities", 1e5), "--velocity-unit"),
    ("gadget.h5", change("PartType0/Velocities", np.transpose), "(3, 512)"),
    ("gadget.h5", times("PartType0/SmoothingLength", 0), "smoothing length"),
    ("gadget.h5", times("PartType0/SmoothingLength", 1e3), "smoothing length"),
    ("gadget.h5", times("PartType0/InternalEnergy", -1), "negative"),
    ("gadget.h5", times("PartType0/InternalEnergy", 1e10), "internal energies"),
    ("gadget.h5", times("PartType0/NeutralHydrogenAbundance", 0), "--hi equilibrium"),
    ("gadget.h5 --hi equilibrium", times("PartType0/Density", 1e9), "density"),
    ("gadget.h5 --hi equilibrium", times("PartType0/Density", 1e-9), "density"),
    ("gadget.h5", change("PartType0/InternalEnergy", lambda _: None), "no InternalEnergy"),
    ("gadget.h5", claim("PartType1/Coordinates", (10**13, 3)), "holds no data"),
    ("gadget.h5 --cells 100000", None, "fewer --cells"),
    (
        "swift.h5",
        claim("PartType0/Masses", (512,), "swift.7.hdf5"),
        "swift.7.hdf5, which is missing",
    ),
    ("swift.h5", header("PartType1/Velocities", **{"a-scale exponent": 1e9}), "a-scale exponent"),
    ("raw.bin", None, "--box"),
    ("raw.bin --box 8 --redshift 2", None, "--order"),
    (f"raw.bin {RAW}", keep(0.9), "1843 bytes"),
    (f"raw.bin {RAW} --field dm_velocity_z=short.npy", None, "(7, 8, 8)"),
    (f"raw.bin {RAW} --field dm_velocity_z=absent.npy", None, "absent.npy does not exist"),
    (f"raw.bin {RAW} --field speed=good.npy", None, "no field 'speed'"),
    (f"big.bin {RAW}", None, "big-endian"),
    (f"good.npy {RAW}", keep(0.5), "truncated"),
    (f"huge.npy {RAW}", None, "truncated"),
    (f"objects.npy {RAW}", None, "damaged"),
    (f"flat.npy {RAW}", None, "(8, 8)"),
    (f"nan.npy {RAW}", None, "nan"),
    (f"log.npy {RAW}", None, "neither a density"),
    (f"complex.npy {RAW}", None, "complex"),
]


@pytest.mark.parametrize(("line", "spoil", "words"), CASES)
def test_a_bad_snapshot_is_refused(command, snapshots, line, spoil, words):
    path = line.split()[0]
    if spoil:
        spoil(path)
    message = command(f"prepare --cells 4 -o out.h5 {line}", 2)
    assert path in message and words in message
    assert not Path("out.h5").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--cells 0", "cells is 0"),
        ("--mean-flux 87", "87"),
        ("--mean-flux nan", "nan"),
        ("--axis w", "x, y, z"),
        ("--window sph", "ngp, cic, tsc"),
        ("--photoionisation 1.2", "1e-12"),
        ("--refine 1000000", "1 to 32"),
        ("--pixel 0", "pixel is 0"),
        ("--box eight --redshift 2 --order xyz", "eight"),
        ("-o nyx.h5 --overwrite", "both an input and the output"),
    ],
)
def test_a_bad_setting_is_refused(command, snapshots, options, words):
    assert words in command(f"prepare nyx.h5 --cells 4 -o out.h5 {options}", 2)
