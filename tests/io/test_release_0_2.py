"""The kinds of file that 0.2.0 added, which every release must read. Never write them again.

`test_fixtures.py` checks that the single HDF5 files lose nothing when they are read.
"""

import json
import shutil

import h5py
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from helpers import FROZEN

import lyamap
from lyamap.io import quickquasars
from lyamap.io.cone_folder import read_cosmology, transmissions


def test_a_light_cone_holds_what_astropy_finds_in_it():
    (path,) = transmissions(FROZEN / "sky").values()
    skewers = quickquasars.read_skewers(path)
    with fits.open(path) as file:
        arrays = skewers.wavelength, skewers.alpha, skewers.beta, skewers.metals
        for name, values in zip(("WAVELENGTH", "F_LYA", "F_LYB", "F_METALS"), arrays, strict=True):
            assert np.array_equal(values, file[name].data)
        assert np.array_equal(skewers.quasars.redshift, file["METADATA"].data["Z"])
        assert np.array_equal(skewers.absorbers.log_column, file["DLA"].data["N_HI_DLA"])
    quasars, absorbers = quickquasars.read_masters(FROZEN / "sky")
    assert (len(quasars), len(absorbers)) == (10, 4)
    for listed, own in ((quasars, skewers.quasars), (absorbers, skewers.absorbers)):
        assert all(np.array_equal(values, vars(own)[name]) for name, values in vars(listed).items())
    assert read_cosmology(FROZEN / "sky") == lyamap.Cosmology(0.3152, 0.6736, 0.0493)


def test_a_light_cone_gives_the_survey_that_it_gave():
    old = lyamap.read(FROZEN / "survey.h5")
    new = lyamap.observe_cone(FROZEN / "sky", spacing=6, pixel=8, absorbers="masked", seed=1)
    assert np.array_equal(new.columns["id"], old.columns["id"]) and old.continuum_modes == 2
    assert np.allclose(new.frame.to_sky(new.position), old.frame.to_sky(old.position))
    assert np.allclose(new.delta, old.delta, atol=1e-4)


def test_correlations_are_replaced_by_files_with_all_of_their_columns(tmp_path):
    folder = shutil.copytree(FROZEN / "correlations", tmp_path / "correlations")
    found = lyamap.correlate(FROZEN / "sky", bin_size=10, r_max=20)
    lyamap.write_correlations(found, folder, overwrite=True)
    for name in ("auto.csv", "cross.csv", "power_1d.csv", "cf.fits", "xcf.fits"):
        options = {"hdu": "COR"} if name.endswith("fits") else {}
        old, new = (Table.read(one / name, **options) for one in (FROZEN / "correlations", folder))
        assert all(np.allclose(new[key], old[key], rtol=1e-3, atol=1e-6) for key in old.colnames)
    old = json.loads((FROZEN / "correlations" / "correlate.json").read_text())
    assert old.keys() <= json.loads((folder / "correlate.json").read_text()).keys()


def test_an_ensemble_of_light_cones_opens_and_is_rebuilt_from_its_members(tmp_path):
    folder = shutil.copytree(FROZEN / "ensemble", tmp_path / "ensemble")
    old = lyamap.read(folder / "ensemble.h5")
    with h5py.File(folder / "ensemble.h5") as file:
        for name in ("r", "k", "redshift", "members", "own_variance", "mean", "covariance"):
            assert np.allclose(getattr(old, name), file[name][()], atol=0, equal_nan=True)
        assert old.bins.keys() == file["bins"].keys()
    (folder / "ensemble.h5").unlink()
    sky = {"centre": (45, 20), "radius": 0.1, "density": 300, "model": FROZEN / "skewers.h5"}
    new = lyamap.cone_ensemble(folder, count=2, survey="none", bin_size=10, r_max=20, **sky)
    assert np.array_equal(new.members, old.members) and new.statistic == old.statistic
    assert np.array_equal(new.bins["cross"], old.bins["cross"], equal_nan=True)


def test_a_calibrated_model_paints_what_it_painted_between_its_redshifts():
    mock = lyamap.read(FROZEN / "mock.h5")
    painted = lyamap.read(FROZEN / "calibrated.h5").paint(mock, seed=1, any_dark_matter=True)
    assert np.std(painted["flux_redshift"] - mock["flux_redshift"]) < 1e-3


@pytest.mark.parametrize("name", ["galaxies.fits", "protoclusters.fits", "masses.ecsv"])
def test_a_catalogue_opens_with_every_column_and_setting(name):
    plain, table = Table.read(FROZEN / name), lyamap.read(FROZEN / name)
    assert len(table) and table.colnames == plain.colnames
    assert all(np.array_equal(table[key], plain[key]) for key in plain.colnames)
    assert table.meta == {key.lower(): value for key, value in plain.meta.items()}


def test_a_map_and_the_matter_give_the_protoclusters_and_masses_that_they_gave():
    found = lyamap.find_protoclusters(lyamap.read(FROZEN / "map.h5"), peak=2, contour=1.5)
    masses = lyamap.matter_masses(*(lyamap.read(FROZEN / f"{n}.h5") for n in ("matter", "regions")))
    for new, name in ((found, "protoclusters.fits"), (masses, "masses.ecsv")):
        old = Table.read(FROZEN / name)
        assert all(np.allclose(new[key], old[key], rtol=1e-3) for key in old.colnames)
