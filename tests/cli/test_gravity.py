import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import lyamap
from lyamap.io.model import read_model
from lyamap.simulation.evolve import Solver
from lyamap.simulation.linear_spectrum import FIDUCIAL_TABLE

SMALL = "--box 25 --cells 32 --redshift 2 --seed 3"


def test_a_seed_becomes_a_mock_with_the_ready_model(command):
    command(f"evolve {SMALL} -o dark.h5")
    command("paint forest dark.h5 -o mock.h5 --seed 1")
    dark, mock = lyamap.read("dark.h5"), lyamap.read("mock.h5")
    assert abs(mock.mean("flux_redshift") - 0.877) < 0.015 and "coarse" in mock.attributes["limits"]
    assert dark.attributes["seed"] == 3 and dark.attributes["settings"]["sigma_8"] == 0.8
    assert read_model("forest").solver_settings == asdict(Solver())
    assert "one coarse box" in command("info forest")
    assert "forest" in command("paint pm-z9 dark.h5 -o other.h5", status=2)

    command("train mock.h5 --dark-matter dark.h5 --method fgpa -o model.h5")
    assert "--solver pm" in command("info model.h5")
    command(f"evolve {SMALL} --paired -o paired.h5")
    assert "phases" in command("train mock.h5 --dark-matter paired.h5 -o other.h5", status=2)


def test_a_table_gives_what_the_built_in_spectrum_gives(command):
    np.savetxt("pk.csv", np.loadtxt(FIDUCIAL_TABLE), delimiter=",", header="k,P", comments="")
    command(f"evolve {SMALL} --solver 2lpt -o one.h5")
    command(f"evolve {SMALL} --solver 2lpt --spectrum pk.csv -o two.h5")
    assert np.allclose(
        lyamap.read("one.h5")["dm_density"], lyamap.read("two.h5")["dm_density"], atol=2e-3
    )
    assert "pk.txt does not exist" in command(
        f"evolve {SMALL} --spectrum pk.txt -o three.h5", status=2
    )
    assert "--overwrite" in command(f"evolve {SMALL} -o one.h5", status=2)


def test_mocks_are_held_against_the_real_forest_and_calibrated_to_another(command):
    command("evolve --box 50 --cells 32 --redshift 2.5 --seed 1 -o dark.h5")
    command("paint forest dark.h5 -o mock.h5 --seed 1")
    assert "bias = -0." in command("stats mock.h5 --dark-matter dark.h5 -o stats")
    assert "beta" in command("validate mock.h5 --dark-matter dark.h5 -o report")
    ratios = json.loads(Path("report/validation.json").read_text())["ratios"]
    assert ratios["mean_flux"] == pytest.approx(1, abs=0.01)
    assert "Leave out" in command("validate mock.h5 --truth mock.h5 --beta 1 -o other", status=2)
    command("calibrate forest --redshifts 2.33 --cells 32 --mean-flux 0.75 --seed 1 -o own.h5")
    command("ensemble own.h5 --count 2 --box 50 --cell 1.56 --seed 1 -o mocks")
    assert lyamap.read("mocks/ensemble.h5").mean_flux == pytest.approx(0.75, abs=0.01)


def test_a_box_need_not_be_a_cube(command):
    start = "evolve --redshift 2 --seed 1 --solver 2lpt --overwrite -o dark.h5"
    command(f"{start} --box 20,10,40 --cells 16")
    assert lyamap.read("dark.h5").box == lyamap.Box((20, 10, 40), (8, 4, 16))
    command(f"{start} --box 20,10,40 --cells 24,20,48 --memory 305MB")
    dark = lyamap.read("dark.h5")
    assert dark.box.shape == (24, 20, 48) and dark.attributes["tiles"].prod() > 1
    for options, words in {
        "--box 20x10x40 --cells 16": "commas",
        "--box 20,10 --cells 16": "three lengths",
        "--box 20 --cells 16,8": "or three",
        "--box 20 --cells 16.5": "whole number",
        "--box 20 --cells nan": "whole number",
        "--box 20 --cells 16 --memory 1MB": "Raise --memory",
    }.items():
        assert words in command(f"{start} {options}", status=2)
