"""Carry sightlines smoothly into their gaps and past their ends."""

import numpy as np

from lyamap.core.arrays import FloatArray

REACH = 4.0  # correlation lengths


class Gaps:
    """Predicts empty nodes from the nearest full ones, for an exponential correlation.

    `trust` has a row for each sightline, and is the share of each node's variance that is signal.
    It is 0 at the empty nodes. The correlation's `length` is in nodes.
    """

    def __init__(self, trust: FloatArray, length: float) -> None:
        nodes = trust.shape[1]
        node = np.arange(nodes, dtype=np.float32)
        before = np.maximum.accumulate(np.where(trust > 0, node, -np.inf), axis=1)
        after = np.minimum.accumulate(np.where(trust > 0, node, np.inf)[:, ::-1], axis=1)[:, ::-1]
        nearest = np.minimum(node - before, after - node)
        line, empty = np.nonzero((nearest > 0) & (nearest < REACH * length))
        ends = np.stack([before[line, empty], after[line, empty]])
        correlation = np.exp(-abs(ends - empty) / length)
        weights = correlation * (1 - correlation[::-1] ** 2) / (1 - correlation.prod(axis=0) ** 2)
        self._empty = line * nodes + empty
        self._ends = line * nodes + ends.clip(0, nodes - 1).astype(np.int64)
        self._weights = (weights * trust.ravel()[self._ends]).astype(np.float32)

    def fill(self, values: FloatArray) -> None:
        """Put the predictions in the empty nodes."""
        values.put(self._empty, np.sum(self._weights * values.take(self._ends), axis=0))

    def fold(self, values: FloatArray) -> None:
        """The transpose of `fill`, which hands the empty nodes' values back to the full ones."""
        shares = self._weights * values.take(self._empty)
        np.add.at(values.reshape(-1), self._ends.ravel(), shares.ravel())
