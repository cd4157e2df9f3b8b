"""The network that turns the inputs into the matter's posterior mean and its errors.

It is a small U-Net. `benchmarks/fit_matter.py` trains it, through this same `forward`.
"""

import functools
from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from lyamap.core.arrays import Array, FloatArray
from lyamap.core.box import Box
from lyamap.inference.inputs import CELL
from lyamap.numerics.separable import gaussian_smoothing

WIDTHS = (0.22, 0.44, 1.0, 2.0, 4.0, 8.0)  # Mpc/h: the Gaussian smoothings that have an error
TYPICAL_LOG_ERRORS = (-0.4, -0.5, -0.9, -1.4, -2.1, -3.0)
ERROR_POWER = 1.25  # errors go roughly as this power of the density, and the network adds the rest
SURVEY = [3, 4, 5, 6, 9, 10, 11]  # the inputs that describe the survey, and not what it saw
# Axes to reverse, and the axis to swap with x. The truth has these symmetries; the network nearly.
MIRRORS = (((), 0), ((0, 1, 2), 1), ((0, 2), 0), ((1,), 1))


class Operations(NamedTuple):
    """What the network needs of an array library, on arrays of (..., x, y, z, channels).

    `convolve` takes a matrix of (27 * inputs, outputs), and sees zeros beyond the faces. `halve`
    averages blocks of eight cells, and `double` repeats cells up to the shape of another array.
    """

    convolve: Callable[[Array, Array], Array]
    halve: Callable[[Array], Array]
    double: Callable[[Array, Array], Array]
    activate: Callable[[Array], Array]


def forward(weights: Mapping[str, Array], inputs: Array, using: Operations) -> Array:
    """The raw outputs: one for the density, and then one for each of the `WIDTHS`."""

    def layer(name: str, values: Array) -> Array:
        return using.activate(using.convolve(values, weights[name]) + weights[f"{name}_bias"])

    fine = layer("fine_in", inputs)
    middle = layer("middle_in", using.halve(fine))
    middle = middle + layer("middle_down", middle)
    coarse = layer("coarse_in", using.halve(middle))
    coarse = coarse + layer("coarse", coarse)
    middle = middle + using.double(coarse, middle)
    middle = middle + layer("middle_up", middle)
    fine = fine + using.double(middle @ weights["narrow"], fine)
    fine = fine + layer("fine_up", fine)
    fine = fine + layer("fine_out", fine)
    cells = using.activate(fine @ weights["cells"] + weights["cells_bias"])
    return cells @ weights["head"] + weights["head_bias"]


def density_of(raw: Array) -> Array:
    """A density that is positive, and grows only as a square, from the first raw output."""
    return (raw + (raw**2 + 1) ** 0.5) ** 2


def calibrated(weights: Mapping[str, Array], summary: Array, using: Operations) -> Array:
    """The log errors, from each cell's `summary`, which begins with their first estimates.

    The U-Net alone tells too little between good surveys and poor ones. This small network mends
    that, and is fitted afterwards.
    """
    hidden = using.activate(summary @ weights["errors_in"] + weights["errors_in_bias"])
    change = hidden @ weights["errors_out"] + weights["errors_out_bias"]
    return summary[..., : len(WIDTHS)] + change


def summarised(
    weights: Mapping[str, FloatArray], inputs: FloatArray, views: int
) -> tuple[FloatArray, FloatArray]:
    """The density and the summary of each cell, as means over some of the `MIRRORS`."""
    density, relative = 0, 0
    for axes, swap in MIRRORS[:views]:
        seen = np.flip(inputs, axes).swapaxes(0, swap)
        raw = np.flip(forward(weights, seen, NUMPY).swapaxes(0, swap), axes)
        density = density + density_of(raw[..., 0]) / views
        relative = relative + raw[..., 1:] / views
    mean = np.ascontiguousarray(density)
    mesh = Box(tuple(CELL * side for side in mean.shape), mean.shape, periodic=False)
    logs = np.log(np.stack([gaussian_smoothing(mesh, width)(mean) for width in WIDTHS], axis=-1))
    return mean, np.concatenate([relative + ERROR_POWER * logs, logs, inputs[..., SURVEY]], axis=-1)


def predict(inputs: FloatArray, views: int) -> tuple[FloatArray, FloatArray]:
    """The density, and the log of its error at each of the `WIDTHS` along a last axis."""
    density, summary = summarised(trained_weights(), inputs, views)
    log_errors = calibrated(trained_weights(), summary, NUMPY)
    return density, log_errors + np.array(TYPICAL_LOG_ERRORS, np.float32)


@functools.cache
def trained_weights() -> dict[str, FloatArray]:
    """The weights that ship with the package."""
    with (resources.files("lyamap") / "data" / "matter.npz").open("rb") as file:
        return {name: values.astype(np.float32) for name, values in np.load(file).items()}


def _convolve(values: FloatArray, matrix: FloatArray) -> FloatArray:
    padded = np.pad(values, [(1, 1)] * 3 + [(0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3, 3), axis=(0, 1, 2))
    windows = np.moveaxis(windows, 3, -1)
    result = np.empty((*values.shape[:3], matrix.shape[1]), np.float32)
    for plane, neighbours in zip(result, windows, strict=True):
        plane[:] = (neighbours.reshape(-1, len(matrix)) @ matrix).reshape(plane.shape)
    return result


def _halve(values: FloatArray) -> FloatArray:
    even = np.pad(values, [(0, side % 2) for side in values.shape[:3]] + [(0, 0)], "edge")
    for axis in range(3):
        pairs = np.moveaxis(even, axis, 0)
        even = np.moveaxis(pairs[::2] + pairs[1::2], 0, axis)
    return even / 8


def _double(values: FloatArray, like: FloatArray) -> FloatArray:
    return values[np.ix_(*(np.arange(side) // 2 for side in like.shape[:3]))]


def _activate(values: Any) -> FloatArray:
    """The SiLU, x times the logistic function of x."""
    half = values / 2
    return half + half * np.tanh(half)


NUMPY = Operations(_convolve, _halve, _double, _activate)
