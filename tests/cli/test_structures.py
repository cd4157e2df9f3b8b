"""From a map to protoclusters, a stack and a figure, on the command line."""

import json
from pathlib import Path

import numpy as np
from astropy.table import Table

import lyamap


def test_protoclusters_are_written_stacked_and_drawn(command, box_b):
    flux_map = lyamap.reconstruct(lyamap.observe(box_b, "tmt", spacing=4, seed=1), cell=2)
    lyamap.write(flux_map, "map.h5")
    command("protoclusters map.h5 -o found.csv --peak 2.5 --contour 2 --regions regions.h5")
    found = lyamap.read("found.csv")
    assert len(found) == lyamap.read("regions.h5")["protocluster"].max() > 0
    assert np.all((found["log_mass"] > 12) & (found["log_mass"] < 15.5))

    peaks = (np.argwhere(box_b["dm_density"] > 25) + 0.5) * box_b.box.cell_size
    Table(peaks, names=("X", "Y", "Z")).write("galaxies.csv")
    assert "sigma" in command("stack map.h5 --catalogue galaxies.csv -o stack")
    result = json.loads(Path("stack/stack.json").read_text())
    assert result["core"] < -3 * result["core_error"]
    assert np.nanmean(Table.read("stack/objects.ecsv")["delta_flux"]) < -0.05
    command(
        "plot map.h5 -o map.png --catalogue found.csv --catalogue galaxies.csv --sightlines "
        "--limits -0.2 0.2 --smoothing-sigma 2"
    )
    assert "not on the sky" in command("plot map.h5 -o other.png --redshift 2 3", status=2)
