"""Models that span redshifts, calibration, and the ready model."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import FIXTURES, needs_shared, nyx, yardstick

import lyamap
from lyamap import Forest, InputError


def matter(redshift, box=100, cells=64, **settings):
    return lyamap.evolve(box=box, cells=cells, redshift=redshift, seed=3, **settings)


@pytest.fixture(scope="module")
def ready():
    return lyamap.read("forest")


@pytest.mark.parametrize("redshift, box", [(2.45, 50), (3.45, 100)])
def test_the_ready_model_has_the_real_forests_flux_between_its_calibrations(ready, redshift, box):
    dark = [matter(redshift, box, fixed=True, paired=paired) for paired in (False, True)]
    found = lyamap.validate_forest([ready.paint(one, seed=1) for one in dark]).ratios
    assert found["mean_flux"] == pytest.approx(1, abs=0.005)
    np.testing.assert_allclose([found["power_across"][2:], found["power_along"][2:]], 1, atol=0.07)


def test_calibration_meets_a_users_forest_and_its_file_records_that(ready, tmp_path):
    target = Forest(bias=-0.15, beta=1.2, mean_flux=0.78)
    dark = [matter(2.33, fixed=True, paired=paired) for paired in (False, True)]
    lyamap.write(lyamap.calibrate(ready, target, dark_matter=dark, seed=1), tmp_path / "own.h5")
    model = lyamap.read(tmp_path / "own.h5")
    assert Forest(**{**model.settings["calibration"]["forest"], "tables": ()}) == target
    assert abs(model.calibrations[0].errors).max() < 0.1
    assert (model.redshift_range(), model.cell_sizes) == ((2.33, 2.33), [(1.5625,) * 3])

    mocks = [model.paint(one, seed=2) for one in dark]
    found = lyamap.validate_forest(mocks, dark_matter=dark, forest=target).ratios
    assert np.mean([mock.mean("flux_redshift") for mock in mocks]) == pytest.approx(0.78, abs=0.002)
    np.testing.assert_allclose([found["power_across"], found["power_along"]], 1, atol=0.06)
    assert found["bias"] == pytest.approx(1, abs=0.12)
    plain = replace(model, calibrations=()).paint(dark[0], seed=2)
    fluxes = (one["flux_redshift"].ravel() for one in (plain, mocks[0]))
    assert np.corrcoef(*fluxes)[0, 1] > 0.9
    np.testing.assert_array_equal(plain["hi_density"], mocks[0]["hi_density"])


def test_an_uncalibrated_model_is_seen_to_miss_the_real_forest():
    dark = matter(2, 50)
    mock = lyamap.read(FIXTURES / "version_1" / "pm-z2.h5").paint(dark, seed=1)
    assert lyamap.validate_forest(mock).ratios["power_along"][1] < 0.8


def test_what_cannot_be_calibrated_or_painted_is_refused(ready, models):
    with pytest.raises(InputError, match="too far"):
        lyamap.calibrate(ready, redshifts=[4.5])
    with pytest.raises(InputError, match="`dark_matter`"):
        lyamap.calibrate(models["fgpa"])
    with pytest.raises(InputError, match=r"calibrated at redshift 2 to 3\.6"):
        ready.paint(matter(3.8, 25, 32))
    with pytest.raises(InputError, match=r"0\.7812 or 1\.562 Mpc/h"):
        ready.paint(matter(3, 32, 32))


@pytest.mark.parametrize("method", ["neural-bam", "hydro-bam", "fgpa"])
def test_a_model_of_two_redshifts_interpolates_the_optical_depth(small, quickly, tmp_path, method):
    """The later reference has twice the optical depth, and its HI is in another unit."""
    fields = {**small.fields, "flux_real": small["flux_real"] ** 2}
    fields["hi_density"] = small["hi_density"] / 100
    later = replace(small, fields=fields, redshift=3.0)
    lyamap.write(lyamap.train([later, small], method, space="real", seed=1), tmp_path / "model.h5")
    model = lyamap.read(tmp_path / "model.h5")

    def mean_flux(redshift):
        grid = replace(small, redshift=redshift)
        return model.paint(grid, seed=2, any_dark_matter=True).mean("flux_real")

    expected = [np.mean(small["flux_real"] ** power) for power in (1, 2**0.5, 2)]
    np.testing.assert_allclose([mean_flux(z) for z in (2, 2.5, 3)], expected, atol=0.012)


@needs_shared
def test_box_b_between_the_redshifts_of_box_a():
    model = lyamap.train([lyamap.read(nyx(f"grid_a_z{z}")) for z in (2.0, 3.0)], seed=1)
    truth = lyamap.read(nyx("grid_b_z2.5"))
    mocks = [model.paint(truth, seed=seed)["flux_redshift"] for seed in range(4)]
    scores = yardstick().score_mocks(truth["flux_redshift"], mocks, 50.0)
    assert abs(scores["monopole"][1:]).max() < 0.04 and scores["bispectrum"] < 0.12
