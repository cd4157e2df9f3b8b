"""A run replaces only what lyamap wrote as that same output, and a refused run changes nothing."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import h5py
import pytest

ENSEMBLE = "ensemble forest --box 12.5 -o out"


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_a_users_files_in_a_reports_folder_are_kept(command, files):
    Path("out").mkdir()
    Path("out/bias.csv").write_text("mine")
    command("stats grid.h5 -o out --field dm_density")
    command("stats grid.h5 -o out --field dm_density --overwrite")
    before = contents()
    assert "did not write it" in command("stats grid.h5 -o out --overwrite", status=2)
    assert contents() == before and Path("out/bias.csv").read_text() == "mine"


def test_a_stale_table_that_the_user_has_changed_is_kept(command, files):
    command("stats grid.h5 -o out")
    Path("out/bias.csv").write_text("mine")
    command("stats grid.h5 -o out --field dm_density --overwrite")
    assert Path("out/bias.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("demo -o out", "model.h5"),
        ("validate grid.h5 --truth grid.h5 -o out", "report.md"),
        ("score grid.h5 --truth grid.h5 -o out", "report.md"),
        ("voids grid.h5 -o voids.csv --summary out", "profile.csv"),
        (f"{ENSEMBLE} --count 2", "settings.json"),
        (f"{ENSEMBLE} --count 2", "mean.csv"),
    ],
)
def test_overwrite_does_not_reach_other_files_of_the_same_name(command, files, line, name):
    Path("out").mkdir()
    Path("out", name).write_text("{}")
    before = contents()
    assert name in command(f"{line} --overwrite", status=2) and contents() == before


def test_a_refused_run_makes_no_folder(command, files):
    command("export grid.h5 --to vtk -o new/deeper/a.vtu", status=2)
    assert not Path("new").exists()


def test_an_ensemble_is_replaced_only_after_every_check(command, monkeypatch):
    command(f"{ENSEMBLE} --count 3 --keep-boxes")
    h5py.File("out/members/mock_catalogue.h5", "w").close()
    before = contents()
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e9))
        assert "disk" in command(f"{ENSEMBLE} --count 99999 --keep-boxes --overwrite", status=2)
    assert contents() == before
    h5py.File("out/members/mock_00009.h5", "w").close()
    command(f"{ENSEMBLE} --count 2 --overwrite")
    expected = ["mock_00009.h5", "mock_catalogue.h5", "statistics_00001.h5", "statistics_00002.h5"]
    assert sorted(path.name for path in Path("out/members").iterdir()) == expected


def test_a_member_from_another_seed_is_made_again(command):
    command(f"{ENSEMBLE} --count 2 --seed 1")
    expected = Path("out/mean.csv").read_text()
    command(f"{ENSEMBLE}2 --count 2 --seed 2")
    shutil.copy("out2/members/statistics_00002.h5", "out/members")
    command(f"{ENSEMBLE} --count 2")
    assert Path("out/mean.csv").read_text() == expected


def test_a_suspended_ensemble_keeps_its_folder(command):
    with subprocess.Popen(
        [sys.executable, "-m", "lyamap", *ENSEMBLE.split(), "--count=9999"]
    ) as run:
        try:
            while not Path("out/members/statistics_00002.h5").exists():
                assert run.poll() is None
                time.sleep(0.01)
            os.kill(run.pid, signal.SIGSTOP)
            assert "locked" in command(f"{ENSEMBLE} --count 2 --seed 2 --overwrite", status=2)
        finally:
            run.kill()
    command(f"{ENSEMBLE} --count 2 --seed 2 --overwrite")
    assert not list(Path("out").rglob(".lyamap*"))


def test_the_next_run_removes_a_killed_runs_scratch_but_not_a_live_ones(command, files):
    from lyamap.io.output import staged_file

    script = "import os, pathlib, lyamap.io.output as o\n"
    script += "with o.staged_file(pathlib.Path('a'), False): os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", script])
    assert list(Path().glob(".lyamap-*"))
    Path(".lyamap-notes").mkdir()
    with staged_file(Path("b"), False) as scratch:
        scratch.write_text("live")
        command("observe grid.h5 -o out.h5")
    assert Path("b").read_text() == "live" and list(Path().glob(".lyamap-*")) == [
        Path(".lyamap-notes")
    ]
