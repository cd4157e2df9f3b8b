"""Each code's own output. The mean fluxes are from a direct Voigt sum, made without lyamap."""

import shutil

import h5py
import numpy as np
import pytest
from helpers import FIXTURES

import lyamap
from lyamap import InputError

FOLDER = FIXTURES / "snapshots"


@pytest.mark.parametrize(
    ("name", "mean_flux"),
    [
        ("gadget4", 0.8289),
        ("gadget4-recompressed-blosc", 0.8289),
        ("arepo", 0.8611),
        ("swift", 0.8048),
        ("gizmo-mpc", 0.8505),
    ],
)
def test_hydrodynamic_snapshots(name, mean_flux):
    grid = lyamap.prepare(FOLDER / f"{name}.hdf5", 16)
    assert grid.box.size == pytest.approx(
        [10] * 3, rel=1e-5
    ) and grid.cosmology == lyamap.Cosmology(0.308, 0.678, 0.0482)
    assert grid.mean("flux_redshift") == pytest.approx(mean_flux, abs=3e-4)
    one_each = lyamap.prepare(FOLDER / f"{name}.hdf5", 96, gas=False, window="ngp")
    assert np.sqrt(
        np.mean(one_each["dm_density"] * one_each["dm_velocity_z"] ** 2)
    ) == pytest.approx(61, abs=3)


@pytest.mark.parametrize(
    ("name", "side", "hubble"), [("noh73", 73, 0.73), ("intcoords", 100, 0.678)]
)
def test_gadget_4_without_h_or_with_integer_coordinates(name, side, hubble):
    grid = lyamap.prepare(FOLDER / f"gadget4-{name}-dm.hdf5", 4)
    assert (grid.box.size[0], grid.cosmology.hubble) == pytest.approx((side, hubble), rel=1e-5)
    assert grid.attributes["omega_dm_on_grid"] == pytest.approx(0.308, rel=1e-3)
    assert 0.01 < grid["dm_density"].std() < 0.2


def test_other_formats_are_named_with_a_converter(tmp_path):
    with pytest.raises(InputError, match=r"(?s)Gadget's binary format.*Convert"):
        lyamap.prepare(FOLDER / "gadget4-noh73-dm.bin", 4)
    (tmp_path / "Header").mkdir()
    (tmp_path / "Header/attr-v2").touch()
    with pytest.raises(InputError, match=r"(?s)MP-Gadget.*convert_bigfile"):
        lyamap.prepare(tmp_path, 4)


def test_gizmo_with_grackle_and_another_kernel(tmp_path):
    with h5py.File(
        shutil.copyfile(FOLDER / "gizmo-mpc.hdf5", tmp_path / "simba.hdf5"), "r+"
    ) as file:
        file["PartType0/NeutralHydrogenAbundance"][...] *= 0.76
        file["PartType0/GrackleHI"] = file["PartType0/NeutralHydrogenAbundance"][...]
        file["Header"].attrs["Kernel_Function_ID"] = 5
        file["PartType0/SmoothingLength"][...] *= np.sqrt(
            (3 / 40) / (7 / 135)
        )  # the two splines' variances
    assert lyamap.prepare(tmp_path / "simba.hdf5", 16).mean("flux_redshift") == pytest.approx(
        0.8505, abs=3e-4
    )
