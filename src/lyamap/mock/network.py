"""A small neural network that predicts a value and the size of its own error."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.errors import InputError
from lyamap.mock.features import Fields, fill_features
from lyamap.numerics.blocks import BLOCK, ROW, workspace
from lyamap.numerics.threads import compiled

HIDDEN = (32, 16)
STEPS, BATCH, LEARNING_RATE = 6000, 512, 0.01
WHITENING_FLOOR = 0.02
ERROR_WEIGHT = 0.3
OUTPUTS, INPUTS = 4, 6  # of the weights that are applied together, which fit in the registers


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
        rows = max(max(layer.shape) for layer in self._padded)
        out = np.empty((2, len(columns) * nz), np.float32)
        _predict(self._padded, fields, columns, workspace(rows), workspace(rows), out)
        return out.reshape(2, -1, ny, nz)

    @cached_property
    def _padded(self) -> tuple[FloatArray, ...]:
        """The layers, with zeros to make whole groups of `OUTPUTS` and `INPUTS`."""
        padded = []
        for layer in self.layers:
            weights, bias = layer[:, :-1], layer[:, -1:]
            zeros = np.zeros((len(layer), -weights.shape[1] % INPUTS))
            wider = np.hstack([weights, zeros, bias], dtype=np.float32)
            padded.append(np.pad(wider, [(0, -len(layer) % OUTPUTS), (0, 0)]))
        return tuple(padded)

    def workspace(self, cells: int) -> list[FloatArray]:
        """Room for each layer's input, with a last row of ones, and for the output."""
        sizes = [layer.shape[1] for layer in self.layers]
        return [np.ones((rows, cells), np.float32) for rows in (*sizes, 2)]

    def run(self, workspace: list[FloatArray]) -> FloatArray:
        """The prediction and its expected absolute error, for features in `workspace[0][:-1]`."""
        for layer, (inputs, outputs) in zip(self.layers[:-1], pairwise(workspace), strict=False):
            _rectify(np.matmul(layer, inputs, out=outputs[:-1]).ravel())
        return np.matmul(self.layers[-1], workspace[-2], out=workspace[-1])


