import itertools

import numpy as np
import pytest

from lyamap import Box, InputError
from lyamap.numerics import threads
from lyamap.numerics.assignment import deposit, mass_weighted

KERNELS = {
    "ngp": lambda d: 1.0 * (d < 0.5),
    "cic": lambda d: np.maximum(1 - d, 0),
    "tsc": lambda d: np.where(d < 0.5, 0.75 - d**2, 0.5 * np.maximum(1.5 - d, 0) ** 2),
}


def slow_deposit(box, position, weights, window):
    """Each particle's window at every cell centre, summed over periodic images."""
    shares = []
    for axis, side in enumerate(box.size):
        gap = position[:, axis, None].astype(float) % side - box.centres(axis)
        shares.append(
            sum(KERNELS[window](abs(gap + n * side) / box.cell_size[axis]) for n in range(-2, 3))
        )
    return np.einsum("n,ni,nj,nk->ijk", weights, *shares, optimize=True)


@pytest.mark.parametrize("window", KERNELS)
@pytest.mark.parametrize("shape", [(23, 4, 5), (1, 2, 3), (2, 1, 1)])
@pytest.mark.parametrize("ordered", [False, True])
def test_deposit_is_the_sum_of_the_windows(window, shape, ordered):
    rng, box = np.random.default_rng(0), Box((7.0, 5.0, 3.0), shape)
    position, weights = rng.uniform(-8, 15, (9000, 3)), rng.uniform(0, 2, 9000)
    position = position[np.argsort(position[:, 0])] if ordered else position
    mesh = np.ones(shape)
    deposit(mesh, box, position, weights, window)
    np.testing.assert_allclose(mesh - 1, slow_deposit(box, position, weights, window), rtol=1e-10)


def test_the_number_of_threads_changes_no_bit(monkeypatch):
    box, meshes = Box(10.0, (11, 6, 7)), []
    position = np.random.default_rng(1).uniform(0, 10, (20000, 3)).astype(np.float32)
    position[:10000].sort(axis=0)
    for count in (1, 2, 5, 16):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        meshes.append(np.zeros(box.shape, np.float32))
        deposit(meshes[-1], box, position)
    np.testing.assert_allclose(
        meshes[0], slow_deposit(box, position, np.ones(20000), "cic"), rtol=1e-4
    )
    assert all(np.array_equal(a, b) for a, b in itertools.pairwise(meshes))


def test_extreme_positions_keep_their_mass_and_bad_ones_are_refused():
    box, mesh = Box(10.0, (5, 5, 5)), np.zeros((5, 5, 5))
    deposit(mesh, box, np.array([[10.0, 0.0, -1e-20], [1e30, -1e30, 3e18]]), np.ones(2))
    deposit(mesh, box, np.empty((0, 3)), np.ones(0))
    assert mesh.sum() == pytest.approx(2)
    with pytest.raises(InputError, match="NaN"):
        deposit(mesh, box, np.array([[1.0, np.nan, 1.0]]), np.ones(1))
    with pytest.raises(InputError, match="one weight each"):
        deposit(mesh, box, np.ones((3, 3)), np.ones(2))


def test_empty_cells_take_the_mean_of_their_nearest_neighbours():
    mass, value = np.zeros((9, 3, 3), np.float32), np.zeros((9, 3, 3), np.float32)
    mass[0], mass[4], value[0], value[4] = 1, 3, 100, 200
    filled = mass_weighted(mass * value, mass)
    np.testing.assert_allclose(filled[:, 1, 2], [100, 100, 175, 200, 200, 200, 200, 100, 100])
    assert not mass_weighted(0 * mass, 0 * mass).any()
