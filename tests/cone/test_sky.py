"""Light cones' folders, and mock surveys of them."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from helpers import SHARED, needs_shared
from scipy.ndimage import gaussian_filter1d
from scipy.special import voigt_profile

import lyamap
from lyamap.cli import run
from lyamap.forest.fits import PLANCK
from lyamap.io import quickquasars as files
from lyamap.io.cone_folder import ConeFolder
from lyamap.numerics.threads import limited_to
from lyamap.survey.damping import DampingWings
from lyamap.workflows import cone_plan

SKY = {"density": 400, "seed": 7}
CLEAN = {"snr_min": 1e5, "snr_max": 1e5, "continuum_modes": 0, "spacing": 6.2}


def skewers_in(folder):
    first, *rest = map(files.read_skewers, files.transmission_files(folder).values())
    for part in rest:
        first = first.followed_by(part)
    return first[np.argsort(first.quasars.id)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cone") / "sky"
    line = f"lightcone --centre 0 0 --radius 1 --density 400 --seed 7 -o {folder}"
    with pytest.raises(SystemExit, match="0"):
        run(line.split())
    return folder


@pytest.fixture(scope="module")
def skewers(folder):
    return skewers_in(folder)


def test_the_quasars_have_their_counts_and_the_forest_its_mean_and_power(skewers):
    quasars, z = skewers.quasars, skewers.wavelength / 1215.67 - 1
    assert len(quasars) == pytest.approx(400 * np.pi, rel=0.15)
    assert np.mean(quasars.redshift > 2.1) == pytest.approx(0.66, abs=0.07)
    assert np.hypot((quasars.ra + 180) % 360 - 180, quasars.dec).max() < 1.001
    speed = 3e5 * (quasars.redshift - quasars.cosmological_redshift) / (1 + quasars.redshift)
    assert 100 < np.sqrt(np.mean(speed**2)) < 350
    assert np.all(skewers.alpha[z > quasars.redshift[:, None] + 1e-9] == 1)

    part = np.ix_(quasars.redshift > 2.5, abs(z - 2.3) < 0.15)
    mean = np.exp(-2.46e-3 * (1 + z[part[1]]) ** 3.62)
    assert np.mean(skewers.alpha[part] / mean) == pytest.approx(1, abs=0.02)
    flux = skewers.alpha[part] * skewers.metals[part] / mean
    step = 299792.458 * 0.2 / (1215.67 * 3.3)
    k = 2 * np.pi * np.fft.rfftfreq(flux.shape[1], step)
    power = np.mean(abs(np.fft.rfft(flux / flux.mean())) ** 2, axis=0) * step / flux.shape[1]
    for band in ((k > 0.002) & (k < 0.008), (k > 0.008) & (k < 0.025)):
        expected = lyamap.Forest().power_1d(k[band], 2.3).sum()
        assert power[band].sum() == pytest.approx(expected, rel=0.12)


def test_lyman_beta_and_silicon_lie_at_their_own_wavelengths(skewers):
    row, wavelength = np.argmax(skewers.quasars.redshift), skewers.wavelength
    seen = wavelength[500:3000]

    def correlation(flux, rest):
        source = np.interp(seen * 1215.67 / rest, wavelength, skewers.alpha[row])
        return np.corrcoef(flux[row, 500:3000], source)[0, 1]

    assert correlation(skewers.beta, 1025.72) > 0.8 and correlation(skewers.metals, 1206.5) > 0.5
    assert abs(correlation(skewers.beta, 1035)) < 0.25 and correlation(skewers.metals, 1230) < 0.25


def test_the_files_have_lyacolores_layout(folder, skewers):
    from astropy.units import deg
    from astropy_healpix import HEALPix

    for pixel, path in files.transmission_files(folder).items():
        assert path == folder / f"{pixel // 100}/{pixel}/transmission-16-{pixel}.fits.gz"
    with fits.open(path) as file:
        names = ["METADATA", "WAVELENGTH", "F_LYA", "F_LYB", "F_METALS", "DLA"]
        assert [hdu.name for hdu in file[1:]] == names
        rows, header = file[1].data, file[1].header
        assert (header["HPXNSIDE"], header["HPXPIXEL"], header["HPXNEST"]) == (16, pixel, True)
        found = HEALPix(16, "nested").lonlat_to_healpix(rows["RA"] * deg, rows["DEC"] * deg)
        assert np.all(found == pixel) and file["F_LYB"].shape == (len(rows), 15150)
    master, damped = Table.read(folder / "master.fits", 1), Table.read(folder / "master_DLA.fits")
    assert np.array_equal(master["MOCKID"], skewers.quasars.id)
    assert sorted(damped["DLAID"]) == sorted(set(skewers.absorbers.id))
    assert np.all(damped["Z_DLA_RSD"] < damped["Z_QSO_RSD"]) and 300 < len(damped) < 650
    assert f"{len(master)} quasars" in lyamap.describe(folder)
    assert lyamap.plot(folder).axes[0].get_title() == f"{len(master)} quasars"


def test_a_killed_patch_carries_on_and_agrees_with_another(folder, skewers, tmp_path, monkeypatch):
    shared, patch = shutil.copytree(folder, tmp_path / "sky"), {"centre": (1, 0), "radius": 0.3}
    monkeypatch.setattr(cone_plan, "LARGEST_REGION", 20)
    add, calls = ConeFolder.add, []

    def killed(self, scratch, pixels, made):
        calls.append(pixels)
        if len(calls) == 2:
            raise KeyboardInterrupt
        add(self, scratch, pixels, made)

    monkeypatch.setattr(ConeFolder, "add", killed)
    with pytest.raises(KeyboardInterrupt), limited_to(1):
        lyamap.lightcone(tmp_path / "alone", **patch, **SKY)
    lyamap.lightcone(tmp_path / "alone", **patch, density=400)
    assert calls[0] not in calls[1:]
    alone = skewers_in(tmp_path / "alone")
    both = np.intersect1d(alone.quasars.id, skewers.quasars.id)
    first, second = (one[np.isin(one.quasars.id, both)] for one in (alone, skewers))
    assert 20 < len(both) < len(alone.quasars) - 20
    for name in ("alpha", "beta", "metals"):
        assert np.array_equal(getattr(first, name), getattr(second, name))
    assert np.array_equal(first.absorbers.redshift, second.absorbers.redshift)

    monkeypatch.undo()
    joined = lyamap.lightcone(shared, **patch, **SKY)
    everyone = np.union1d(alone.quasars.id, skewers.quasars.id)
    assert np.array_equal(skewers_in(shared).quasars.id, everyone)
    assert joined.quasars == len(everyone)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"seed": 8}, "another sky: seed"),
        ({"density": 1e6}, "density"),
        ({"radius": None}, "where on the sky"),
        ({"centre": (0, 91)}, "declination"),
        ({"nside": 12}, "power of 2"),
        ({"memory": "100MB", "radius": 2}, "budget"),
        ({"model": "forest"}, "skewer"),
        ({"radius": 180, "density": 20_000, "nside": 128, "overwrite": True}, "disk"),
    ],
)
def test_a_refused_run_changes_nothing(folder, changes, words):
    def state():
        return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}

    before = state()
    with pytest.raises(lyamap.InputError, match=words):
        lyamap.lightcone(folder, **{"centre": (0, 0), "radius": 1, **SKY, **changes})
    assert state() == before


def test_somebody_elses_catalogue_is_not_replaced(tmp_path):
    (tmp_path / "master.fits").write_text("mine")
    with pytest.raises(lyamap.InputError, match=r"master\.fits"):
        lyamap.lightcone(tmp_path, centre=(0, 0), radius=0.1, overwrite=True)
    assert (tmp_path / "master.fits").read_text() == "mine"


def test_a_catalogue_sees_the_same_sky_and_takes_a_real_surveys_noise(folder, skewers, tmp_path):
    drawn = skewers[abs(skewers.quasars.redshift - 2.4) < 0.1]
    columns = {name: getattr(drawn.quasars, name) for name in ("ra", "dec", "redshift", "id")}
    Table(columns).write(tmp_path / "quasars.fits")
    lyamap.lightcone(tmp_path / "own", quasars=tmp_path / "quasars.fits", seed=7)
    own = skewers_in(tmp_path / "own")
    assert np.array_equal(own.quasars.id, drawn.quasars.id)
    assert np.std(own.alpha - drawn.alpha) < 0.1 * np.std(drawn.alpha)

    real = lyamap.observe_cone(tmp_path / "own", "pfs", spacing=20, seed=1)
    real = real.select(np.arange(len(real.delta)) % 50 > 4)
    mock = lyamap.observe_cone(tmp_path / "own", real, seed=2)
    assert np.allclose(mock.position, real.position) and np.array_equal(mock.sigma, real.sigma)
    quiet = real.sigma < 0.3
    assert np.corrcoef(mock.delta[quiet], real.delta[quiet])[0, 1] > 0.3  # 0 if they were unrelated


def test_pixels_are_the_skewers_through_the_resolution(folder, skewers):
    survey = lyamap.observe_cone(folder, "desi", metals=False, seed=1, **CLEAN)
    redshift = survey.frame.to_sky(survey.position)[2]
    line = np.argmin(abs(survey.columns["source_redshift"] - 2.5))
    own = (survey.sightline == line) & (abs(redshift - 2.3) < 0.05)
    flux = skewers.alpha[np.searchsorted(skewers.quasars.id, survey.columns["id"][line])]
    smooth = gaussian_filter1d(flux, 0.5 / PLANCK.length_per_angstrom(2.3) / 0.2)
    smooth = np.convolve(smooth, [1 / 8, 1 / 4, 1 / 4, 1 / 4, 1 / 8], "same")
    expected = np.interp(1215.67 * (1 + redshift[own]), skewers.wavelength, smooth)
    found = (1 + survey.delta[own]) * np.exp(-2.46e-3 * (1 + redshift[own]) ** 3.62)
    assert own.sum() > 100 and np.allclose(found, expected, atol=0.015)


def test_the_mean_allows_for_metals_and_absorbers_and_masks_leave_gaps(folder):
    plain = lyamap.observe_cone(folder, metals=False, seed=1, **CLEAN)
    kept, masked = (
        lyamap.observe_cone(folder, absorbers=name, seed=1, **CLEAN) for name in ("kept", "masked")
    )
    for survey in (kept, masked):
        assert survey.delta.mean() == pytest.approx(plain.delta.mean(), abs=0.008)
    assert (
        len(kept.delta) == len(plain.delta) and 0.93 < len(masked.delta) / len(kept.delta) < 0.995
    )


def test_damping_wings_are_those_of_a_voigt_profile():
    redshift = np.linspace(2.3, 2.7, 4001)
    for log_column in (19.0, 21.0):
        frequency = 2.99792458e18 / 1215.67 * (3.5 / (1 + redshift) - 1)
        profile = voigt_profile(frequency, 20e13 / 1215.67 / np.sqrt(2), 6.265e8 / (4 * np.pi))
        expected = np.exp(-0.02654 * 0.4164 * 10**log_column * profile)
        wings = DampingWings(np.arange(1), np.array([2.5]), np.array([log_column]))
        assert np.allclose(wings.profiles(redshift)[0], expected, atol=0.015)


def test_the_command_streams_the_same_survey_with_its_noise_and_spacing(folder, tmp_path):
    with pytest.raises(SystemExit, match="0"):
        run(["observe", str(folder), "--seed", "1", "-o", str(tmp_path / "desi.h5")])
    written = lyamap.read(tmp_path / "desi.h5")
    with limited_to(1):
        survey = lyamap.observe_cone(folder, seed=1)
    assert np.array_equal(written.delta, survey.delta) and written.continuum_modes == 2
    assert np.allclose(written.frame.to_sky(written.position), survey.frame.to_sky(survey.position))
    noisy = survey.sigma > 1.2
    assert np.std(survey.delta[noisy] / survey.sigma[noisy]) == pytest.approx(1.02, abs=0.03)
    crossing = abs(survey.columns["source_redshift"] - 2.593) < 0.264
    assert np.sqrt(np.pi * 67.7**2 / crossing.sum()) == pytest.approx(12, rel=0.15)
    with pytest.warns(lyamap.LyamapWarning, match="all are observed"):
        lyamap.observe_cone(folder, "tmt", pixel=10, seed=1)


def test_another_programs_folder_is_observed_about_its_own_mean(skewers, tmp_path):
    darker = replace(skewers, alpha=skewers.alpha**2, metals=np.ones_like(skewers.metals))
    files.write_skewers(tmp_path / files.transmission_name(4, 1), darker, {})
    survey = lyamap.observe_cone(tmp_path, seed=1, **CLEAN | {"spacing": 8})
    assert abs(survey.delta.mean()) < 0.01
    crossing = abs(survey.columns["source_redshift"] - 2.593) < 0.264
    assert np.sqrt(np.pi * 67.7**2 / crossing.sum()) == pytest.approx(8, rel=0.15)


@needs_shared
def test_a_cone_is_observed_like_eboss(folder):
    real = lyamap.ingest(SHARED / "data/eboss/delta-19.fits.gz")
    mock = lyamap.observe_cone(folder, real, seed=1)
    assert np.isin(mock.sigma, real.sigma).all() and mock.continuum_modes == real.continuum_modes
    assert mock.pixel_length == pytest.approx(real.pixel_length, rel=0.05)
    assert mock.count < 150