@compiled
def _predict(
    layers: tuple[FloatArray, ...],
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
            _dense(layers[depth], inputs, outputs, depth + 1 < len(layers))
            inputs, outputs = outputs, inputs
        for row in range(2):
            results, place = inputs[row * ROW :], out[row, first:]
            for n in range(size):
                place[n] = results[n]


@compiled
def _dense(layer: FloatArray, inputs: FloatArray, outputs: FloatArray, is_hidden: bool) -> None:
    """Apply a padded layer to a workspace."""
    for row in range(0, len(layer), OUTPUTS):
        sums = outputs[row * ROW :]
        for offset in range(OUTPUTS):
            bias = layer[row + offset, -1]
            for n in range(BLOCK):
                sums[offset * ROW + n] = bias
        for column in range(0, layer.shape[1] - 1, INPUTS):
            values = inputs[column * ROW :]
            first, second = _six(layer[row], column, 1), _six(layer[row + 1], column, 1)
            third, fourth = _six(layer[row + 2], column, 1), _six(layer[row + 3], column, 1)
            for n in range(BLOCK):
                cell = _six(values, n, ROW)
                sums[n] = _add_products(sums[n], first, cell)
                sums[n + ROW] = _add_products(sums[n + ROW], second, cell)
                sums[n + 2 * ROW] = _add_products(sums[n + 2 * ROW], third, cell)
                sums[n + 3 * ROW] = _add_products(sums[n + 3 * ROW], fourth, cell)
        if is_hidden:
            _rectify(sums[: OUTPUTS * ROW])


@compiled
def _six(values: FloatArray, at: int, step: int) -> tuple[float, ...]:
    """Evenly spaced values as a tuple, which the compiler keeps in registers."""
    at, step = np.uint64(at), np.uint64(step)
    return (values[at], values[at + step], values[at + np.uint64(2) * step], values[at + np.uint64(3) * step], values[at + np.uint64(4) * step], values[at + np.uint64(5) * step])


@compiled
def _add_products(total: float, weights: tuple[float, ...], values: tuple[float, ...]) -> float:
    for n in range(INPUTS):
        total += weights[n] * values[n]
    return total


@compiled
def _rectify(values: FloatArray) -> None:
    """Several times faster than `np.maximum` with a scalar."""
    for n in range(len(values)):
        values[n] = max(values[n], np.float32(0))


def fit_network(features: FloatArray, target: FloatArray, rng: np.random.Generator) -> Network:
    """Fit a network to `features` of shape (inputs, cells), by least squares with Adam.

    The network's outputs are in units of the target's rms.
    """
    whitening = _whitening(features[:, :: max(1, len(target) // 50_000)])
    examples = np.ascontiguousarray(features.T) @ whitening[:, :-1].T + whitening[:, -1]
    target = (target - target.mean()) / (target.std() or 1)
    shapes = [(outputs, inputs + 1) for inputs, outputs in pairwise((len(features), *HIDDEN, 2))]
    initial = [rng.normal(0, shape[1] ** -0.5, shape) for shape in shapes]
    weights = np.concatenate(initial, axis=None, dtype=np.float32)
    gradient, momentum, mean_square = np.zeros((3, len(weights)), np.float32)
    # The layers and their slopes are views, so that one update of the flat arrays serves them all.
    network = Network(_split(weights, shapes))
    slopes = _split(gradient, shapes)
    workspace = network.workspace(BATCH)
    for step in range(STEPS):
        batch = rng.integers(len(target), size=BATCH)
        workspace[0][:-1] = examples.take(batch, axis=0).T
        _backpropagate(network, workspace, target[batch], slopes)
        momentum += 0.1 * (gradient - momentum)
        mean_square += 0.01 * (gradient**2 - mean_square)
        warm_up = min(1, (step + 1) / 100)
        rate = LEARNING_RATE * warm_up * (1 - step / STEPS)
        weights -= rate * momentum / (np.sqrt(mean_square) + 1e-6)
    # The whitening is folded into the first layer, so that the network reads raw features.
    bias_row = np.eye(len(features) + 1, dtype=np.float32)[-1]
    first = network.layers[0] @ np.vstack([whitening, bias_row])
    return Network((first, *network.layers[1:]))


def _backpropagate(
    network: Network,
    workspace: list[FloatArray],
    target: FloatArray,
    slopes: tuple[FloatArray, ...],
) -> None:
    """Fill `slopes` with the gradient of half the squared error.

    The second output's target is the absolute error of the first.
    """
    error = network.run(workspace)
    error[0] -= target
    error[1] = ERROR_WEIGHT * (error[1] - abs(error[0]))
    for depth in reversed(range(len(slopes))):
        np.matmul(error, workspace[depth].T, out=slopes[depth])
        if depth:
            error = (network.layers[depth][:, :-1].T @ error) * (workspace[depth][:-1] > 0)


def _whitening(features: FloatArray) -> FloatArray:
    """A layer that centres the features and mostly decorrelates them, which speeds up the fit."""
    mean = features.mean(axis=1, dtype=float)
    spread = features.std(axis=1, dtype=float)
    spread[spread < 1e-6] = 1
    standard = (features - mean[:, None]) / spread[:, None]
    variances, axes = np.linalg.eigh(standard @ standard.T / standard.shape[1])
    matrix = axes / np.sqrt(variances + WHITENING_FLOOR) @ axes.T / spread
    return np.column_stack([matrix, -matrix @ mean]).astype(np.float32)


def _split(flat: FloatArray, shapes: list[tuple[int, int]]) -> tuple[FloatArray, ...]:
    parts = np.split(flat, np.cumsum([rows * columns for rows, columns in shapes])[:-1])
    return tuple(part.reshape(shape) for part, shape in zip(parts, shapes, strict=True))
