from dataclasses import replace

import numpy as np
import pytest
from helpers import needs_shared, nyx
from scipy.stats import spearmanr

import lyamap
from lyamap import Box, InputError
from lyamap.mock import training
from lyamap.mock.canvas import Canvas

FLUX = "flux_redshift"


def scores(model, truth, seeds=8):
    return lyamap.validate((model.paint(truth, seed=seed) for seed in range(seeds)), truth).scores


def test_hydro_bam_reaches_the_papers_level(models, box_a, box_b):
    assert abs(scores(models["hydro-bam"], box_a)["monopole_error"][1:3]).max() < 0.03
    unseen = scores(models["hydro-bam"], box_b)
    assert unseen[f"cdf_distance_{FLUX}"] < 0.01 and unseen["correlation"][3] > 0.95


def test_the_default_beats_the_others_on_an_unseen_box(models, box_b):
    """One band's hexadecapole is near its limit, so the default needs many seeds to be steady."""
    default = scores(models[training.METHODS[0]], box_b, 48)
    others = [scores(models[method], box_b) for method in training.METHODS[1:]]
    assert default[f"cdf_distance_{FLUX}"] < 0.005 and abs(default["mean_error"]) < 0.002
    assert default["correlation"][3] > 0.97 and default["bispectrum_error"] < 0.1
    assert np.all(abs(default["randomness"][2:] - 1) < 0.3)
    for name, limit in (
        ("monopole", 0.02),
        ("power_1d", 0.02),
        ("quadrupole", 0.03),
        ("hexadecapole", 0.05),
    ):
        assert np.all(
            abs(default[f"{name}_error"]) <= np.maximum(limit, 2.5 * default[f"{name}_scatter"])
        ), name
    for other in others:
        assert (
            default["bispectrum_error"] < other["bispectrum_error"]
            and default["correlation"][3] > other["correlation"][3]
        )


def test_painted_gas_matches_the_truth(models, whole_box_b):
    mock = models["neural-bam"].paint(whole_box_b, seed=1)
    distances = lyamap.validate(mock, whole_box_b).scores
    for name in ("hii_density", "hi_density"):
        assert distances[f"cdf_distance_{name}"] < 0.01
        found, true = (
            lyamap.power_spectrum(replace(grid, fields={"log": np.log(grid[name])})).multipoles(
                [0.35, 1, 2]
            )
            for grid in (mock, whole_box_b)
        )
        assert np.allclose(found.monopole, true.monopole, rtol=0.05)


@pytest.mark.parametrize("method", training.METHODS)
def test_a_tile_with_a_margin_paints_as_the_whole_box(models, box_b, method):
    fields = {
        name: np.tile(values[:, :24, :24], (4, 1, 1)) for name, values in box_b.fields.items()
    }
    whole = replace(box_b, box=Box((200, 18.75, 18.75), (256, 24, 24)), fields=fields)
    full = Canvas.of(whole, fields, 5)
    tile = replace(
        full,
        fields={name: values[70:150].copy() for name, values in fields.items()},
        indices=(np.arange(70, 150), *full.indices[1:]),
    )
    for canvas in (full, tile):
        for step in models[method].steps:
            canvas.fields[step.target] = step.paint(canvas)
    assert (
        np.corrcoef(tile.fields[FLUX][32:-32].ravel(), full.fields[FLUX][102:118].ravel())[0, 1]
        > 0.999
    )


def test_a_repeated_box_gets_fresh_noise_and_a_seed_repeats(models, box_b):
    model = models["neural-bam"]
    fields = {name: np.tile(values, (2, 1, 1)) for name, values in box_b.fields.items()}
    doubled = model.paint(
        replace(box_b, box=Box((100, 50, 50), (128, 64, 64)), fields=fields), seed=1
    )[FLUX]
    drawn = model.paint(box_b)
    assert np.std(doubled[:64] - doubled[64:]) == pytest.approx(
        np.std(doubled[:64] - drawn[FLUX]), rel=0.05
    )
    assert np.array_equal(model.paint(box_b, seed=drawn.attributes["seed"])[FLUX], drawn[FLUX])


def test_the_faces_of_an_open_box_do_not_meet(models, box_b):
    grid = replace(box_b, box=replace(box_b.box, periodic=False))
    changed = {name: values.copy() for name, values in grid.fields.items()}
    changed["dm_density"][:2] = 3
    first, second = (
        models["neural-bam"].paint(one, seed=1)[FLUX]
        for one in (grid, replace(grid, fields=changed))
    )
    assert first.shape == (64,) * 3 and np.std((first - second)[-2:]) < 0.02 * np.std(
        (first - second)[:2]
    )


