"""Ensembles of light cones, and the examples that measure one."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table

import lyamap
from lyamap.cli import run
from lyamap.stats.cone_ensemble import ConeEnsemble
from lyamap.workflows import cone_ensemble as workflow

EXAMPLES = Path(__file__).parents[2] / "examples"
PATCH = "--centre 180 30 --radius 0.5 --bin-size 10 --r-max 120"


def example(name, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mocks")
    return folder, example("survey_covariance.py", folder, "--radius", 0.5, "--count", 2)["mocks"]


def status(line):
    with pytest.raises(SystemExit) as stop:
        run(line.split())
    return stop.value.code


def test_seed_to_correlation(tmp_path):
    found = example("seed_to_correlation.py", tmp_path, "--radius", 0.4, "--density", 200)["found"]
    assert 0.002 < found.auto.xi[0, 0] < 0.03 and found.cross.xi[49:51, :2].mean() < 0
    assert (tmp_path / "correlations" / "xcf.fits").is_file()


def test_the_files_hold_the_mocks_labelled_covariance_and_no_skewers(made):
    folder, mocks = made
    assert {path.suffix for path in folder.rglob("*.*")} == {".csv", ".h5", ".json"}
    assert not np.allclose(*mocks.members) and mocks.bins["cross"].shape == (2, 24, 12)
    rows, lines = (
        Table.read(folder / "mean.csv"),
        (folder / "covariance.csv").read_text().split("\n"),
    )
    assert "cannot be inverted" in lines[0] and lines[2].startswith("# 0,auto monopole,5,")
    assert tuple(rows["statistic"]) == mocks.statistic and "cross quadrupole" in mocks.statistic
    half = np.diff(mocks.members, axis=0)
    assert np.allclose(np.loadtxt(lines, delimiter=","), half.T @ half / 2, atol=0)
    assert np.array_equal(lyamap.read(folder / "ensemble.h5").bins["auto"], mocks.bins["auto"])


def test_a_rerun_makes_only_the_missing_mocks_of_the_same_survey(made, monkeypatch, capsys):
    folder, mocks = made
    seeds = []

    def member(cone, observer, *_):
        seeds.append((cone.universe.seed, observer.seed))
        raise lyamap.LyamapError("Stopped.")

    monkeypatch.setattr(workflow, "_member", member)
    assert status(f"ensemble {PATCH} --count 2 -o {folder}") == 0 and not seeds
    assert status(f"ensemble {PATCH} --count 3 -o {folder}") == 1 and len(seeds) == 1
    for other in ("--survey eboss", "--no-metals", "--density 100", "--bias -0.13", "--rebin 2"):
        assert status(f"ensemble {PATCH} --count 2 -o {folder} {other}") == 2
        assert "other settings" in capsys.readouterr().err
    assert status(f"ensemble --box 25 --count 2 -o {folder}") == 2
    assert np.array_equal(lyamap.read(folder / "ensemble.h5").members, mocks.members)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "Give --box"),
        ("--box 25 --survey desi", "--survey is for light cones"),
        (f"{PATCH} --keep-boxes", "--keep-boxes is for boxes"),
        (f"{PATCH} --survey sdss", "no survey 'sdss'"),
        (f"{PATCH} --survey none --absorbers kept", "survey's settings"),
    ],
)
def test_mixed_options_are_refused(options, words, tmp_path, capsys):
    assert status(f"ensemble --count 2 -o {tmp_path}/mocks {options}") == 2
    assert words in capsys.readouterr().err and not any(tmp_path.iterdir())


def test_hartlaps_factor_makes_the_inverse_unbiased():
    rng, labels = np.random.default_rng(0), np.zeros((4, 3))
    each = [
        ConeEnsemble(("power_1d",) * 3, *labels[:3], rng.standard_normal((12, 3)), labels[3], {})
        for _ in range(2000)
    ]
    factor = float(each[0].advice.split(" by ")[1].split(",")[0])
    inverse = np.mean([np.linalg.inv(one.covariance) for one in each], axis=0)
    assert np.allclose(factor * inverse, np.eye(3), atol=0.05)
