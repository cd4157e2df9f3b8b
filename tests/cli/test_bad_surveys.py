"""Bad input to the commands for light cones, correlations, the matter and its masses."""

import gzip
import json
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table
from helpers import FROZEN

import lyamap
from lyamap.io import quickquasars

TRANSMISSION = Path("sky/0/48/transmission-16-48.fits.gz")
PATCH = "--centre 45 20 --radius 1"
TABLES = {
    "one.csv": "x,y,z\n1,2,3\n",
    "angles.txt": "180 30\n181 31\n",
    "blank_pixel.csv": "pixel\nn/a\n1782\n",
    "near.csv": "ra,dec,z\n180,30,0.3\n",
    "opaque.csv": "z,mean_flux\n2,0.0001\n3,0.00001\n",
    "half.csv": "sightline,depth_min\n1,10\n",
    "unknown.csv": "sightline,wave_min,wave_max\n1,4000,4010\n",
    "fraction.csv": "sightline\n1.5\n",
    "sky.csv": "ra,dec,redshift\n150,2,2.3\n",
    "nothing.csv": "\n",
    "nul.csv": "x,y,z,survey\n1,2,3,A\0B\n4,5,6,C\n",
    "column.csv": "id,redshift,log_column\n627515842487552,-99,20.5\n",
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, small):
    folder = tmp_path_factory.mktemp("inputs")
    for name, text in TABLES.items():
        (folder / name).write_text(text)
    lyamap.write(small, folder / "grid.h5")
    lyamap.write(lyamap.observe(small, spacing=5, seed=1), folder / "box.h5")
    return folder


@pytest.fixture
def linked(command, inputs):
    """The inputs and the frozen files, in the test's folder."""
    for path in [*inputs.iterdir(), *FROZEN.iterdir()]:
        Path(path.name).symlink_to(path)


@pytest.fixture
def sky(command):
    """A light cone that the test may damage."""
    shutil.copytree(FROZEN / "sky", "sky")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("lightcone --centre 45 20 --radius 1e-9", "less than one quasar"),
        ("lightcone --centre 0 0 --radius 180 --nside 1024", "files. Lower --nside"),
        (f"lightcone {PATCH} --redshift-error 1e9", "0 to 3000 km/s"),
        (f"lightcone {PATCH} --forest opaque.csv", "51 times the measured forest's optical"),
        ("lightcone --footprint angles.txt", "2 columns and no header"),
        ("lightcone --footprint blank_pixel.csv", "no value in row 1"),
        ("lightcone --footprint grid.h5", "It is an HDF5 file"),
        ("lightcone --quasars near.csv", "reach only z = 0.3"),
        ("observe sky --spacing 1e300", "sees no forest"),
        ("observe sky --spacing 1e-300", "at least 1e-6"),
        ("observe sky --resolution-sigma 1e6", "0 to 50 Mpc/h"),
        ("observe sky --continuum-scale 1e300", "0 to 10"),
        ("observe sky --like survey.h5 --survey eboss", "either --survey or --like"),
        ("observe sky --like box.h5", "`lyamap ingest`"),
        ("observe grid.h5 --galaxies out.csv --galaxy-density 1e-12", "less than one galaxy"),
        ("observe grid.h5 --galaxies out.csv --velocity-error 1e300", "0 to 100000 km/s"),
        ("correlate survey.h5 box.h5", "Give it alone"),
        ("correlate survey.h5 --r-max 1e300 --bin-size 1e299", "0 to 5000 Mpc/h"),
        ("correlate survey.h5 --rebin 1e-12", "0.01 to 1000 Angstrom"),
        ("correlate survey.h5 --resolution-sigma 1e9", "0 to 50 Mpc/h"),
        ("correlate survey.h5 --tracers Absorbers", "lists no absorbers"),
        ("ensemble --count 3 --centre 45 20 --radius 1e-6", "less than one quasar"),
        ("matter box.h5 --error-smoothing-sigma 3", "Give --errors too"),
        ("matter box.h5 --galaxies one.csv --velocity-error 1e300", "0 to 100000 km/s"),
        ("matter box.h5 --galaxies one.csv --randoms one.csv", "many more randoms"),
        ("matter box.h5 --galaxies one.csv --randoms sky.csv", "The --randoms of one.csv"),
        ("matter box.h5 --galaxies nul.csv", "NUL bytes"),
        ("matter box.h5 --masks nothing.csv", "It is empty"),
        ("matter box.h5 --masks half.csv", "or one range"),
        ("matter box.h5 --masks unknown.csv", "wave_min is no known range"),
        ("matter box.h5 --masks fraction.csv", "no index"),
        ("matter survey.h5 --absorbers column.csv", "redshift, from 0 to 10"),
        ("export masses.ecsv --to vtk", "no x, y and z"),
        ("export skewers.h5 --to fits", "of the kind skewer-model"),
        ("masses matter.h5 --catalogue one.csv --radius 1e300", "--radius is 1e+300"),
        ("masses matter.h5 --regions map.h5", "has no protocluster"),
        ("masses matter.h5 --regions regions.h5 --radius 3", "Leave out --radius"),
    ],
)
def test_bad_options_and_tables_are_refused(command, linked, line, words):
    message = command(f"{line} -o {'out.csv' if line.startswith('masses') else 'out'}", status=2)
    assert words in message and len(message.splitlines()) <= 2 and not list(Path().glob("out*"))


