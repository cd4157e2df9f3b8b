"""The CLAMATO example, on a small survey in CLAMATO's format with one planted protocluster."""

import runpy
import sys
from pathlib import Path

import numpy as np
from astropy.table import Table

import lyamap

EXAMPLE = Path(__file__).parents[2] / "examples" / "clamato.py"
CENTRE = np.array([150.15, 2.32, 2.1])


def test_the_example_finds_the_protocluster_and_its_galaxies(tmp_path, monkeypatch, capsys):
    rng = np.random.default_rng(0)
    sky = rng.uniform((149.96, 2.16), (150.38, 2.49), (50, 2)).repeat(60, axis=0)
    pixels = np.column_stack([sky, np.tile(np.linspace(2.05, 2.15, 60), 50)])
    squared = np.sum(((pixels - CENTRE) * (68, 68, 872)) ** 2, axis=1)
    delta = rng.normal(0, 0.2, len(pixels)) - 0.5 * np.exp(-squared / 50)
    columns = np.concatenate([*pixels.T, np.full(len(delta), 0.2), delta])
    monkeypatch.chdir(tmp_path)
    Path("pixel_radecz.bin").write_bytes(np.int32(len(delta)).tobytes() + columns.tobytes())
    galaxies = CENTRE + rng.normal(0, 0.002, (10, 3))
    Table(galaxies, names=("ra", "dec", "zspec")).write("galaxies.csv")
    arguments = ["clamato.py", "pixel_radecz.bin", "galaxies.csv", "out", "--error-draws", "4"]
    monkeypatch.setattr(sys, "argv", arguments)
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    best = lyamap.read("out/protoclusters.fits")[0]
    assert np.all(abs(list(best["ra", "dec", "redshift"]) - CENTRE) < (0.04, 0.04, 0.003))
    assert "10 galaxies" in capsys.readouterr().out and Path("out/map.png").exists()
