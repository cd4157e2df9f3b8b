import json
import os
import pty
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

import lyamap


def test_the_loop_from_files_equals_the_python_calls(command, files, small):
    report = command(
        "train grid.h5 -o m.h5 --method Hydro-BAM --seed 1 --hi-properties dm_density,tidal_2"
    )
    command("paint m.h5 grid.h5 -o mock.h5 --seed 2")
    command("observe mock.h5 -o s.h5 --survey tmt --spacing 2 --seed 3")
    command("reconstruct s.h5 -o map.h5 --method wiener --cell 1")
    model = lyamap.train(small, "hydro-bam", properties={"hi": ["dm_density", "tidal_2"]}, seed=1)
    expected = lyamap.reconstruct(
        lyamap.observe(model.paint(small, seed=2), "tmt", spacing=2, seed=3), "wiener", cell=1
    )
    assert np.array_equal(lyamap.read("map.h5")["delta_flux"], expected["delta_flux"])
    assert (
        f"{model.held_out_error:.4f} in held-out volume" in report
        and "cells per filled bin" in report
    )


@pytest.mark.parametrize(
    ("name", "words"),
    [("grid", "24 x 20 x 27"), ("survey", "continuum_sigma"), ("model", "velocity bias")],
)
def test_info_and_plot_take_each_kind_of_file(command, files, name, words):
    assert words in command(f"info {name}.h5")
    command(f"plot {name}.h5 -o figure.png")
    assert imread("figure.png")[..., :3].std() > 0.05


def test_stats_writes_the_spectrum_and_drops_stale_tables(command, files, small):
    command("stats grid.h5 -o out --cross-field hi_density --k-edges 0.3,1,2 --window ngp")
    table = np.genfromtxt("out/multipoles.csv", delimiter=",", names=True)
    assert np.allclose(
        table["quadrupole"],
        lyamap.power_spectrum(small, window="ngp").multipoles([0.3, 1, 2]).quadrupole,
    )
    assert np.all(np.genfromtxt("out/cross.csv", delimiter=",", names=True)["monopole"] < 0)
    command("stats grid.h5 -o out --field dm_density --overwrite")
    assert Path("out/stats.png").exists() and not Path("out/cross.csv").exists()


def test_validate_writes_one_report_and_names_the_training_box(command, files):
    command("train grid.h5 -o m.h5 --method fgpa")
    command("paint m.h5 grid.h5 -o a.h5")
    assert "training box" in command("validate a.h5 --truth grid.h5 -o out")
    assert json.loads(Path("out/validation.json").read_text())["truth_is_training_box"] is True
    command("paint model.h5 grid.h5 -o b.h5")
    command("paint model.h5 grid.h5 -o c.h5")
    assert "randomness" in command("validate b.h5 c.h5 --truth grid.h5 -o out --overwrite")
    assert (
        len(list(Path("out").glob("*.png"))) == 4
        and "training box" not in Path("out/report.md").read_text()
    )


def test_the_demo_scores_well(command):
    lines = command("demo").splitlines()
    assert float(next(line for line in lines if "correlation" in line).split()[-1]) > 0.97
    assert float(next(line for line in lines if "Pearson" in line).split()[-1]) > 0.6
    assert Path("lyamap-demo/demo.png").exists()


def test_one_seed_gives_one_result_for_any_number_of_threads(command, files):
    script = (
        "from lyamap.mock import network_fit as fit; assert fit.STEPS; fit.STEPS = 600;"
        "import lyamap, sys; grid = lyamap.read('grid.h5');"
        "mock = lyamap.train(grid, seed=1).paint(grid, seed=1);"
        "lyamap.write(lyamap.reconstruct(lyamap.observe(mock, seed=1)), sys.argv[1])"
    )
    for threads in "13":
        environment = os.environ | {"NUMBA_NUM_THREADS": threads, "OPENBLAS_NUM_THREADS": threads}
        subprocess.run([sys.executable, "-c", script, threads], env=environment, check=True)
    assert np.array_equal(lyamap.read("1")["delta_flux"], lyamap.read("3")["delta_flux"])


def test_a_terminal_gets_a_progress_bar(command, files):
    reader, terminal = pty.openpty()
    line = [sys.executable, "-m", "lyamap", "paint", "model.h5", "grid.h5", "-o", "mock.h5"]
    with subprocess.Popen(
        line, stderr=terminal, env=os.environ | {"TERM": "xterm", "TTY_INTERACTIVE": "1"}
    ):
        os.close(terminal)
        shown = b""
        while b"Painting" not in shown:
            shown += os.read(reader, 65536)
    os.close(reader)
    assert b"%" in shown


def test_from_sightlines_to_structures_and_their_scores(command, files):
    command("reconstruct survey.h5 -o map.h5 --errors --error-draws 4 --prior grid.h5 --seed 1")
    command("web map.h5 -o web.h5 --void-fraction 0.3")
    assert np.mean(lyamap.read("web.h5")["web_class"] == 0) == pytest.approx(0.3, abs=1e-3)
    command("voids map.h5 -o voids.fits --summary voids")
    found = lyamap.read_catalogue("voids.fits")
    assert np.allclose(
        found["significance"], lyamap.find_voids(lyamap.read("map.h5"))["significance"]
    ) and len(found)
    assert Path("voids/profile.csv").exists()
    assert "clusters fill" in command("clusters grid.h5 -o clusters.csv --field dm_density")
    command("score map.h5 --truth grid.h5 -o out --catalogues voids.fits voids.fits")
    scores = json.loads(Path("out/score.json").read_text())
    assert scores["voids"]["overlap"]["total_purity"] == 1 and 0.3 < scores["pearson"] < 1


def test_reports_of_blinded_data_say_so(command, files):
    flux_map = lyamap.reconstruct(
        replace(lyamap.read("survey.h5"), attributes={"blinding": "desi_y1"})
    )
    lyamap.write(flux_map, "map.h5")
    for line in (
        "stats map.h5 -o a",
        "voids map.h5 -o v.csv --summary b",
        "score map.h5 --truth grid.h5 -o c",
    ):
        command(line)
    assert all("desi_y1" in Path(folder, "blinding.txt").read_text() for folder in "abc")
    command("stats grid.h5 -o a --overwrite")
    assert not Path("a/blinding.txt").exists()
