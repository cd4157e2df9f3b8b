"""A small neural network that predicts a value and the size of its own error, and what it sees.

Its features are nine numbers for each cell and its 3 x 3 x 3 neighbourhood. They do not change when
the box is turned or mirrored about the line of sight, so the network need not learn that.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.errors import InputError
from lyamap.numerics.threads import compiled

FEATURES = 9
HIDDEN = (32, 16)
STEPS, BATCH, LEARNING_RATE = 6000, 512, 0.01
WHITENING_FLOOR = 0.02
ERROR_WEIGHT = 0.3


def fill_features(
    fields: Sequence[FloatArray],
    relative: Sequence[bool],
    x: IntArray,
    y: IntArray,
    out: FloatArray,
) -> None:
    """Write the features of the columns at `x`, `y` into the first rows of `out` (rows, cells).

    A `relative` field is measured from the cell's own value. A velocity must be, so that bulk flows
    change nothing.
    """
    for number, (field, from_centre) in enumerate(zip(fields, relative, strict=True)):
        rows = out[number * FEATURES : (number + 1) * FEATURES]
        _features(field, np.float32(from_centre), x, y, rows)


@compiled
def _features(
    field: FloatArray, relative: np.float32, x: IntArray, y: IntArray, out: FloatArray
) -> None:
    """Nine features for each cell, from the 3 x 3 x 3 cells about it.

    Three are the cell and its neighbours along z, and three the means of the ring of four columns
    beside them. The rest are the mean of the corners, and the transverse gradient and shear.
    """
    nx, ny, nz = field.shape
    own, ring = np.empty(nz + 2, np.float32), np.empty(nz + 2, np.float32)
    quarter, half = np.float32(0.25), np.float32(0.5)
    for column in range(len(x)):
        i, j = x[column], y[column]
        cells = slice(column * nz, (column + 1) * nz)
        left, right, down, up = (i - 1) % nx, (i + 1) % nx, (j - 1) % ny, (j + 1) % ny
        centre = field[i, j]
        west, east, south, north = field[left, j], field[right, j], field[i, down], field[i, up]
        a, b, c, d = field[left, down], field[left, up], field[right, down], field[right, up]
        for k in range(nz):
            own[k + 1] = centre[k]
        for k in range(nz):
            ring[k + 1] = quarter * (west[k] + east[k] + south[k] + north[k])
        own[0], own[nz + 1], ring[0], ring[nz + 1] = own[nz], own[1], ring[nz], ring[1]
        for step in range(3):
            for row, line in ((out[step, cells], own[step:]), (out[3 + step, cells], ring[step:])):
                for k in range(nz):
                    row[k] = line[k] - relative * centre[k]
        corners, gradient, shear = out[6, cells], out[7, cells], out[8, cells]
        for k in range(nz):
            corners[k] = quarter * (a[k] + b[k] + c[k] + d[k]) - relative * centre[k]
        for k in range(nz):
            along_x, along_y = east[k] - west[k], north[k] - south[k]
            gradient[k] = math.sqrt(along_x * along_x + along_y * along_y)
        for k in range(nz):
            plus = west[k] + east[k] - south[k] - north[k]
            cross = half * (a[k] + d[k] - b[k] - c[k])
            shear[k] = math.sqrt(plus * plus + cross * cross)


@dataclass(frozen=True, eq=False)
class Network:
    """Dense layers with rectifiers between them. A layer's last column is its bias."""

    layers: tuple[FloatArray, ...]

    def __post_init__(self) -> None:
        if any(after.shape[1] != len(before) + 1 for before, after in pairwise(self.layers)):
            raise InputError("A network's layers do not fit together. Train the model again.")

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
