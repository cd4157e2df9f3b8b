"""The watershed: each cell belongs to the peak from which a falling level reaches it."""

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.numerics.threads import compiled


def watershed(
    height: FloatArray, inside: NDArray[np.bool_], may_lead: NDArray[np.bool_], prominence: float
) -> tuple[NDArray[np.int32], IntArray]:
    """Each cell's region, counted from 1 or else 0, and the regions' peaks, from the highest.

    Regions cover the cells `inside`, which touch by faces, edges or corners in an open box. A peak
    has its own region if it `may_lead` one and stands `prominence` above the pass to any higher
    region. Other peaks join their neighbours, or are dropped if they have none.
    """
    cells = np.flatnonzero(inside)
    cells = cells[np.argsort(-height.ravel()[cells], kind="stable")]
    rank = np.full(np.add(height.shape, 2), -1, np.int32)
    index = np.unravel_index(cells, height.shape)
    padded: IntArray = np.ravel_multi_index(tuple(axis + 1 for axis in index), rank.shape)
    steps = (np.argwhere(np.ones((3, 3, 3))) - 1) @ (np.array(rank.strides) // rank.itemsize)
    leads = may_lead[index]
    peak = _flood(padded, steps, rank.ravel(), height[index], leads, prominence)
    kept = np.flatnonzero((peak == np.arange(len(peak))) & leads)
    number = np.zeros(len(peak), np.int32)
    number[kept] = 1 + np.arange(len(kept))
    regions = np.zeros(height.shape, np.int32)
    regions[index] = number[peak]
    return regions, np.column_stack(index)[kept]


@compiled
def _flood(
    cells: IntArray,
    steps: IntArray,
    rank: NDArray[np.int32],
    height: FloatArray,
    leads: NDArray[np.bool_],
    prominence: float,
) -> IntArray:
    """For cells in order of falling height, the rank of each one's peak."""
    parent = np.arange(len(cells))
    for n, cell in enumerate(cells):
        highest = n
        for step in steps:
            if 0 <= rank[cell + step] < highest:
                highest = rank[cell + step]
        parent[n] = _root(parent, highest)
        rank[cell] = n
        for step in steps:
            if rank[cell + step] < 0:
                continue
            one, other = _root(parent, n), _root(parent, rank[cell + step])
            upper, lower = min(one, other), max(one, other)
            if leads[lower] and not leads[upper]:
                parent[upper] = lower
            elif not leads[lower] or height[lower] - height[n] < prominence:
                parent[lower] = upper
    for n in range(len(cells)):
        parent[n] = _root(parent, n)
    return parent


@compiled
def _root(parent: IntArray, n: int) -> int:
    while parent[n] != n:
        parent[n] = parent[parent[n]]
        n = parent[n]
    return n
