"""Files of format version 1, which every release must read whole. Never write them again."""

from pathlib import Path

import h5py
import numpy as np
import pytest

import lyamap

FIXTURES = Path(__file__).parents[1] / "fixtures" / "version_1"


def content(path):
    with h5py.File(path) as file:
        items = {"": file}
        file.visititems(items.__setitem__)
        found = {name: item[()] for name, item in items.items() if isinstance(item, h5py.Dataset)}
        return found | {f"{name}@{key}": value for name, item in items.items() for key, value in item.attrs.items()}


@pytest.mark.parametrize(
    "name", ["dark_matter", "mock", "sightlines", "map", "neural-bam", "hydro-bam", "nonlocal-fgpa"]
)
def test_nothing_is_lost_in_reading_and_writing(tmp_path, name):
    lyamap.write(lyamap.read(FIXTURES / f"{name}.h5"), tmp_path / "again.h5")
    old, new = content(FIXTURES / f"{name}.h5"), content(tmp_path / "again.h5")
    assert [key for key in old if not np.array_equal(old[key], new.get(key)) and key != "@lyamap_version"] == []


def test_models_paint_what_they_painted():
    dark, expected = lyamap.read(FIXTURES / "dark_matter.h5"), lyamap.read(FIXTURES / "mock.h5")
    for name in ("neural-bam", "hydro-bam", "nonlocal-fgpa"):
        flux = lyamap.read(FIXTURES / f"{name}.h5").paint(dark, seed=1)["flux_redshift"]
        assert np.std(flux - expected[name]) < 0.03 * flux.std()  # rounding can move a few cells to the next bin


def test_the_catalogue_is_on_its_maps_sky():
    voids, frame = lyamap.read(FIXTURES / "voids.fits"), lyamap.read(FIXTURES / "map.h5").frame
    position = frame.to_box(*(np.array(voids[name]) for name in ("ra", "dec", "redshift")))
    assert len(voids) and np.allclose(position.T, [voids[axis] for axis in "xyz"], atol=1e-6)
