from dataclasses import replace

import numpy as np
import pytest
from helpers import grid_of
from scipy import ndimage

import lyamap
from lyamap.numerics import threads
from lyamap.structure.eigen import COMPONENTS
from lyamap.structure.tidal import TidalField, over_tensors


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(threads, "PIECE_CELLS", 1000)


def slow_tensor(field, box, sigma):
    """k_i k_j delta / k^2 in the last two axes. An open box is joined to its mirror images."""
    whole = field if box.periodic else np.pad(field, [(0, n) for n in field.shape], "symmetric")
    cycles = np.ix_(*map(np.fft.fftfreq, whole.shape))
    k = [2 * np.pi * one / cell for one, cell in zip(cycles, box.cell_size, strict=True)]
    signed = [one * (abs(own) < 0.5) for one, own in zip(k, cycles, strict=True)]
    squared = sum(one**2 for one in k)
    squared[0, 0, 0] = np.inf
    potential = np.fft.fftn(whole.astype(float)) * np.exp(-0.5 * sigma**2 * squared) / squared
    tensor = np.empty((*whole.shape, 3, 3))
    for i, j in np.ndindex(3, 3):
        factor = k[i] ** 2 if i == j else signed[i] * signed[j]
        tensor[..., i, j] = np.fft.ifftn(potential * factor).real
    return tensor[tuple(map(slice, field.shape))]


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize(("shape", "sigma"), [((14, 12, 16), 0.01), ((13, 17, 15), 2.5)])
def test_the_tidal_tensor_in_slabs_is_that_of_the_whole_box(shape, sigma, periodic):
    box = lyamap.Box(np.multiply(shape, (1, 0.8, 1.2)), shape, periodic)
    field = np.random.default_rng(0).standard_normal(shape, np.float32)
    expected = slow_tensor(field, box, sigma)
    parts = over_tensors(lambda _, tensors: tensors[0], [TidalField(field, box, sigma)], slabs=3)
    for found, (i, j) in zip(np.concatenate(parts, axis=1), COMPONENTS, strict=True):
        assert np.allclose(found, expected[..., i, j], atol=1e-4 * expected.std())


@pytest.mark.parametrize("has_holes", [False, True])
def test_scores_summed_in_pieces_are_those_of_whole_fields(has_holes):
    shape = (23, 20, 22)
    signal, error = ndimage.gaussian_filter(
        np.random.default_rng(1).standard_normal((2, *shape)), (0, 1, 1, 1)
    )
    x, y, z = np.indices(shape)
    masks = (z > 3, x + y > 9) if has_holes else (z >= 0, z >= 0)
    known = masks[0] & masks[1]
    truth = grid_of(shape, flux_redshift=0.7 + 0.2 * signal, constrained=masks[0])
    truth = replace(truth, box=replace(truth.box, periodic=False))
    found = replace(truth, fields={"delta_flux": 0.2 * (signal + error), "constrained": masks[1]})
    with threads.limited_to(3):
        result = lyamap.score(found, truth)

    flux = truth["flux_redshift"].astype(float)
    deltas = flux / flux[masks[0]].mean() - 1, found["delta_flux"].astype(float)
    weight = ndimage.gaussian_filter(known * 1.0, 2)[known]
    true, mapped = (ndimage.gaussian_filter(delta * known, 2)[known] / weight for delta in deltas)
    assert result.pearson == pytest.approx(np.corrcoef(true, mapped)[0, 1], rel=1e-4)
    assert result.slope == pytest.approx(np.polyfit(true, mapped, 1)[0], rel=1e-4)
    assert result.rms_error == pytest.approx(np.sqrt(np.mean((true - mapped) ** 2)), rel=1e-4)

    filled = (np.where(known, delta, delta[known].mean()) for delta in deltas)
    tensors = np.array([slow_tensor(one, truth.box, 2)[known] for one in filled])
    values, vectors = (one[..., ::-1] for one in np.linalg.eigh(tensors))
    classes = [(one <= np.quantile(one[:, 2], 0.78)).sum(axis=1) for one in values]
    counts = np.histogram2d(*classes, bins=np.arange(5))[0]
    cosines = abs(np.sum(vectors[0] * vectors[1], axis=1)).T
    assert np.mean(result.webs[1]["web_class"][known] != classes[1]) < 1e-3
    assert result.web_agreement == pytest.approx(np.mean(classes[0] == classes[1]), abs=1e-3)
    assert np.allclose(result.confusion, counts / counts.sum(axis=1, keepdims=True), atol=3e-3)
    correlations = [np.corrcoef(values[..., rank])[0, 1] for rank in range(3)]
    assert np.allclose(result.eigenvalue_correlation, correlations, atol=1e-4)
    assert np.allclose(result.alignment, cosines.mean(axis=1), atol=1e-4)
    densities = [np.histogram(one, 10, (0, 1), density=True)[0] for one in cosines]
    assert np.allclose(result.alignment_pdf, densities, atol=5e-3)
