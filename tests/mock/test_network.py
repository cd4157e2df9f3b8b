from itertools import pairwise

import numpy as np
import pytest

from lyamap.mock import network_fit
from lyamap.mock.features import FEATURES, Fields, features_of, redundant_features
from lyamap.mock.network import Network
from lyamap.numerics.filters import gaussian_filter


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def slow_features(field, relative):
    def at(x, y, z=0):
        return np.roll(field, (-x, -y, -z), (0, 1, 2)).astype(float) - relative * field

    own = [at(0, 0, z) for z in (-1, 0, 1)]
    ring = [(at(-1, 0, z) + at(1, 0, z) + at(0, -1, z) + at(0, 1, z)) / 4 for z in (-1, 0, 1)]
    corners = (at(-1, -1) + at(-1, 1) + at(1, -1) + at(1, 1)) / 4
    gradient = np.hypot(at(1, 0) - at(-1, 0), at(0, 1) - at(0, -1))
    plus = at(1, 0) + at(-1, 0) - at(0, 1) - at(0, -1)
    cross = (at(1, 1) + at(-1, -1) - at(1, -1) - at(-1, 1)) / 2
    return np.array([*own, *ring, corners, gradient, np.hypot(plus, cross)])


def slow_outputs(layers, values):
    for depth, layer in enumerate(layers):
        values = np.maximum(values, 0) if depth else values
        values = layer[:, :-1].astype(float) @ values + layer[:, -1:]
    return values


def random_layers(*sizes):
    return [noise(out, size + 1, seed=out) / size**0.5 for size, out in pairwise(sizes)]


@pytest.mark.parametrize("shape", [(4, 5, 37), (3, 2, 300), (2, 1, 1)])
def test_features_match_their_formulas(shape):
    first, second = noise(2, *shape)
    columns = np.arange(shape[0] * shape[1])[::-1].copy()
    expected = np.vstack([slow_features(first, False), slow_features(second, True)])
    expected = expected.reshape(2 * FEATURES, -1, shape[2])[:, columns]
    found = features_of(Fields.of([first, second], [False, True]), columns)
    assert np.allclose(found.reshape(expected.shape), expected, atol=1e-5)


@pytest.mark.parametrize("hidden", [(12, 16), (32, 16), (7, 41)])
def test_a_network_is_its_layers_products(hidden):
    first, second = noise(2, 5, 6, 37)
    layers = random_layers(2 * FEATURES, *hidden, 2)
    layers[0][:, [3, 17]] = 0  # inputs with no weight are skipped
    features = np.vstack([slow_features(first, False), slow_features(second, True)])[:, 1:4]
    found = Network(tuple(layers)).predict(Fields.of([first, second], [False, True]), slice(1, 4))
    expected = slow_outputs(layers, features.reshape(len(features), -1))
    assert np.allclose(found.reshape(2, -1), expected, atol=1e-5)


def test_the_ignored_features_of_a_smoothed_field_are_nearly_fixed_by_the_others():
    field = gaussian_filter(2.0)(noise(24, 24, 24))
    features = slow_features(field, False).reshape(FEATURES, -1)
    ignored = np.array(redundant_features([0, 2.0])) - FEATURES
    assert len(ignored) == 3 and ignored.min() >= 0
    others = np.delete(features, ignored, axis=0).T
    misfit = features[ignored].T - others @ np.linalg.lstsq(others, features[ignored].T)[0]
    assert misfit.std() < 0.03 * field.std()


def test_the_network_learns_a_function_and_its_scatter_without_the_ignored_input():
    a, b, error = noise(3, 40_000)
    mean, sigma = np.sin(a) * b, 0.3 / (1 + np.exp(-2 * a))
    target = mean + sigma * error
    features = np.stack([100 + 5 * a, target, b])
    network = network_fit.fit_network(features, target, 32, np.random.default_rng(0), ignored=[1])
    assert not network.layers[0][:, 1].any()
    prediction, spread = slow_outputs(network.layers, features) * target.std()
    assert np.std(prediction - mean) < 0.04 and np.std(spread - np.sqrt(2 / np.pi) * sigma) < 0.02
