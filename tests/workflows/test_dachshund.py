import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import SHARED, centres, needs_shared, ragged_survey

import lyamap
from lyamap import Box, InputError
from lyamap.io.dachshund import Config, read_config
from lyamap.tomography import variance

SETTINGS = {"lx": 9, "ly": 8, "lz": 18, "map_nx": 5, "map_ny": 4, "map_nz": 7, "corr_var_s": 0.05}
SETTINGS |= {"corr_l_perp": 1.5, "corr_l_para": 1, "option_map_covar": 1, "option_noise_covar": 1}


@pytest.fixture
def survey(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lyamap.export(survey := ragged_survey(), "dachshund", "pixel_data.bin")
    Path("input.cfg").write_text("".join(f"{key} = {value}\n" for key, value in SETTINGS.items()))
    return survey


@pytest.mark.parametrize(("exact_pixels", "tolerance"), [(4000, 1e-6), (0, 0.01)])
def test_the_map_and_both_covariances_equal_dense_formulas(
    survey, monkeypatch, exact_pixels, tolerance
):
    monkeypatch.setattr(variance, "EXACT_PIXELS", exact_pixels)
    lyamap.dachshund("input.cfg")

    def covariance(points):
        return 0.05 * np.exp(
            -0.5 * np.sum(((points[:, None] - survey.position) / [1.5, 1.5, 1]) ** 2, axis=-1)
        )

    cross = covariance(centres(Box((9, 8, 18), (5, 4, 7))).reshape(-1, 3))
    weights = np.linalg.solve(covariance(survey.position) + np.diag(survey.sigma**2), cross.T).T
    for name, expected, limit in (
        ("map", weights @ survey.delta, 1e-4),
        ("map_covar", np.sum(weights * cross, axis=1), tolerance),
        ("map_covar_nd", cross**2 @ survey.sigma**-2, 1e-4),
    ):
        assert np.std(np.fromfile(f"{name}.bin") - expected) < limit * expected.std(), name
    with pytest.raises(InputError, match="overwrite=True"):
        lyamap.dachshund("input.cfg")


@needs_shared
def test_it_matches_dachshund_on_eboss(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SHARED / "data/eboss", tmp_path / "eboss"))
    Path().chmod(0o755)
    lyamap.dachshund("input.cfg")
    found, expected = np.fromfile("map.bin"), np.fromfile("dachshund_map.bin")
    assert np.sqrt(np.mean((found - expected) ** 2)) < 0.01 * expected.std()


@pytest.mark.parametrize("seed", range(20))
def test_configs_as_people_type_them(tmp_path, seed):
    rng, lines = np.random.default_rng(seed), ["My run of 3 May", "lx = 1"]
    for key, value in SETTINGS.items():
        number = rng.choice([str(value), f"{value:f}", f"{value:e}"])
        gap, tail = (
            rng.choice([" = ", " =", "=", "\t=\t", ": ", " "]),
            rng.choice(["", " Mpc/h", "# why", " # a = 3"]),
        )
        lines += [
            f"{rng.choice([key, key.upper(), '  ' + key])}{gap}{number}{tail}",
            rng.choice(["", "#lx = 3", " "]),
        ]
    (tmp_path / "a").write_bytes(
        (rng.choice(["", "\ufeff"]) + rng.choice(["\n", "\r\n", "\r"]).join(lines)).encode()
    )
    assert read_config(tmp_path / "a") == Config(**SETTINGS)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("corr_l_par = 2", "Line 12 has the unknown key corr_l_par"),
        ("corr_var_s = 0,05", "point for decimals"),
        ("lx = 171.4 * 0.7", "one plain number"),
        ("lx = 171.4*0.7", "Give a value"),
        ("lx = 1 000", "one plain number"),
        ("lx = 9 ly = 8", "one plain number"),
        ("map_path = my results/map.bin", "in quotes"),
        ("map-nx = 3", "unknown key map-nx"),
        ("pixel_path pixels.bin", "unknown key"),
        ("map_nx = 2.5", "whole number"),
        ("lx = nan", "lx is nan"),
        ("lx =", "Give a value"),
        ("num_pixels = 99999", "num_pixels = 99999"),
        ("map_nx = 1e12", "GB"),
        ("map_path = pixel_data.bin", "both an input"),
        ("map_path = map_covar.bin", "covariance file"),
        ("pixel_data_path = absent", "does not exist"),
    ],
)
def test_bad_configs_name_the_cause(survey, line, words):
    Path("input.cfg").write_text(Path("input.cfg").read_text() + line)
    with pytest.raises(InputError, match=words):
        lyamap.dachshund("input.cfg", overwrite=True)
    assert not Path("map.bin").exists()


def test_paths_are_what_was_typed(tmp_path):
    (tmp_path / "a").write_text(
        'map_path = "my results/map.bin"  # out\npixel_data_path = run#2/pixels.bin'
    )
    config = read_config(tmp_path / "a")
    assert (config.map_path, config.pixel_data_path) == ("my results/map.bin", "run#2/pixels.bin")


def test_a_sentinel_pixel_is_dropped_and_counted(survey):
    np.append(np.fromfile("pixel_data.bin"), [5, 4, 9, 0.2, -999]).tofile("pixel_data.bin")
    assert lyamap.dachshund("input.cfg").dropped == 1
    assert abs(np.fromfile("map.bin")).max() < 1
