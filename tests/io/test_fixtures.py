"""Files of format version 1, which every release must read whole. Never write them again."""

import dataclasses
import re
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import FROZEN

import lyamap
from lyamap.io.model import PARTS

FIXTURES = Path(__file__).parents[1] / "fixtures" / "version_1"


def content(path):
    with h5py.File(path) as file:
        items = {"": file}
        file.visititems(items.__setitem__)
        found = {name: item[()] for name, item in items.items() if isinstance(item, h5py.Dataset)}
        return found | {
            f"{name}@{key}": value
            for name, item in items.items()
            for key, value in item.attrs.items()
        }


@pytest.mark.parametrize(
    "path",
    sorted({*FIXTURES.glob("*.h5"), *FROZEN.glob("*.h5")} - {FIXTURES / "pm-z2.h5"}),
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_nothing_is_lost_in_reading_and_writing(tmp_path, path):
    lyamap.write(lyamap.read(path), tmp_path / "again.h5")
    old, new = content(path), content(tmp_path / "again.h5")
    assert [
        key
        for key in old
        if not np.array_equal(old[key], new.get(key)) and key != "@lyamap_version"
    ] == []


def test_models_paint_what_they_painted():
    dark, expected = lyamap.read(FIXTURES / "dark_matter.h5"), lyamap.read(FIXTURES / "mock.h5")
    for name in ("neural-bam", "hydro-bam", "nonlocal-fgpa"):
        flux = lyamap.read(FIXTURES / f"{name}.h5").paint(dark, seed=1)["flux_redshift"]
        assert (
            np.std(flux - expected[name]) < 0.03 * flux.std()
        )  # rounding can move a few cells to the next bin


def test_the_catalogue_is_on_its_maps_sky():
    voids, frame = lyamap.read(FIXTURES / "voids.fits"), lyamap.read(FIXTURES / "map.h5").frame
    position = frame.to_box(*(np.array(voids[name]) for name in ("ra", "dec", "redshift")))
    assert len(voids) and np.allclose(position.T, [voids[axis] for axis in "xyz"], atol=1e-6)


def test_a_part_may_be_renamed_and_gain_a_field(tmp_path):
    source = shutil.copytree(
        Path(lyamap.__file__).parent,
        tmp_path / "lyamap",
        ignore=shutil.ignore_patterns("*.h5", "__pycache__"),
    )
    for path in source.rglob("*.py"):
        text = re.sub(r'(?<!")\bShift\b(?!")', "Displacement", path.read_text())
        path.write_text(
            text.replace("    exponent: float\n", "    exponent: float\n    pivot: float = 7.0\n")
        )
    code = f"import lyamap; print(lyamap.read({str(FIXTURES / 'hydro-bam.h5')!r}).steps[-1].shift)"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path)
    shift = lyamap.read(FIXTURES / "hydro-bam.h5").steps[-1].shift
    assert printed.strip() == repr(shift).replace("Shift", "Displacement").replace(
        ")", ", pivot=7.0)"
    )


def test_every_field_of_every_part_is_stored():
    for tag, part in PARTS.items():
        stored = {part.fields.get(key, key) for key in part.keys}
        if tag == "Fit":  # the root holds these for all of its fits
            stored |= {"attributes", "source", "others", "calibrations"}
        assert stored == {field.name for field in dataclasses.fields(part.build)}, tag


def test_an_ensemble_opens_and_carries_on(tmp_path):
    old = lyamap.read(FIXTURES / "ensemble" / "ensemble.h5")
    assert np.allclose(
        old.covariance, np.loadtxt(FIXTURES / "ensemble" / "covariance.csv", delimiter=",")
    )
    folder = shutil.copytree(FIXTURES / "ensemble", tmp_path / "ensemble")
    more = lyamap.ensemble(FIXTURES / "pm-z2.h5", folder, count=3, box=12.5)
    assert np.array_equal(more.members[:2], old.members) and more.statistic == old.statistic
