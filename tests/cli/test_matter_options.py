"""The tables that `matter` and `masses` take beside their main input."""

from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table
from helpers import FROZEN

import lyamap
from lyamap.inference.galaxies import Galaxies, Placed


def test_masks_and_absorbers_leave_out_their_pixels_and_a_column_names_samples(command, small):
    survey = lyamap.observe(small, spacing=5, seed=1)
    lyamap.write(survey, "survey.h5")
    Path("masks.csv").write_text("sightline,depth_min,depth_max\n1,5,15\n")
    Path("absorbers.csv").write_text("sightline,depth,log_nhi\n4,10,20.3\n")
    Path("galaxies.csv").write_text("x,y,z,SURVEY\n1,2,3,VUDS\n4,5,6,zDeep\n7,8,9,vuds\n")
    tables = "--masks masks.csv --absorbers absorbers.csv --galaxies galaxies.csv"
    command(f"matter survey.h5 -o out.h5 --cell 3 {tables} --sample-column survey")
    attributes = lyamap.read("out.h5").attributes
    counts = {one["name"]: one["count"] for one in attributes["galaxies"]["samples"]}
    assert counts == {"galaxies.csv, VUDS": 2, "galaxies.csv, zDeep": 1}
    left_out = attributes["data_report"]["left_out"]
    masked = (survey.sightline == 1) & (abs(survey.position[:, 2] - 10) <= 5)
    assert left_out["masks"] == masked.sum()
    assert 3 < left_out["absorbers"] <= np.sum(survey.sightline == 4)


def test_randoms_set_where_galaxies_are_expected():
    grid, rng = lyamap.read(FROZEN / "map.h5"), np.random.default_rng(0)
    side = grid.box.size[0]
    galaxies = Table(rng.uniform(0, side, (200, 3)) * [0.25, 1, 1], names=list("xyz"))
    randoms = Table(rng.uniform(0, side, (20_000, 3)) * [0.5, 1, 1], names=list("xyz"))
    expected = (
        Placed.of(Galaxies(galaxies, 3, randoms=randoms), grid).tracers(grid, None)[0].expected
    )
    assert expected[:5].mean(axis=(1, 2)) == pytest.approx(200 / (side**3 / 2), rel=0.15)
    assert not expected[8:].any()


def test_a_regions_mass_is_the_sum_over_its_cells(command):
    command(f"masses {FROZEN}/matter.h5 --regions {FROZEN}/regions.h5 -o masses.csv")
    matter, regions = (lyamap.read(FROZEN / f"{name}.h5") for name in ("matter", "regions"))
    cell_mass = 2.775e11 * 0.3 * np.prod(matter.box.cell_size)
    mass = cell_mass * matter["matter_density"][regions["protocluster"] == 1].sum()
    assert lyamap.read("masses.csv")["mass"].tolist() == pytest.approx([mass], rel=1e-3)
