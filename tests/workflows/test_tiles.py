from dataclasses import replace

import h5py
import numpy as np
import pytest
from helpers import ragged_survey

import lyamap
from lyamap import Box, InputError
from lyamap.numerics.tiles import Tiling
from lyamap.workflows.resources import PROCESS_BYTES, Resources

FLUX = "flux_redshift"


@pytest.fixture(scope="module")
def dark(box_b):
    fields = {
        name: np.tile(box_b[name], (2, 2, 1))[..., :32] for name in ("dm_density", "dm_velocity_z")
    }
    fields["dm_density"] /= fields["dm_density"].mean()
    return replace(box_b, box=Box((100, 100, 25), (128, 128, 32)), fields=fields)


@pytest.fixture
def in_tiles(monkeypatch):
    monkeypatch.setattr(Tiling, "within", lambda shape, halo, *_: Tiling(shape, (3, 2), halo))


@pytest.mark.parametrize("seed", range(20))
def test_tiles_fit_the_budget_and_fill_the_box_once(seed):
    rng = np.random.default_rng(seed)
    shape, budget = (*rng.integers(1, 300, 2).tolist(), 2), rng.uniform(600, 1e5)
    tiling = Tiling.within(shape, 5, lambda one: np.prod(one.largest), budget, "A job")
    filled = np.zeros(shape)
    for core in tiling.cores:
        filled[core] += 1
        assert 0 < filled[tiling.padded(core)].size <= budget
    assert np.all(filled == 1)


@pytest.mark.parametrize(
    ("text", "size"), [("2GB", 2e9), (" 1.5 gib", 1.5 * 2**30), ("500M", 5e8), (".5gb", 5e8)]
)
def test_memory_sizes(text, size):
    assert Resources(text).budget == size


@pytest.mark.parametrize("text", ["8", "1,5GB", "0GB", "-1GB", "lots", "900TB", ""])
def test_bad_memory_sizes(text):
    with pytest.raises(InputError, match="memory is"):
        Resources(text)


@pytest.mark.parametrize(
    ("method", "periodic"),
    [("neural-bam", True), ("neural-bam", False), ("hydro-bam", True), ("nonlocal-fgpa", True)],
)
def test_a_tiled_mock_equals_a_whole_one(models, dark, tmp_path, method, periodic):
    dark, model = replace(dark, box=replace(dark.box, periodic=periodic)), models[method]
    lyamap.write(dark, tmp_path / "dark.h5")
    memory = PROCESS_BYTES + (2.3e7 if periodic else 5e7)
    lyamap.paint_file(model, tmp_path / "dark.h5", tmp_path / "mock.h5", seed=1, memory=memory)
    tiled, whole = lyamap.read(tmp_path / "mock.h5"), model.paint(dark, seed=1)
    assert (
        min(tiled.attributes["tiles"][:2]) > 1
        and tiled.box == whole.box
        and set(tiled.fields) == set(whole.fields)
    )
    squares = (tiled[FLUX] - whole[FLUX]) ** 2 / whole[FLUX].var()
    assert (
        max(squares.mean(axis=(1, 2)).max(), squares.mean(axis=(0, 2)).max()) < 0.002
    )  # a correlation of 0.999
    found, expected = (
        lyamap.power_spectrum(one).multipoles([0.05, 0.35, 1, 2, 4]).monopole
        for one in (tiled, whole)
    )
    assert np.allclose(found, expected, rtol=0.002)


@pytest.mark.parametrize(("factor", "words"), [(np.nan, "NaN"), (60, "has a mean of")])
def test_a_fault_in_the_last_tile_leaves_no_file(
    models, dark, tmp_path, in_tiles, monkeypatch, factor, words
):
    monkeypatch.setattr("lyamap.workflows.paint_tiles.SAMPLE_CELLS", 2**16)
    lyamap.write(dark, tmp_path / "dark.h5")
    with h5py.File(tmp_path / "dark.h5", "r+") as file:
        file["dm_density"][106:108] *= factor
    with pytest.raises(InputError, match=words):
        lyamap.paint_file(models["fgpa"], tmp_path / "dark.h5", tmp_path / "mock.h5")
    assert [path.name for path in tmp_path.iterdir()] == ["dark.h5"]


@pytest.mark.parametrize(
    ("method", "cell"), [("matched", 1), ("wiener", 1), ("orca", 0.5), ("orca", 0.8)]
)
def test_a_tiled_map_equals_a_whole_one(box_b, tmp_path, in_tiles, method, cell):
    flux = np.tile(box_b[FLUX], (2, 2, 1))[:, :80, :16]
    survey = lyamap.observe(
        replace(box_b, box=Box((100, 62.5, 12.5), flux.shape), fields={FLUX: flux}), seed=1
    )
    lyamap.write(survey, tmp_path / "survey.h5")
    lyamap.reconstruct_file(tmp_path / "survey.h5", tmp_path / "map.h5", method, cell=cell)
    tiled, whole = (
        lyamap.read(tmp_path / "map.h5"),
        lyamap.reconstruct(survey, method, cell=cell)["delta_flux"],
    )
    squares = (tiled["delta_flux"] - whole) ** 2 / whole.var()
    assert tiled.attributes["tiles"].tolist() == [3, 2, 1]
    assert squares.mean() < 0.01**2 and squares.mean(axis=(1, 2)).max() < 0.02**2


def test_tiles_without_pixels_are_unconstrained(tmp_path, in_tiles):
    lyamap.write(ragged_survey(lines=40, box_size=(150, 8, 20)), tmp_path / "survey.h5")
    lyamap.reconstruct_file(
        tmp_path / "survey.h5", tmp_path / "map.h5", cell=1, errors=True, error_draws=2
    )
    flux_map = lyamap.read(tmp_path / "map.h5")
    assert not flux_map["delta_flux"][100:].any() and not flux_map["constrained"][30:].any()
    assert flux_map["delta_flux_sigma"][100:].mean() > flux_map["delta_flux_sigma"][:10].mean()
    with pytest.raises(InputError, match="would not join"):
        lyamap.reconstruct_file(tmp_path / "survey.h5", tmp_path / "other.h5", realisations=1)
