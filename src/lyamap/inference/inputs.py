"""What the network is told of each cell: the evidence of each tracer, and how good that is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.grid import Grid
from lyamap.core.sightlines import Sightlines
from lyamap.core.sky import Frame
from lyamap.forest.fits import observed_mean_flux, power_growth
from lyamap.numerics.separable import resampling
from lyamap.structure.fields import smoothed
from lyamap.tomography.expectation import pixel_variance
from lyamap.tomography.prior import ForestSpectrum
from lyamap.tomography.reconstruct import reconstruct

CELL = 1.5625  # Mpc/h, of the network's mesh
PIVOT = 2.5
REDSHIFTS = (2.0, 3.6)  # of the training mocks
CLOSEST = 2.4  # Mpc/h; closer sightlines share nothing more that the network's cells could hold
FOREST_INPUTS, GALAXY_INPUTS = 7, 5
# These only bring the inputs to about 1.
FLUX_RMS = 0.08
FOREST_POWER = 0.5  # (Mpc/h)^3
MATTER_POWERS = (30.0, 150.0)  # (Mpc/h)^3, on the scale of a cell and on that of the smoothing
SMOOTHING = 2.0  # Mpc/h
USEFUL_ERROR = 2.5  # Mpc/h, of a galaxy's depth, beyond which it begins to lose its worth


@dataclass(frozen=True, eq=False)
class Tracers:
    """A sample of galaxies on a mesh: their `counted` and `expected` numbers in (h/Mpc)^3.

    `error` is the typical error of their depths, in Mpc/h.
    """

    counted: FloatArray
    expected: FloatArray
    error: float
    bias: float


def input_cell(sightlines: Sightlines) -> float:
    """The side in Mpc/h of the cells in which the inputs are kept."""
    return max(CELL, sightlines.spacing / 5)


def finest_cell(sightlines: Sightlines) -> float:
    """The side in Mpc/h of the flux map's cells, and by default of the matter's."""
    return max(CELL / 2, sightlines.spacing / 5)


def flux_map_for(sightlines: Sightlines, **settings: Any) -> Grid:
    """The default map of the flux, which dense surveys get on a finer mesh than the inputs'."""
    scales = (max(sightlines.spacing, CLOSEST), sightlines.pixel_length)
    return reconstruct(replace(sightlines, scales=scales), cell=finest_cell(sightlines), **settings)


def coarsened(flux_map: Grid, sightlines: Sightlines) -> Grid:
    """A flux map on the inputs' mesh. `delta_flux_sigma` is now its scatter within each cell.

    Dense gas absorbs in small, saturated knots, which a cell's mean flux does not show.
    """
    box = Box.covering(flux_map.box.size, input_cell(sightlines))
    average = resampling(flux_map.box, box)
    fields = {name: average(values) for name, values in flux_map.fields.items()}
    if "constrained" in fields:
        fields["constrained"] = fields["constrained"].round()
    variance = average(flux_map["delta_flux"] ** 2) - fields["delta_flux"] ** 2
    fields["delta_flux_sigma"] = np.sqrt(variance.clip(0))
    return replace(flux_map, box=replace(box, periodic=flux_map.box.periodic), fields=fields)


def forest_inputs(flux_map: Grid, sightlines: Sightlines) -> list[FloatArray]:
    """A `coarsened` map and its weights, in units of the signal that the survey holds."""
    box = flux_map.box
    amplitude = flux_map.attributes["settings"]["amplitude"]
    power = amplitude * _power(sightlines.redshift, sightlines.mean_flux)
    power /= _power(PIVOT, float(observed_mean_flux(PIVOT)))
    redshift = np.full(box.shape, flux_map.redshift, np.float32)
    if flux_map.frame:
        redshift = flux_map.frame.cell_redshifts(box).clip(1, 10)
    growth = power_growth(redshift, flux_map.redshift)
    signal = np.sqrt(power * growth) * FLUX_RMS
    absorption = -flux_map["delta_flux"] / signal

    noise_scale = flux_map.attributes["data_report"].get("noise_scale", 1.0)
    rescaled = replace(sightlines.with_scales(), sigma=sightlines.sigma * noise_scale)
    near = number_density(box, sightlines.position, 1 / pixel_variance(rescaled))
    near *= FOREST_POWER * power * growth
    if flux_map.known is not None:  # cleaning or a mask may have emptied a part of the survey
        near *= flux_map.known
    far = FOREST_POWER * power * flux_map["sightline_weight"]
    inputs = [
        absorption,
        2 * smoothed(absorption.astype(np.float32), box, SMOOTHING),
        2 * flux_map["delta_flux_sigma"] / signal,
        2 * np.sqrt(near / (1 + near)),
        2 * np.sqrt(far / (1 + far)),
        np.full(box.shape, 2 * np.clip(math.log(amplitude), -0.8, 0.8)),
        redshift.clip(*REDSHIFTS) - PIVOT,
    ]
    return [values.astype(np.float32) for values in inputs]


def _power(redshift: float, mean_flux: float) -> float:
    k = np.array([0.25])
    return float(ForestSpectrum(redshift, mean_flux)(k, k / 2)[0])


def galaxy_inputs(box: Box, samples: Sequence[Tracers]) -> list[FloatArray]:
    """The samples' excess of galaxies and its weight, summed as in a linear estimate.

    Where no sample reaches, or the bias is 0, all the inputs are 0.
    """
    excess, weight, bias, blur = np.zeros((4, *box.shape), np.float32)
    for sample in samples:
        kept = USEFUL_ERROR / math.hypot(USEFUL_ERROR, sample.error)
        own = sample.bias**2 * kept * sample.expected
        excess += sample.bias * (sample.counted - sample.expected)
        weight += own
        bias += own * sample.bias
        blur += own * sample.error / (sample.error + SMOOTHING)
    fine, coarse = (power / (1 + power * weight) for power in MATTER_POWERS)
    return [
        np.arcsinh(fine * excess / 2),
        np.arcsinh(coarse * smoothed(excess, box, SMOOTHING) / 2) * 2,
        2 * np.sqrt(fine * weight),
        bias / (weight + 1e-4) / 3,
        2 * blur / (weight + 1e-4),
    ]


def counted(box: Box, position: FloatArray, error: FloatArray, frame: Frame | None) -> FloatArray:
    """Galaxies in (h/Mpc)^3, each spread along its line of sight by its `error` in Mpc/h."""
    from scipy.special import ndtri

    points = int(np.clip(6 * error.max(initial=0) / min(box.cell_size), 9, 65))
    offsets = ndtri((np.arange(points) + 0.5) / points)
    direction = frame.line_of_sight(position) if frame else np.array([0.0, 0.0, 1.0])
    spread = position + offsets[:, None, None] * error[:, None] * direction
    spread = spread.reshape(-1, 3)
    if not box.periodic:  # what would leave is mirrored back, so a uniform sample stays uniform
        size = np.array(box.size)
        spread = size - abs(spread % (2 * size) - size)
    return number_density(box, spread, np.full(len(spread), 1 / points))


def number_density(box: Box, position: FloatArray, weights: FloatArray) -> FloatArray:
    """Weights per volume, by cloud-in-cell."""
    from lyamap.numerics.assignment import deposit

    half = np.array(box.cell_size) / 2
    mesh = np.zeros(box.shape, np.float32)
    if len(position):
        deposit(
            mesh, box, position if box.periodic else position.clip(half, box.size - half), weights
        )
    return mesh / np.float32(math.prod(box.cell_size))
