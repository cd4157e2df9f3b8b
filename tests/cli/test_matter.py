"""From a mock survey with galaxies to the matter, and on through the other commands."""

import json
from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table

import lyamap


def test_the_matter_is_inferred_weighed_searched_scored_and_exported(command, small):
    lyamap.write(small, "grid.h5")
    sample = "--galaxy-density 0.01 --galaxy-bias 2"
    command("observe grid.h5 -o survey.h5 --galaxies galaxies.csv --seed 1 " + sample)
    said = command("matter survey.h5 -o matter.h5 --galaxies galaxies.csv --bias 2 --errors")
    assert f"{len(Table.read('galaxies.csv'))} galaxies in the box" in said
    command("clusters matter.h5 -o clusters.csv")
    command("masses matter.h5 --catalogue clusters.csv --radius 3 -o masses.csv")
    masses = Table.read("masses.csv")
    assert len(masses) and np.all((masses["density"] > 1) & (masses["mass_error"] < masses["mass"]))
    assert int(command("voids matter.h5 -o voids.csv").split()[0]) > 0
    command("web matter.h5 -o web.h5")
    command("export matter.h5 --to fits -o matter.fits")
    command("score matter.h5 --truth grid.h5 -o score")
    assert json.loads(Path("score/score.json").read_text())["pearson"] > 0.7


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("matter survey.h5 -o out.h5 --bias 3", "--bias is given 1"),
        ("matter survey.h5 -o out.h5 --galaxies box.csv --bias -1", "bias of box.csv is -1"),
        ("matter survey.h5 -o out.h5 --galaxies box.csv --galaxies box.csv", "twice"),
        ("matter survey.h5 -o out.h5 --galaxies box.csv --sample-column kind", "no column kind"),
        ("matter survey.h5 -o out.h5 --galaxies sky.csv", "no sky frame"),
        ("matter survey.h5 -o out.h5 --galaxies bad.csv", "bad.csv: velocity_error"),
        ("matter survey.h5 -o out.h5 --cell 0.001", "larger --cell"),
        ("masses grid.h5 -o out.csv --catalogue box.csv --radius 2", "no matter_density"),
        ("observe grid.h5 -o out.h5 --galaxy-bias 2", "Give --galaxies too"),
        ("observe grid.h5 -o out.h5 --galaxies box.csv", "--overwrite"),
    ],
)
def test_bad_input_is_refused(command, small, line, words):
    lyamap.write(small, "grid.h5")
    lyamap.write(lyamap.observe(small, seed=1), "survey.h5")
    Path("box.csv").write_text("x,y,z\n1,2,3\n")
    Path("bad.csv").write_text("x,y,z,velocity_error\n1,2,3,-99\n")
    Path("sky.csv").write_text("ra,dec,redshift\n150,2,2.3\n")
    assert words in command(line, status=2)
    assert not list(Path().glob("out.*"))
