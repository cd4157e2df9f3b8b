"""Fit a network by least squares."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.mock.network import Network

SECOND_UNITS = 16
STEPS, BATCH, LEARNING_RATE = 5000, 1024, 0.02
WARM_UP = 100  # steps
TURN_EVERY = 25  # steps
WHITENING_FLOOR = 0.02
ERROR_WEIGHT = 0.3


class Optimiser:
    """Adam for one layer, along the principal axes of its recent gradients' rows and columns.

    A narrow network's weights are strongly coupled. Adam alone needs four times as many steps.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.momentum, self.mean_square = np.zeros((2, *shape), np.float32)
        self.covariances = [np.zeros((size, size), np.float32) for size in shape]
        self.axes: list[FloatArray] = []

    def direction(self, gradient: FloatArray, step: int) -> FloatArray:
        """The change in the weights for a unit learning rate."""
        for covariance, side in zip(self.covariances, (gradient, gradient.T), strict=True):
            covariance += 0.02 * (side @ side.T - covariance)
        if step % TURN_EVERY == 0:
            self.axes = [np.linalg.eigh(covariance)[1] for covariance in self.covariances]
        left, right = self.axes
        self.momentum += 0.1 * (gradient - self.momentum)
        self.mean_square += 0.01 * ((left.T @ gradient @ right) ** 2 - self.mean_square)
        scaled = left.T @ self.momentum @ right / (np.sqrt(self.mean_square) + 1e-6)
        return -left @ scaled @ right.T


def fit_network(
    features: FloatArray,
    target: FloatArray,
    units: int,
    rng: np.random.Generator,
    ignored: Sequence[int] = (),
) -> Network:
    """Fit a network to `features` of shape (inputs, cells). The `ignored` inputs get no weight.

    Its first layer has this many `units`, and its outputs are relative to the target's rms.
    """
    selection = np.delete(np.eye(len(features) + 1, dtype=np.float32), ignored, axis=0)
    features = np.delete(features, ignored, axis=0)
    whitening = _whitening(features[:, :: max(1, len(target) // 50_000)])
    examples = np.ones((len(target), len(features) + 1), np.float32)  # the last is for the bias
    examples[:, :-1] = features.T @ whitening[:, :-1].T + whitening[:, -1]
    target = (target - target.mean()) / (target.std() or 1)
    sizes = len(features), units, SECOND_UNITS, 2
    shapes = [(outputs, inputs + 1) for inputs, outputs in pairwise(sizes)]
    layers = [rng.normal(0, shape[1] ** -0.5, shape).astype(np.float32) for shape in shapes]
    optimisers = [Optimiser(shape) for shape in shapes]
    for step in range(STEPS):
        batch = rng.integers(len(target), size=BATCH)
        gradients = _gradients(layers, examples.take(batch, axis=0).T, target[batch])
        rate = LEARNING_RATE * min(1, (step + 1) / WARM_UP) * (1 - step / STEPS)
        for layer, optimiser, gradient in zip(layers, optimisers, gradients, strict=True):
            layer += rate * optimiser.direction(gradient, step)
    # The whitening is folded into the first layer, so that the network reads raw features.
    first = layers[0] @ np.vstack([whitening @ selection, selection[-1]])
    return Network((first, *layers[1:]))


def _gradients(
    layers: Sequence[FloatArray], examples: FloatArray, target: FloatArray
) -> list[FloatArray]:
    """The gradient of half the squared error, for each layer.

    The second output's target is the absolute error of the first.
    """
    inputs, active = [examples], []
    for layer in layers[:-1]:
        outputs = np.ones((len(layer) + 1, len(target)), np.float32)
        sums = np.matmul(layer, inputs[-1], out=outputs[:-1])
        active.append((sums > 0).astype(np.float32))
        sums *= active[-1]
        inputs.append(outputs)
    error = layers[-1] @ inputs[-1]
    error[0] -= target
    error[1] = ERROR_WEIGHT * (error[1] - abs(error[0]))
    gradients: list[FloatArray] = [error @ inputs.pop().T]
    for layer in layers[:0:-1]:
        error = layer[:, :-1].T @ error * active.pop()
        gradients.append(error @ inputs.pop().T)
    return gradients[::-1]


def _whitening(features: FloatArray) -> FloatArray:
    """A layer that centres the features and mostly decorrelates them, which speeds up the fit."""
    mean = features.mean(axis=1, dtype=float)
    spread = features.std(axis=1, dtype=float)
    spread[spread < 1e-6] = 1
    standard = (features - mean[:, None]) / spread[:, None]
    variances, axes = np.linalg.eigh(standard @ standard.T / standard.shape[1])
    matrix = axes / np.sqrt(variances + WHITENING_FLOOR) @ axes.T / spread
    return np.column_stack([matrix, -matrix @ mean]).astype(np.float32)
