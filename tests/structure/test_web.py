import numpy as np
import pytest
from helpers import centres, grid_of

import lyamap
from lyamap import Box
from lyamap.structure.eigen import COMPONENTS, diagonalise


def test_eigenvalues_and_vectors_match_lapack_even_when_degenerate():
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(3000, 3, 3)))[0]
    rotation[:50] = np.eye(3)
    values = np.where(
        np.arange(3000)[:, None] < 1500, rng.integers(-1, 2, (3000, 3)), rng.normal(size=(3000, 3))
    )
    matrices = np.einsum("nij,nj,nkj->nik", rotation, values, rotation).astype(np.float32)
    found, vectors = diagonalise([matrices[:, i, j].copy() for i, j in COMPONENTS], vectors=True)
    assert np.allclose(
        np.transpose(found), np.linalg.eigvalsh(matrices.astype(float))[:, ::-1], atol=1e-6
    )
    assert np.allclose(
        np.einsum("nij,rjn->rin", matrices, vectors), np.array(found)[:, None] * vectors, atol=1e-5
    )
    assert np.allclose(np.einsum("rin,sin->nrs", vectors, vectors), np.eye(3), atol=1e-5)


@pytest.mark.parametrize("shape", [(24, 20, 30), (21, 19, 25)])
def test_a_plane_wave_has_one_eigenvalue_along_its_direction(shape):
    box = Box((30, 20, 40), shape)
    k = 2 * np.pi * np.array([2, -1, 3]) / box.size
    wave = 0.3 * np.cos(centres(box) @ k)
    web = lyamap.find_web(
        grid_of(box.size, dm_density=1 + wave), threshold=0.01, eigenvalues=True, eigenvectors=True
    )
    expected = wave * np.exp(-2 * k @ k)
    for rank, value in enumerate((np.maximum(expected, 0), 0, np.minimum(expected, 0))):
        assert np.allclose(web[f"web_eigenvalue_{rank + 1}"], value, atol=1e-5)
    along = sum(
        web[f"web_eigenvector_1_{axis}"] * part
        for axis, part in zip("xyz", k / np.linalg.norm(k), strict=True)
    )
    assert np.allclose(abs(along[expected > 0.01]), 1, atol=1e-4) and np.array_equal(
        web["web_class"], expected > 0.01
    )


@pytest.mark.parametrize("sigma", [0, 2])
def test_an_open_box_is_classified_as_its_mirror_images_would_be(sigma):
    field = np.random.default_rng(0).normal(size=(12, 9, 20))
    mirrored = np.pad(field, [(0, n) for n in field.shape], "symmetric")
    found, expected = (
        lyamap.find_web(grid, smoothing_sigma=sigma, eigenvalues=True)
        for grid in (
            grid_of((10, 8, 15), periodic=False, delta_flux=field),
            grid_of((20, 16, 30), delta_flux=mirrored),
        )
    )
    for name in ("web_eigenvalue_1", "web_eigenvalue_2", "web_eigenvalue_3"):
        assert np.allclose(found[name], expected[name][:12, :9, :20], atol=1e-5)


def test_flux_has_the_order_reversed_and_voids_fill_their_fraction():
    field = np.random.default_rng(0).normal(0, 0.1, (20,) * 3)
    flux, matter = (
        lyamap.find_web(grid_of(30, **fields), void_fraction=0.3)["web_class"]
        for fields in ({"delta_flux": -field}, {"dm_density": 1 + field})
    )
    assert np.mean(flux == 0) == pytest.approx(0.3, abs=1e-3) and np.mean(flux == matter) > 0.999
