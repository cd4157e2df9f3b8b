"""The README's code and the examples run, at a small size."""

import pkgutil
import re
import runpy
import shlex
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import picca_table

import lyamap
from lyamap.cli import run
from lyamap.core.cosmology import FIDUCIAL
from lyamap.core.fields import KINDS
from lyamap.io.model import PARTS
from lyamap.simulation.lagrangian import drawn_modes
from lyamap.simulation.linear_spectrum import linear_spectrum

ROOT = Path(__file__).parents[1]


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(line):
        monkeypatch.setattr(sys, "argv", line.split())
        runpy.run_path(str(ROOT / "examples" / sys.argv[0]), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return call


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def test_the_readmes_commands_and_code(example):
    lines = [
        line
        for block in blocks("README.md", "sh")
        for line in block.splitlines()
        if line.startswith("lyamap")
    ]
    for line in lines:
        with pytest.raises(SystemExit) as stop:
            run(shlex.split(line, comments=True)[1:])
        assert stop.value.code == 0, line
    exec(blocks("README.md", "python")[0], names := {})
    assert len(lines) > 3 and len(names["voids"]) > 10 and len(lyamap.read("voids.fits")) > 10
    exec(blocks("docs/formats.md", "python")[0], {})
    assert lyamap.read("nbody.h5").box.shape == (64, 64, 64)


def test_links_in_the_docs_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            path = page.parent / target
            assert path.stat().st_size > 0, page
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
            assert anchor in [
                "",
                *(re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings),
            ], page


def section(page, title):
    return (ROOT / page).read_text().split(f"# {title}\n")[1].split("\n#")[0]


def test_the_table_of_hydro_bams_steps_names_code_that_exists():
    table = section("docs/methods.md", "Hydro-BAM's steps in the code")
    names = set(re.findall(r"`(\w+)\.([\w.]+)`", table)) - {("lyamap", "mock")}
    assert len(names) > 10
    for module, name in names:
        pkgutil.resolve_name(f"lyamap.mock.{module}:{name}")


def test_the_formats_page_lists_every_kind_of_field_and_part_of_a_model():
    kinds = re.findall(r"^\| `(\w+)`", section("docs/formats.md", "Kinds of field"), re.M)
    assert set(kinds) - {"kind"} == set(KINDS)
    rows = re.findall(r"^\| `(\w+)` \|.*\|(.*)\|$", section("docs/formats.md", "Models"), re.M)
    keys = {tag: set(re.findall(r"\w+", cell)) for tag, cell in rows}
    assert keys == {tag: set(part.keys) for tag, part in PARTS.items()}


def test_snapshot_to_covariance(example, quickly):
    box, fine = lyamap.Box(25, (32,) * 3), lyamap.Box(25, (64,) * 3)
    field = np.fft.irfftn(
        drawn_modes(fine, linear_spectrum("built-in", FIDUCIAL, None, None), 1, fixed=True)
    )
    lyamap.write(
        linear := lyamap.Grid(fine, {"linear_overdensity": field}, 0, FIDUCIAL), "linear.h5"
    )
    matter = lyamap.evolve(linear, cells=32, redshift=2)
    with h5py.File("snapshot.h5", "w") as file:
        file.attrs["format"] = "nyx-lyaf"
        file.create_group("domain").attrs.update(shape=box.shape, size=box.size)
        file.create_group("universe").attrs.update(
            hubble=0.685, omega_b=0.047, omega_m=0.3, omega_l=0.7, redshift=2.0
        )
        gas = 0.1 + 0.9 * matter["dm_density"]
        fields = {
            "baryon_density": gas,
            "dark_matter_density": matter["dm_density"],
            "temperature": 1e4 * gas**0.6,
        }
        fields |= {
            f"{kind}{a}": matter[f"dm_velocity_{a}"]
            for kind in ("velocity_", "particle_v")
            for a in "xyz"
        }
        file.create_group("native_fields").update(fields)
    lines = example("snapshot_to_covariance.py snapshot.h5 linear.h5 out --cells 32 --count 3")
    assert len(lines) == 16 and np.all(
        np.loadtxt("out/ensemble/covariance.csv", delimiter=",").diagonal() > 0
    )


def test_deltas_to_voids(example):
    columns = {
        "LAMBDA": 4000 + np.arange(200.0),
        "DELTA": 0.3 * np.sin(np.arange(200) / 9),
        "WEIGHT": np.full(200, 9.0),
    }
    picca_table(columns, count=9).writeto("delta-1.fits.gz")
    example("deltas_to_voids.py delta-*.fits.gz out")
    best = (voids := lyamap.read("out/voids.fits"))[np.argmax(voids["significance"])]
    assert (
        np.sin((1215.67 * (1 + best["redshift"]) - 4000) / 9) > 0.7
        and abs(best["dec"] - np.degrees(0.5)) < 0.1
    )


def test_void_forecast(example):
    dense, sparse = np.loadtxt(example("void_forecast.py --cells 48 --spacings 1 4")[1:])
    assert np.all(dense[1:] > sparse[1:] + 0.1)
