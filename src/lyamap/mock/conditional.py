"""P(target | properties): bin the properties, keep each bin's values, and draw from them."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.errors import InputError
from lyamap.numerics.blocks import BLOCK
from lyamap.numerics.threads import compiled, over_range

KEPT_VALUES = 512  # in each bin
CELLS_PER_BIN = 12  # counting empty bins, which are most of them when properties are correlated
MOST_BINS = 256  # of one property
BUCKET_BITS = 17
FEW_EDGES = 16
TAIL_STRETCH = 1.4
NORMAL_RANGE, NORMAL_STEPS = 5.0, 2**14


def bin_counts(shares: Sequence[float], cells: int) -> list[int]:
    """Each property's number of bins, in proportion to its share, for this many training cells."""
    factor = (cells / CELLS_PER_BIN / math.prod(shares)) ** (1 / len(shares))
    return [int(np.clip(share * factor, 2, MOST_BINS * share / max(shares))) for share in shares]


def rank_edges(sample: FloatArray, bins: int) -> FloatArray:
    """The inner edges of bins at fixed ranks, which suit values of any sign or range.

    The bins in the tails hold fewer cells, since the values lie further apart there.
    """
    ranks = ndtr(TAIL_STRETCH * ndtri(np.arange(1, bins) / bins))
    ordered = np.sort(sample)
    return ordered[(ranks * len(ordered)).astype(int)]


class Bins:
    """The bins between some properties' inner `edges`, with tables by which to find them."""

    def __init__(self, edges: Iterable[FloatArray]) -> None:
        self._searches = [
            (_edges_below(inner), np.append(inner, np.float32(np.inf))) for inner in edges
        ]

    def index(self, properties: Iterable[FloatArray], shape: tuple[int, ...]) -> IntArray:
        """Each cell's flat bin number.

        The properties are taken one at a time, so a generator need hold only one in memory.
        """
        index = np.full(shape, 0, np.int32)  # the pages of np.zeros would each be mapped twice
        searches = iter(self._searches)  # zip would keep each property alive while the next is made
        for values in properties:
            values = np.ascontiguousarray(values, np.float32).ravel()
            over_range(_add_property, index.size, *next(searches), values, index.ravel())
            del values
        return index


def bin_index(
    properties: Iterable[FloatArray], edges: Iterable[FloatArray], shape: tuple[int, ...]
) -> IntArray:
    """Each cell's flat bin number, for edges that are used once."""
    return Bins(edges).index(properties, shape)


def _edges_below(edges: FloatArray) -> IntArray:
    """How many edges lie below the values that start with each pattern of leading bits."""
    return np.searchsorted(edges, _bucket_floors()).astype(np.uint32)