def test_an_open_reference_trains_as_well_as_a_periodic_one(box_a):
    model = lyamap.train(replace(box_a, box=replace(box_a.box, periodic=False)), seed=1)
    found = scores(model, box_a)
    assert (
        abs(found["monopole_error"][1:]).max() < 0.04
        and abs(found["quadrupole_error"][2:]).max() < 0.05
    )


GAS = ["hii_density", "hi_density"]


@pytest.mark.parametrize("method", ["neural-bam", "hydro-bam"])
@pytest.mark.parametrize(
    ("options", "painted"),
    [
        ({"space": "real"}, [*GAS, "flux_real"]),
        (
            {"temperature": True, "redshift_hi": True},
            [*GAS, "temperature", FLUX, "hi_density_redshift"],
        ),
        ({"gas": "reference"}, [FLUX]),
        ({"gas": "none"}, [FLUX]),
    ],
)
def test_each_option_paints_its_fields(quickly, small, method, options, painted):
    mock = lyamap.train(small, method, seed=1, **options).paint(small, seed=2)
    assert list(mock.fields) == painted
    for name in set(painted) & set(small.fields):
        assert spearmanr(mock[name].ravel(), small[name].ravel()).statistic > 0.75, name
    if "hi_density_redshift" in painted:
        assert mock.mean("hi_density_redshift") == pytest.approx(mock.mean("hi_density"), rel=1e-4)


def test_the_simulations_own_gas_predicts_flux_best(models, box_a):
    assert (
        lyamap.train(box_a, gas="reference", seed=1).held_out_error
        < 0.6 * models["neural-bam"].held_out_error
    )


def test_held_out_volume_is_not_fitted(quickly, small):
    flux = small[FLUX].copy()
    flux[21:] = flux[21:, ::-1]
    model = lyamap.train(replace(small, fields={**small.fields, FLUX: flux}), seed=1)
    assert model.held_out_error > 2 * model.fitted_error


def test_several_references_of_any_shape_are_pooled(quickly, small):
    cut = replace(
        small,
        box=Box((18.75, 15.625, 14.0625), (24, 20, 18), False),
        fields={name: values[..., :18] for name, values in small.fields.items()},
    )
    both = lyamap.train(
        [small, cut], "hydro-bam", properties={"hii": ["tidal_2", "web_class"], "hi": []}, seed=1
    )
    assert len(both.references) == 2 and both.steps[0].properties.invariants == (
        "tidal_2",
        "web_class",
    )
    assert np.corrcoef(both.paint(cut, seed=1)[FLUX].ravel(), cut[FLUX].ravel())[0, 1] > 0.7


def test_the_fgpa_recovers_its_own_formula(small):
    flux = np.exp(-0.3 * small["dm_density"] ** 1.5)
    model = lyamap.train(
        replace(small, fields={**small.fields, "flux_real": flux}), "fgpa", space="real"
    )
    assert np.allclose(model.steps[0].optical_depth[0, :2], [np.log(0.3), 1.5], atol=0.005)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "bam"}, "hydro-bam"),
        ({"properties": {"hi": []}}, "method=hydro-bam"),
        ({"method": "hydro-bam", "properties": {"hii": ["hi_density"]}}, "hessian_1"),
        ({"method": "fgpa", "temperature": True}, "no gas"),
        ({"seed": -1}, "whole number"),
    ],
)
def test_impossible_settings_are_refused(small, options, words):
    with pytest.raises(InputError, match=words):
        lyamap.train(small, **options)


def test_training_does_not_depend_on_a_few_cells_that_rule_the_mean_of_hi(box_a, box_b, models):
    hi = box_a["hi_density"].copy()
    hi[hi >= np.sort(hi, axis=None)[-3]] *= 1e7
    model = lyamap.train(
        replace(box_a, fields={**box_a.fields, "hi_density": hi / hi.mean()}), "hydro-bam", seed=1
    )
    assert np.median(hi / hi.mean()) < 1e-3
    errors = [
        np.std(one.paint(box_b, seed=1)["flux_redshift"] - box_b["flux_redshift"])
        for one in (model, models["hydro-bam"])
    ]
    assert errors[0] == pytest.approx(errors[1], rel=0.05)


@needs_shared
def test_the_large_scale_bias_holds_in_coarse_cells():
    reference = lyamap.prepare(nyx("snapshot_a_z2.0"), 32, mean_flux=0.872)
    solved = lyamap.evolve(lyamap.read(nyx("linear_a")), cells=32, redshift=2, particles=1)
    dark = lyamap.evolve(box=250, cells=160, redshift=2, seed=1, particles=1, velocities="z")
    mock = lyamap.train(reference, dark_matter=solved, seed=1).paint(dark, seed=1)
    assert lyamap.linear_bias(mock, matter=dark).bias == pytest.approx(
        -0.05, abs=0.01
    )  # as in cells half as wide
