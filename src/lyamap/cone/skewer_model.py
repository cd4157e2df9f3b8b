"""Hydro-BAM's bias step in one dimension: flux along a skewer, given the coarse matter.

A weighted sum of the coarse density and velocity gradient picks a bin of the reference's optical
depths, and a correlated Gaussian field picks the quantile within it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.ndimage import correlate1d

from lyamap.cone.noise import KNOTS
from lyamap.core.arrays import FloatArray
from lyamap.core.cosmology import Cosmology
from lyamap.core.errors import InputError
from lyamap.mock.conditional import Conditional
from lyamap.numerics.threads import compiled

PROPERTIES = ("density", "smoothed density", "velocity gradient", "smoothed velocity gradient")
SMOOTHING = np.array([1, 8, 28, 56, 70, 56, 28, 8, 1]) / 256  # of the velocity gradient
REACH = 8  # samples beyond a skewer's ends on which its flux depends
PARAMETERS = len(PROPERTIES) + 2 + len(KNOTS)
GAINS, LOG_DEPTH, DEPTH_POWER, NOISE = slice(0, 4), 4, 5, slice(6, None)  # a row's parts
ERRORS = ("mean flux", "bias", "beta", "worst wedge", "worst 1D band")


@dataclass(frozen=True, eq=False, repr=False)
class SkewerModel:
    """How the flux along a skewer follows the coarse matter. It is what `lightcone` paints with.

    A model comes from `train_skewers` or `calibrate`, or from a file by `read`.

    Parameters
    ----------
    conditional
        The distribution of ln tau in the reference, in bins of the weighted sum of the properties.
    redshifts
        The redshifts for which there are `parameters`: the reference's, or those of calibration.
    parameters
        A row for each of those. It has the weights of the four properties, the logarithm of the
        factor on the optical depth and its exponent, and the logarithm of the noise's power at 15
        wavenumbers.
    step
        The distance in Mpc/h between the samples for which the model was fitted.
    redshift
        The redshift of the reference.
    cosmology
        The cosmology of the reference, or that of calibration.
    attributes
        The seed and settings of training and calibration. Empty by default.
    source
        What error messages call the model, by default "The model".
    errors
        For each redshift of a calibrated model, the fractional errors that remain in the mean flux,
        the bias, beta, the 3D power and the 1D power. By default the model is not calibrated.

    Examples
    --------
    >>> import lyamap
    >>> lyamap.read("forest-skewers")
    <SkewerModel, calibrated for z = 1.8 to 4.35>
    """

    conditional: Conditional
    redshifts: FloatArray
    parameters: FloatArray
    step: float
    redshift: float
    cosmology: Cosmology
    attributes: Mapping[str, Any] = field(default_factory=dict)
    source: str = "The model"
    errors: FloatArray | None = None

    def __post_init__(self) -> None:
        rows = len(self.redshifts)
        is_whole = rows and self.parameters.shape == (rows, PARAMETERS) and self.step > 0
        has_errors = self.errors is None or self.errors.shape == (rows, len(ERRORS))
        if not (is_whole and has_errors and len(self.conditional.edges) == 1):
            raise InputError("The skewer model's arrays do not fit together. Train it again.")

    def __repr__(self) -> str:
        if self.errors is None:
            return f"<SkewerModel of a reference at z = {self.redshift:.4g}>"
        return f"<SkewerModel, calibrated for z = {self.redshifts[0]:g} to {self.redshifts[-1]:g}>"

    @property
    def settings(self) -> Mapping[str, Any]:
        """The settings of training, with any target under `calibration`."""
        stored = self.attributes.get("settings")
        return stored if isinstance(stored, Mapping) else {}

    def at(self, redshift: FloatArray | float) -> FloatArray:
        """The parameters at any redshifts, along a new first axis."""
        time, knots = np.log1p(redshift), np.log1p(self.redshifts)
        return np.array([np.interp(time, knots, column) for column in self.parameters.T])

    def log_depth(self, weighted: FloatArray, noise: FloatArray) -> FloatArray:
        """The reference's ln tau for each weighted sum and noise. The noise is overwritten."""
        index = self.conditional.bins.index([weighted], weighted.shape)
        return self.conditional.draw(index, noise)


def properties(samples: FloatArray, step: float, periodic: bool) -> FloatArray:
    """The `PROPERTIES` along a new first axis, from rays' samples that are `step` Mpc/h apart."""
    mode = "wrap" if periodic else "nearest"
    gradient = correlate1d(samples[..., 2], np.array([1, 0, -1]) / (2 * step), mode=mode)
    smoothed = correlate1d(gradient, SMOOTHING, mode=mode)
    return np.stack([samples[..., 0], samples[..., 1], gradient, smoothed])


def weighted_sum(gains: FloatArray, values: FloatArray) -> FloatArray:
    """The sum of properties, each times its gain, which may vary along the skewers."""
    total = np.zeros(values.shape[1:], np.float32)
    for gain, value in zip(gains.astype(np.float32), values, strict=True):
        total += gain * value
    return total


def stretched_flux(log_depth: FloatArray, row: FloatArray) -> FloatArray:
    """The flux for the reference's ln tau, which is overwritten."""
    log_depth *= row[DEPTH_POWER].astype(np.float32)
    log_depth += row[LOG_DEPTH].astype(np.float32)
    np.exp(np.minimum(log_depth, 4, out=log_depth), out=log_depth)
    return np.exp(np.negative(log_depth, out=log_depth), out=log_depth)


@compiled
def resampled(rows: FloatArray, places: FloatArray) -> FloatArray:
    """Periodic rows at fractional indices, by Catmull-Rom interpolation."""
    out = np.empty((len(rows), len(places)), np.float32)
    below = np.floor(places).astype(np.int64)
    t = places - below
    weights = np.empty((len(places), 4), np.float32)
    weights[:, 0] = t * (t * (2 - t) - 1) / 2
    weights[:, 1] = 1 + t * t * (3 * t - 5) / 2
    weights[:, 2] = t * (1 + t * (4 - 3 * t)) / 2
    weights[:, 3] = t * t * (t - 1) / 2
    index = np.empty((len(places), 4), np.uint32)
    for offset in range(4):
        index[:, offset] = (below + offset - 1) % rows.shape[1]
    for row in range(len(rows)):
        for n in range(len(places)):
            total = np.float32(0)
            for offset in range(4):
                total += weights[n, offset] * rows[row, index[n, offset]]
            out[row, n] = total
    return out