@functools.cache
def _bucket_floors() -> FloatArray:
    """The lowest float32 that starts with each pattern of leading bits."""
    bits = np.arange(2**BUCKET_BITS, dtype=np.uint32) << (32 - BUCKET_BITS)
    bits[len(bits) // 2 :] += 2 ** (32 - BUCKET_BITS) - 1
    return np.nan_to_num(bits.view(np.float32), nan=-np.inf)


@compiled
def _add_property(
    start: int, stop: int, below: IntArray, edges: FloatArray, values: FloatArray, index: IntArray
) -> None:
    """A value's leading bits tell how many edges lie `below` its bucket, and few lie within it."""
    if len(edges) <= FEW_EDGES:
        _count_edges(edges, values[start:stop], index[start:stop])
        return
    bits = values.view(np.uint32)
    for cell in range(np.uint64(start), np.uint64(stop)):
        found = np.uint64(below[bits[cell] >> np.uint32(32 - BUCKET_BITS)])
        found += np.uint64(edges[found] < values[cell])
        while edges[found] < values[cell]:
            found += np.uint64(1)
        index[cell] = index[cell] * len(edges) + np.int64(found)


@compiled
def _count_edges(edges: FloatArray, values: FloatArray, index: IntArray) -> None:
    """With few edges it is quicker to compare many values at once with each."""
    for first in range(0, len(values), BLOCK):
        block, found = values[first : first + BLOCK], index[first : first + BLOCK]
        for n in range(len(block)):
            found[n] *= len(edges)
        for edge in edges[:-1]:
            for n in range(len(block)):
                found[n] += edge < block[n]


@dataclass(frozen=True, eq=False)
class Conditional:
    """The distribution of the target in each bin of the properties.

    A bin has `count` rising quantiles of the target, which start at `values[first]`. A bin that was
    empty in training points to the distribution given fewer properties.
    """

    edges: tuple[FloatArray, ...]
    first: IntArray
    count: IntArray
    values: FloatArray

    def __post_init__(self) -> None:
        shape = (math.prod(len(inner) + 1 for inner in self.edges),)
        if not (
            self.first.shape == self.count.shape == shape
            and self.first.dtype == self.count.dtype == np.int32
            and self.first.min() >= 0
            and self.count.min() > 0
            and (self.first.astype(np.int64) + self.count).max() <= len(self.values)
        ):
            raise InputError("A bias table's bins do not match its values. Train the model again.")

    @classmethod
    def measure(
        cls, edges: Sequence[FloatArray], index: IntArray, values: FloatArray
    ) -> Conditional:
        """The table for cells in order of rising `values`, whose bins are `index`."""
        sizes = [len(inner) + 1 for inner in edges]
        bins = np.arange(math.prod(sizes))
        first, count, kept = _group(index, values, len(bins))
        thinned = slice(None, None, max(1, len(values) // 100_000))
        # Empty bins drop their properties, starting from the last, until they hold some cells.
        for properties in reversed(range(len(sizes))):
            empty = count == 0
            if not empty.any():
                break
            merged = math.prod(sizes[properties:])
            coarse_first, coarse_count, coarse = _group(
                index[thinned] // merged, values[thinned], len(bins) // merged
            )
            first[empty] = len(kept) + coarse_first[bins[empty] // merged]
            count[empty] = coarse_count[bins[empty] // merged]
            kept = np.concatenate([kept, coarse])
        return cls(tuple(edges), first, count, kept)

    @functools.cached_property
    def bins(self) -> Bins:
        """The bins between the `edges`."""
        return Bins(self.edges)

    def draw(
        self, index: IntArray, normal: FloatArray, values: FloatArray | None = None
    ) -> FloatArray:
        """Replace each standard normal value by the same quantile of its cell's distribution.

        Any `values` stand for the table's own on some other scale.
        """
        table = (self.first, self.count, self.values if values is None else values)
        over_range(_draw, index.size, *table, _normal_ranks(), index.ravel(), normal.ravel())
        return normal

    def means(self, values: FloatArray) -> FloatArray:
        """Each bin's mean of `values`, which stand for the table's own on some other scale."""
        total = np.append(0, np.cumsum(values, dtype=float))
        sums = total[self.first + self.count] - total[self.first]
        return (sums / self.count).astype(np.float32)


@compiled
def _group(index: IntArray, values: FloatArray, bins: int) -> tuple[IntArray, IntArray, FloatArray]:
    """Each bin's start and count in a list of evenly spaced quantiles, and that list.

    A counting sort by bin keeps the values rising within each bin.
    """
    starts = np.zeros(bins + 1, np.int64)
    for cell in range(len(index)):
        starts[index[cell] + 1] += 1
    cells = starts[1:]
    starts = np.cumsum(starts)
    grouped = np.empty_like(values)
    cursor = starts.copy()
    for cell in range(len(index)):
        grouped[cursor[index[cell]]] = values[cell]
        cursor[index[cell]] += 1
    first, count = np.empty(bins, np.int32), np.empty(bins, np.int32)
    kept = np.empty_like(values)
    end = 0
    for b in range(bins):
        first[b] = end
        count[b] = min(cells[b], KEPT_VALUES)
        for n in range(count[b]):
            kept[end + n] = grouped[starts[b] + (2 * n + 1) * cells[b] // (2 * count[b])]
        end += count[b]
    return first, count, kept[:end].copy()


@functools.cache
def _normal_ranks() -> FloatArray:
    """The normal distribution's cumulative probability, at evenly spaced values."""
    normal = ((np.arange(NORMAL_STEPS) + 0.5) / NORMAL_STEPS * 2 - 1) * NORMAL_RANGE
    return ndtr(normal).astype(np.float32)


@compiled
def _draw(
    start: int,
    stop: int,
    first: IntArray,
    count: IntArray,
    values: FloatArray,
    ranks: FloatArray,
    index: IntArray,
    field: FloatArray,
) -> None:
    """The loops are short and apart, so that the processor can look up many cells at once."""
    entry = np.empty(BLOCK, np.uint32)
    for cell in range(start, stop, BLOCK):
        block, bins = field[cell : min(cell + BLOCK, stop)], index[cell:]
        for n in range(len(block)):
            at = (block[n] + NORMAL_RANGE) * (NORMAL_STEPS / (2 * NORMAL_RANGE))
            entry[n] = min(max(int(np.int32(at)), 0), NORMAL_STEPS - 1)
        for n in range(len(block)):
            number = np.uint32(bins[n])
            size = count[number]
            entry[n] = first[number] + min(int(ranks[entry[n]] * size), size - 1)
        for n in range(len(block)):
            block[n] = values[entry[n]]