@pytest.mark.parametrize(
    ("file", "name"),
    [("map.h5", "shuffled_peaks"), ("map.h5", "sightline_ends"), ("matter.h5", "error_falloff")],
)
def test_a_misshapen_attribute_is_named(file, name):
    grid = lyamap.read(FROZEN / file)
    grid = replace(grid, attributes={**grid.attributes, name: [1.0, 2.0, 3.0]})
    with pytest.raises(lyamap.InputError, match=f"{name} of .*{file} is not rows"):
        if file == "map.h5":
            lyamap.find_protoclusters(grid, peak=2, contour=1.5)
        else:
            lyamap.matter_masses(grid, lyamap.read(FROZEN / "regions.h5"))


def test_regions_that_were_interpolated_are_refused():
    regions = lyamap.read(FROZEN / "regions.h5")
    halved = replace(regions, fields={"protocluster": regions["protocluster"] / 2})
    with pytest.raises(lyamap.InputError, match=r"protocluster 0\.5"):
        lyamap.matter_masses(lyamap.read(FROZEN / "matter.h5"), halved)


def cut(path, share):
    content = path.read_bytes()
    path.write_bytes(content[: int(share * len(content))])


def cut_once_unpacked():
    TRANSMISSION.with_suffix("").write_bytes(gzip.decompress(TRANSMISSION.read_bytes()))
    TRANSMISSION.unlink()
    cut(TRANSMISSION.with_suffix(""), 0.6)


def add_a_stray_file():
    Path("sky/0/47").mkdir()
    shutil.copy(TRANSMISSION, "sky/0/47/transmission-16-47.fits.gz")


def with_flux(value):
    skewers = quickquasars.read_skewers(TRANSMISSION)[:1]
    skewers.alpha[0, 7] = value
    quickquasars.write_skewers(TRANSMISSION, skewers, {})


def with_setting(**settings):
    record = json.loads(Path("sky/lightcone.json").read_text())
    record["settings"] |= settings
    Path("sky/lightcone.json").write_text(json.dumps(record))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda: cut(TRANSMISSION, 0.7), "48.fits.gz is truncated"),
        (lambda: cut(TRANSMISSION, 0), "48.fits.gz is truncated"),
        (cut_once_unpacked, "48.fits is truncated"),
        (lambda: with_flux(np.nan), "fluxes run from nan"),
        (lambda: with_flux(40), "to 40. Give the transmission"),
        (lambda: cut(Path("sky/lightcone.json"), 0.5), "lightcone.json is damaged"),
        (lambda: with_setting(omega_m="0.3"), "lightcone.json is damaged"),
        (add_a_stray_file, "not part of the light cone"),
        (lambda: cut(Path("sky/master.fits"), 0.08), "master.fits is truncated"),
    ],
)
def test_a_damaged_light_cone_is_refused(command, sky, damage, words):
    damage()
    message = command("correlate sky --r-max 20 -o out", status=2)
    assert words in message and len(message.splitlines()) <= 2 and not Path("out").exists()


def test_a_light_cones_record_is_not_replaced_by_its_survey(command, sky):
    assert "both an input" in command("observe sky -o sky/lightcone.json --overwrite", status=2)


def test_a_light_cone_is_observed_where_an_interrupt_reaches_it(sky, monkeypatch):
    def interrupted(*_):
        assert threading.current_thread() is threading.main_thread()
        raise KeyboardInterrupt

    monkeypatch.setattr("lyamap.workflows.observe_cone._observed", interrupted)
    with pytest.raises(KeyboardInterrupt):
        lyamap.observe_file("sky", "out.h5", seed=1)
    assert [path.name for path in Path().iterdir()] == ["sky"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"pixels": [48, 49]}, "lacks 1 of its 2 files"), ({"patches": {"a": [48]}}, "unfinished")],
)
def test_an_incomplete_light_cone_is_reported(sky, changes, words):
    record = Path("sky/lightcone.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | changes))
    with pytest.warns(lyamap.LyamapWarning, match=words):
        lyamap.observe_cone("sky", spacing=6, pixel=8, seed=1)


def test_a_warning_is_printed_once_and_names_the_option(command, linked):
    Path("others.csv").write_text("sightline\n99999\n")
    Path("twice.csv").write_text("x,y,z\n1,2,3\n1,2,3\n")
    Table(np.random.default_rng(1).uniform(9, 12, (99, 3)), names=list("xyz")).write("corner.csv")
    tables = "--masks others.csv --galaxies twice.csv --bias 3 --randoms corner.csv"
    message = command(f"matter box.h5 {tables} --periodic -o out", status=2)
    assert message.count("No row of --masks applies") == 1 and "1 repeated position" in message
    assert "lie where there are no --randoms" in message


def test_a_sphere_beyond_a_periodic_box_has_no_mass_and_a_tiny_one_has_its_own():
    matter = lyamap.read(FROZEN / "matter.h5")
    even = {"matter_density": np.full(matter.box.shape, 2.0)}
    matter = replace(matter, box=replace(matter.box, periodic=True), fields=even)
    spheres = Table({"x": [-1, 900, 8], "y": [8] * 3, "z": [8] * 3, "radius": [6, 6, 0.01]})
    across, outside, tiny = lyamap.matter_masses(matter, spheres)
    assert across["volume"] == pytest.approx(4 / 3 * np.pi * 6**3, rel=0.03)
    assert tiny["volume"] == pytest.approx(4 / 3 * np.pi * 0.01**3, rel=0.1)
    assert np.isnan(outside["mass"]) and tiny["density"] == pytest.approx(2)


@pytest.mark.parametrize(
    ("label", "cell"), [("Velocity Error", 120), ("velocity_error [m/s]", 120_000)]
)
def test_galaxies_errors_are_found_in_any_spelling(tmp_path, label, cell):
    (tmp_path / "galaxies.csv").write_text(f"x,y,z,{label}\n1,2,3,{cell}\n4,5,6,\n")
    assert lyamap.read_objects(tmp_path / "galaxies.csv")["velocity_error"].tolist() == [120, None]
