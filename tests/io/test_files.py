from dataclasses import replace

import h5py
import numpy as np
import pytest
from helpers import ragged_survey

import lyamap
from lyamap import InputError, LyamapError
from lyamap.core.sky import ComovingFrame
from lyamap.io.output import staged_file
from lyamap.mock.training import METHODS


def test_a_grid_survives_a_round_trip(small, tmp_path):
    grid = replace(small, attributes={"seed": 2**62, "settings": {"a": [1, 2]}, "own": "text"})
    lyamap.write(grid, tmp_path / "grid.h5")
    again = lyamap.read(tmp_path / "grid.h5")
    assert (again.box, again.redshift, again.cosmology, again.attributes) == (
        grid.box,
        2,
        grid.cosmology,
        grid.attributes,
    )
    assert all(np.array_equal(again[name], values) for name, values in grid.fields.items())
    with h5py.File(tmp_path / "grid.h5") as file:
        assert (
            file.attrs["format"],
            file.attrs["format_version"],
            file["temperature"].attrs["units"],
        ) == ("lyamap-grid", 1, "K")


def test_sightlines_keep_their_64_bit_ids(tmp_path):
    survey = ragged_survey(columns={"id": 2**62 + np.arange(14)})
    lyamap.write(survey, tmp_path / "survey.h5")
    again = lyamap.read(tmp_path / "survey.h5")
    assert again.columns["id"].tolist() == survey.columns["id"].tolist() and np.array_equal(
        again.position, survey.position
    )


@pytest.mark.parametrize("method", METHODS)
def test_a_model_paints_the_same_after_a_round_trip(models, small, tmp_path, method):
    lyamap.write(models[method], tmp_path / "model.h5")
    first, second = (
        model.paint(small, seed=1) for model in (models[method], lyamap.read(tmp_path / "model.h5"))
    )
    assert all(np.array_equal(second[name], values) for name, values in first.fields.items())


@pytest.mark.parametrize("damage", ["steps/0/conditional/first", "steps/1/finish", "steps/2"])
def test_a_damaged_model_is_refused(models, tmp_path, damage):
    lyamap.write(models["hydro-bam"], tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        if damage.endswith("first"):
            file[damage][0] = 2**30
        else:
            del file[damage]
    with pytest.raises(InputError, match=r"model\.h5.*again"):
        lyamap.read(tmp_path / "model.h5")


def test_attributes_as_other_programs_write_them_are_read(tmp_path):
    with h5py.File(tmp_path / "grid.h5", "w") as file:
        file.attrs.update(
            format=np.bytes_("lyamap-grid"), format_version=[1], box_size=8, periodic="False"
        )
        file.attrs.update(redshift=np.float32([2]), omega_m=0.3, hubble=0.7)
        file["dm_density"] = np.ones((2, 3, 4), ">f8")
    assert lyamap.read(tmp_path / "grid.h5").box == lyamap.Box(8, (2, 3, 4), periodic=False)


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(28, "full"), LyamapError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, failure, raised):
    (tmp_path / "a").write_text("old")
    with pytest.raises(raised), staged_file(tmp_path / "a", True) as scratch:
        scratch.write_text("new")
        raise failure
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


def test_a_fields_kind_is_declared_and_kept(small, tmp_path):
    named = replace(small, fields={"flux_redshift": small["flux_redshift"]})
    own = replace(small, fields={"mine": small["flux_redshift"]}, kinds={"mine": "flux"})
    lyamap.write(own, tmp_path / "grid.h5")
    found, expected = (
        lyamap.find_voids(grid)["radius"] for grid in (lyamap.read(tmp_path / "grid.h5"), named)
    )
    assert len(found) and np.array_equal(found, expected)
    with pytest.raises(InputError, match="neither a flux nor a density"):
        lyamap.find_voids(replace(small, fields={"delta_flux_like": small["flux_redshift"]}))


def test_the_frame_blinding_and_continuum_modes_are_fields(tmp_path):
    frame = ComovingFrame(150, 2, 0.3, (-5, -4, 3900))
    lyamap.write(ragged_survey(frame=frame, blinding="y1", continuum_modes=1), tmp_path / "a.h5")
    survey = lyamap.read(tmp_path / "a.h5")
    web = lyamap.find_web(lyamap.reconstruct(survey))
    assert (survey.continuum_modes, survey.attributes, web.frame, web.blinding) == (
        1,
        {},
        frame,
        "y1",
    )
    assert len(repr(survey)) < 100 and len(repr(web)) < 120
