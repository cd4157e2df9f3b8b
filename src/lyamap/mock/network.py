"""A small neural network that predicts a value and the size of its own error."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.errors import InputError
from lyamap.mock.features import Fields, fill_features
from lyamap.numerics.blocks import BLOCK, ROW, workspace
from lyamap.numerics.lanes import LANES, load, maximum, repeated, store
from lyamap.numerics.threads import compiled

GROUP = 4  # outputs that are summed together, as many as fit in the registers


@dataclass(frozen=True, eq=False)
class Network:
    """Dense layers with rectifiers between them. A layer's last column is its bias."""

    layers: tuple[FloatArray, ...]

    def __post_init__(self) -> None:
        if any(after.shape[1] != len(before) + 1 for before, after in pairwise(self.layers)):
            raise InputError("A network's layers do not fit together. Train the model again.")

    def predict(self, fields: Fields, planes: slice) -> FloatArray:
        """The prediction and its expected absolute error in some planes, along a new first axis."""
        _, ny, nz = fields.values[0].shape
        columns = np.arange(planes.start * ny, planes.stop * ny)
        rows = max(max(layer.shape) for layer in self.layers) + GROUP
        out = np.empty((2, len(columns) * nz), np.float32)
        _predict(self._packed, fields, columns, workspace(rows), workspace(rows), out)
        return out.reshape(2, -1, ny, nz)

    @cached_property
    def _packed(self) -> tuple[PackedLayer, ...]:
        return tuple(map(PackedLayer.of, self.layers))


class PackedLayer(NamedTuple):
    """A layer as the kernel reads it, without the inputs that have no weight.

    The others `start` at these places in a workspace. The `weights` are in the shape (groups,
    inputs and bias, `GROUP`), with zeros to fill the last group.
    """

    start: IntArray
    weights: FloatArray

    @classmethod
    def of(cls, layer: FloatArray) -> PackedLayer:
        """Pack one of a network's layers."""
        used = np.flatnonzero(layer[:, :-1].any(axis=0))
        padded = np.pad(layer[:, [*used, -1]], [(0, -len(layer) % GROUP), (0, 0)])
        groups = padded.reshape(-1, GROUP, len(used) + 1).transpose(0, 2, 1)
        return cls(used * ROW, np.ascontiguousarray(groups, np.float32))


@compiled
def _predict(
    layers: tuple[PackedLayer, ...],
    fields: Fields,
    columns: IntArray,
    inputs: FloatArray,
    outputs: FloatArray,
    out: FloatArray,
) -> None:
    """Take each block of cells from its features through all of the layers."""
    for first in range(0, out.shape[1], BLOCK):
        size = fill_features(fields, columns, first, inputs)
        for depth in range(len(layers)):
            _dense(layers[depth], inputs, outputs, 0.0 if depth + 1 < len(layers) else -np.inf)
            inputs, outputs = outputs, inputs
        for row in range(2):
            for n in range(size):
                out[row, np.uint64(first + n)] = inputs[row * ROW + n]


@compiled
def _dense(layer: PackedLayer, inputs: FloatArray, outputs: FloatArray, floor: float) -> None:
    """Apply a layer to a workspace, and raise the results to a `floor`."""
    start, weights = layer
    count, lowest = len(start), repeated(floor)
    for cell in range(0, BLOCK, LANES):
        for group in range(len(weights)):
            a, b = repeated(weights[group, count, 0]), repeated(weights[group, count, 1])
            c, d = repeated(weights[group, count, 2]), repeated(weights[group, count, 3])
            for row in range(count):
                values = load(inputs, start[row] + cell)
                a = a + values * repeated(weights[group, row, 0])
                b = b + values * repeated(weights[group, row, 1])
                c = c + values * repeated(weights[group, row, 2])
                d = d + values * repeated(weights[group, row, 3])
            first = group * GROUP * ROW + cell
            store(outputs, first, maximum(a, lowest))
            store(outputs, first + ROW, maximum(b, lowest))
            store(outputs, first + 2 * ROW, maximum(c, lowest))
            store(outputs, first + 3 * ROW, maximum(d, lowest))
