"""Bad input exits 2, names the file, the value and the remedy, and writes nothing."""

import resource
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import lyamap

PAINT, TRAIN, MAP = "paint model.h5 grid.h5", "train grid.h5", "reconstruct survey.h5"


def put(name, value):
    def change(file):
        file[name][(1,) * file[name].ndim] = value

    return change


def attribute(**values):
    return lambda file: file.attrs.update(values)


def swap(name, make):
    def change(file):
        values = make(file.pop(name)[()])
        if values is not None:
            file[name] = values

    return change


def claim_a_huge_grid(file):
    for name in ("dm_density", "dm_velocity_z"):
        del file[name]
        file.create_dataset(name, (50_000,) * 3, "f4", chunks=(8, 8, 8))


CASES = [
    (PAINT, "grid", swap("dm_velocity_z", lambda _: None), ["no dm_velocity_z", "Add"]),
    (TRAIN, "grid", swap("hi_density", lambda _: None), ["no hi_density", "Add"]),
    (PAINT, "grid", put("dm_density", np.nan), ["NaN", "[1, 1, 1]", "Replace"]),
    ("observe grid.h5", "grid", put("flux_redshift", np.inf), ["infinite", "Replace"]),
    (TRAIN, "grid", put("hii_density", -0.25), ["negative value -0.25", "overdensity"]),
    (PAINT, "grid", swap("dm_density", lambda values: 1e10 * values), ["mean of 1e+10", "Divide"]),
    (
        PAINT,
        "grid",
        swap("dm_velocity_z", lambda values: values[1:]),
        ["(23, 20, 27)", "same shape"],
    ),
    (PAINT, "grid", swap("dm_density", lambda values: values[0]), ["(20, 27)", "three axes"]),
    (
        PAINT,
        "grid",
        attribute(box_size=[37.5, 31.25, 42.1875]),
        ["1.562", "0.7812", "48 x 40 x 54 cells"],
    ),
    (PAINT, "grid", attribute(redshift=2.5), ["redshift 2.5", "redshift 2.", "train a model"]),
    (PAINT, "grid", attribute(hubble=68.5), ["68.5", "0.7"]),
    (PAINT, "grid", attribute(format_version=2), ["is 2", "Upgrade"]),
    (PAINT, "grid", lambda file: file.attrs.pop("omega_m"), ["omega_m", "Add"]),
    (PAINT, "grid", lambda file: file.attrs.pop("format"), ["not a lyamap file", "Give a grid"]),
    (PAINT, "grid", claim_a_huge_grid, ["has cells of 0.000375"]),
    ("stats grid.h5 --field dm_density", "grid", claim_a_huge_grid, ["GB", "smaller"]),
    (MAP, "survey", put("sigma", 0), ["sigma has the value 0", "drop"]),
    (MAP, "survey", put("delta", np.nan), ["delta", "NaN"]),
    (MAP, "survey", put("position", 99), ["y = 99", "box_size"]),
    (MAP, "survey", swap("sigma", lambda values: values[1:]), ["sigma", "one row per pixel"]),
    (MAP, "survey", swap("continuum_sigma", lambda values: values[1:]), ["one row per sightline"]),
    (
        MAP,
        "survey",
        swap("continuum_sigma", lambda values: np.c_[values, values]),
        ["one row per sightline"],
    ),
    (MAP, "survey", attribute(mean_flux=1.0), ["mean_flux is 1", "0.8"]),
    (MAP, "survey", attribute(redshift=1e9), ["redshift is 1e+09"]),
    (MAP, "survey", attribute(frame="comoving"), ["frame is damaged"]),
    (MAP, "survey", put("delta", 1e30), ["delta has the value 1e+30"]),
    (TRAIN, "grid", swap("dm_velocity_z", np.zeros_like), ["dm_velocity_z is 0 everywhere"]),
    ("paint grid.h5 model.h5", "grid", None, ["is a grid file", "lyamap train"]),
    ("reconstruct grid.h5", "grid", None, ["is a grid file", "lyamap observe"]),
    ("stats survey.h5", "survey", None, ["is a sightlines file", "Give a grid"]),
    ("stats grid.h5 --field flux", "grid", None, ["no flux;", "flux_redshift"]),
    ("observe grid.h5 --field dm_density", "grid", None, ["not a flux"]),
    ("observe grid.h5 --spacing 1e-6", "grid", None, ["GB", "--spacing"]),
    (f"{MAP} --cell 1e-4", "survey", None, ["GB", "--cell"]),
    ("train absent.h5", "absent", None, ["does not exist"]),
]


@pytest.mark.parametrize(("line", "name", "change", "words"), CASES)
def test_bad_files(command, files, line, name, change, words):
    if change:
        with h5py.File(f"{name}.h5", "r+") as file:
            change(file)
    message = command(f"{line} -o out", status=2)
    assert all(word in message for word in [f"{name}.h5", *words]), message
    assert len(message.splitlines()) <= 2 and not Path("out").exists()


@pytest.mark.parametrize("kept", [0, 0.001, 0.5, 0.99])
@pytest.mark.parametrize(
    ("line", "name"), [(PAINT, "grid.h5"), (PAINT, "model.h5"), (MAP, "survey.h5")]
)
def test_truncated_files(command, files, line, name, kept):
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: int(kept * len(content))])
    assert f"{name} is truncated" in command(f"{line} -o out", status=2)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{MAP} --cell 0", "cell is 0"),
        (f"{MAP} --method wiener --k1 3", "no setting k1"),
        (f"{MAP} --method orca --alpha 0.95", "below the mean flux"),
        (f"{MAP} --tolerance 5", "at most 0.1"),
        (f"{MAP} --device tpu", "cpu, cuda"),
        ("web grid.h5 --smoothing-sigma 1e9", "from 0 to the box's"),
        ("ensemble forest --count 3 --box 25 --k-edges 0.26,0.2601", "the box's modes"),
        ("observe grid.h5 --survey lsst", "pfs, tmt, clamato"),
        ("observe grid.h5 --spacing nan", "spacing is nan"),
        ("stats grid.h5 --k-edges 1,0.5", "rising"),
        ("stats grid.h5 --triangle 3 3", "Nyquist"),
        ("plot grid.h5", ".png"),
        ("voids grid.h5", ".fits"),
        ("web grid.h5 --field dm_velocity_z", "neither a flux nor a density"),
        ("web grid.h5 --void-fraction 22", "between 0 and 1"),
    ],
)
def test_bad_options(command, files, line, words):
    assert words in command(f"{line} -o out", status=2) and not Path("out").exists()


def test_files_are_replaced_only_on_request_and_inputs_never(command, files):
    Path("out").write_text("precious")
    assert (
        "--overwrite" in command(f"{PAINT} -o out", status=2)
        and Path("out").read_text() == "precious"
    )
    assert "both an input" in command(f"{PAINT} -o ./grid.h5 --overwrite", status=2)
    command(f"{PAINT} -o out --overwrite")
    assert h5py.is_hdf5("out")


def test_a_solver_that_does_not_converge_exits_1(command, files):
    assert (
        "did not converge" in command(f"{MAP} -o out --max-iterations 1", status=1)
        and not Path("out").exists()
    )


@pytest.mark.parametrize(
    ("line", "module", "extra"),
    [
        (f"{MAP} --device cuda", "cupy", "cuda"),
        (f"{PAINT} --workers 2", "distributed", "dask"),
        ("evolve --box 25 --cells 8 --redshift 2 --spectrum camb", "camb", "camb"),
    ],
)
def test_a_missing_extra_is_named(command, files, monkeypatch, line, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install ".[{extra}]"' in command(f"{line} -o out", status=2)


def test_too_long_a_name(command, files):
    assert "too long" in command(f"{PAINT} -o {'a' * 300}", status=2)


def test_copies_of_pixels_do_not_count_twice(command, files):
    survey = lyamap.read("survey.h5")
    lyamap.write(survey.select(np.tile(np.arange(len(survey.delta)), 2)), "twice.h5")
    command("reconstruct twice.h5 -o out")
    assert np.array_equal(
        lyamap.read("out")["delta_flux"], lyamap.reconstruct(survey)["delta_flux"]
    )


@pytest.mark.parametrize("room", [500, 3000, 20_000])
def test_a_full_disk_leaves_the_old_file(command, files, room):
    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    Path("out").write_text("precious")
    line = [sys.executable, "-B", "-m", "lyamap", "observe", "grid.h5", "-o", "out", "--overwrite"]
    run = subprocess.run(line, capture_output=True, text=True, preexec_fn=fill_disk)
    assert (run.returncode, run.stderr) == (1, "Could not write out: File too large.\n")
    assert Path("out").read_text() == "precious" and not list(Path().glob(".lyamap-*"))


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 129)])
def test_a_stop_during_a_write_leaves_the_old_file(command, files, name, status):
    script = (
        "import lyamap.cli, os, signal; from lyamap.io.hdf5 import _PatientFile as File;"
        "write = File.write;"
        f"File.write = lambda *given: (os.kill(os.getpid(), signal.{name}), write(*given))[1];"
        "lyamap.cli.main()"
    )
    Path("out").write_text("precious")
    line = [sys.executable, "-c", script, "observe", "grid.h5", "-o", "out", "--overwrite"]
    run = subprocess.run(line, capture_output=True, text=True)
    assert (run.returncode, run.stderr.strip()) == (status, "")
    assert Path("out").read_text() == "precious" and not list(Path().glob(".lyamap-*"))
