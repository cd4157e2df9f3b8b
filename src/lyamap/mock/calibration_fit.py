"""Fit a calibration, on periodic boxes of dark matter that a model has painted.

Each round measures the spectra of the step's three ingredients, and of what it paints. How the
result would change with the gains then follows from algebra, so few rounds are needed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
from scipy.optimize import least_squares

from lyamap.core.arrays import ComplexArray, FloatArray
from lyamap.core.box import Box
from lyamap.forest.description import Forest
from lyamap.mock import calibration
from lyamap.mock.calibration import ERRORS, FLUX, RESPONSE_KNOTS, Calibration, stretch
from lyamap.mock.canvas import Canvas
from lyamap.mock.transfer import RANKS
from lyamap.numerics import fourier
from lyamap.stats import response
from lyamap.stats.agreement import band_edges, in_wedges
from lyamap.stats.bias import linear_limit
from lyamap.stats.power import PowerSpectrum
from lyamap.stats.response import KNOTS, ORDERS

ROUNDS = 6
EDGES = KNOTS[1] * np.append(np.arange(0, 2, 1 / 6), np.arange(2, 28.1, 0.5))  # radians per cell
MU_BINS = 6
MATCHED = 0.8 * np.pi  # radians per cell: below it the power is matched closely
BIAS_WEIGHT = 3.5  # of a mode's cross power, against its auto power
MOST_MODES, MOST_BIAS_MODES = 3000, 100  # no bin counts for more
STIFFNESS = 3.0
LEVELS, SAMPLE = 4096, 2**21
TRANSFER = len(KNOTS) * ORDERS  # the parameters before those of the response


class Bins:
    """Means over the modes of a mesh, in the bins of k and mu that have any."""

    def __init__(self, box: Box) -> None:
        self.box = box
        self.cell = max(box.cell_size)
        self._edges = EDGES / self.cell
        empty = np.zeros([cells // 2 + 1 for cells in box.shape], np.float32)
        wedges = PowerSpectrum(box, empty).wedges(self._edges, MU_BINS)
        self._filled = wedges.modes > 0
        self.k = wedges.k[self._filled]
        self.mu = wedges.mu[self._filled]
        self.modes = wedges.modes[self._filled]

    def mean(self, octant: FloatArray) -> FloatArray:
        """The mean in each bin of a value for each mode."""
        return PowerSpectrum(self.box, octant).wedges(self._edges, MU_BINS).power[self._filled]

    def product(self, first: ComplexArray, second: ComplexArray) -> FloatArray:
        """The cross power of two fields in each mode."""
        return fourier.folded_product(first, second, self.box.volume / self.box.cells**2)


@dataclass(frozen=True, eq=False)
class Measured:
    """One round's spectra in each bin, and its `mean_flux` and worst error in a `wedge`.

    `ingredients` is the matrix of the stretched flux, the density and the velocity gradient.
    `power` is the painted flux's own, and `cross` is its cross power with the density.
    """

    ingredients: FloatArray
    power: FloatArray
    cross: FloatArray
    mean_flux: float
    wedge: float


class CalibrationFit:
    """The target forest in the bins of a box, and the canvases on which it is to be met."""

    def __init__(
        self, canvases: Sequence[Canvas], box: Box, redshift: float, forest: Forest
    ) -> None:
        self.canvases, self.redshift = canvases, redshift
        self.bins = bins = Bins(box)
        self.matter = [
            list(map(fourier.forward, calibration.matter_fields(canvas))) for canvas in canvases
        ]
        self.mean_flux = float(forest.mean_flux_at(redshift))
        self.bias, self.beta = map(float, forest.biases(redshift))
        self.in_cells = np.float32(self.mean_flux**2) * forest.in_cells(box, redshift)
        self.power = bins.mean(self.in_cells)

        x, y, z = np.ix_(*map(box.wavenumbers, range(3)))
        mu2 = (z**2 / np.maximum(x**2 + y**2 + z**2, 1e-30)).astype(np.float32)
        dark = np.mean([bins.product(density, density) for density, _ in self.matter], axis=0)
        self.kaiser_terms = np.array([bins.mean(dark), bins.mean(dark * mu2)])
        self.cross = self.mean_flux * self.bias * (np.array([1, self.beta]) @ self.kaiser_terms)

        self.is_linear = bins.k < linear_limit(box)
        self.is_matched = bins.k * bins.cell < MATCHED
        self.basis = response.basis(bins.k * bins.cell, bins.mu)
        hats = (calibration.response_filter(row) for row in np.eye(RESPONSE_KNOTS))
        self.hats = np.array([bins.mean(hat.on_octant(box.shape)) for hat in hats])
        ordered = _ordered([canvas.fields[FLUX] for canvas in canvases])
        self.quantiles = _quantiles(ordered)
        self.levels = np.array([part.mean(dtype=float) for part in np.array_split(ordered, LEVELS)])

    def solve(self) -> Calibration:
        """The calibration, with the errors that remain."""
        parameters: FloatArray = np.zeros(TRANSFER + 2 * RESPONSE_KNOTS)
        power = self.power
        step, measured = self._tried(parameters, power)
        for _ in range(ROUNDS - 1):
            parameters, expected = self._improved(parameters, measured)
            # The PDF sets the variance, which must allow for the corners that are not matched.
            power = np.where(self.is_matched, self.power, expected)
            step, measured = self._tried(parameters, power)
        return replace(step, errors=self._errors(measured))

    def _tried(self, parameters: FloatArray, power: FloatArray) -> tuple[Calibration, Measured]:
        """The step with these gains and the variance of this `power`, and what it paints."""
        bins, box, count = self.bins, self.bins.box, len(self.canvases)
        variance = float(np.sum(bins.modes * power)) / box.volume
        depth = calibration.stretch_for(self.levels, np.ones(LEVELS), self.mean_flux, variance)
        final = stretch(self.quantiles, *depth)
        gains = parameters[:TRANSFER], parameters[TRANSFER:].reshape(2, -1)
        errors = np.zeros(len(ERRORS))
        step = Calibration(self.redshift, bins.cell, *depth, *gains, final, final, errors)

        ingredients = np.zeros((3, 3, len(bins.k)))
        sums = []
        for canvas, matter in zip(self.canvases, self.matter, strict=True):
            modes = [fourier.forward(step.stretched(canvas.fields[FLUX].copy())), *matter]
            for i, j in combinations_with_replacement(range(3), 2):
                ingredients[i, j] += bins.mean(bins.product(modes[i], modes[j])) / count
                ingredients[j, i] = ingredients[i, j]
            total = np.zeros_like(modes[0])
            for part, gain in zip(modes, step.gains(box.shape), strict=True):
                total += fourier.multiply(part, gain, np.empty_like(part))
            sums.append(fourier.inverse(total, box.shape))
        step = replace(step, mixed=_quantiles(_ordered(sums)))

        painted = [fourier.forward(step.mapped(field)) for field in sums]
        pairs = zip(painted, self.matter, strict=True)
        own = np.mean([bins.product(flux, flux) for flux in painted], axis=0)
        cross = np.mean([bins.product(flux, matter[0]) for flux, matter in pairs], axis=0)
        mean_flux = float(np.mean([flux[0, 0, 0].real for flux in painted])) / box.cells
        found, wanted = (in_wedges(box, one, band_edges(box)) for one in (own, self.in_cells))
        wedge = float(np.nanmax(abs(found.power / wanted.power - 1)))
        return step, Measured(ingredients, bins.mean(own), bins.mean(cross), mean_flux, wedge)

    def _improved(self, start: FloatArray, measured: Measured) -> tuple[FloatArray, FloatArray]:
        """Better parameters than those `measured`, and the power that they should give."""
        bins = self.bins
        power_weight = np.sqrt(np.minimum(bins.modes, MOST_MODES))
        power_weight *= np.where(self.is_matched, 1, 0.1) * np.where(bins.k < 0.1, 0.3, 1)
        cross_weight = BIAS_WEIGHT * np.sqrt(np.minimum(bins.modes, MOST_BIAS_MODES))
        cross_weight *= self.is_linear / abs(self.cross)
        smoothness = [STIFFNESS * response.differences(1), 5 * STIFFNESS * response.differences(2)]
        penalty = np.vstack([*smoothness, 0.3 * np.eye(TRANSFER)])

        def before_map(parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
            """The filtered sum's power, and its cross power with the density."""
            on_flux = np.exp(self.basis @ parameters[:TRANSFER])
            gains = np.vstack([on_flux, parameters[TRANSFER:].reshape(2, -1) @ self.hats])
            power = np.einsum("ib,ijb,jb->b", gains, measured.ingredients, gains)
            return power, np.einsum("ib,ib->b", gains, measured.ingredients[1])

        old_power, old_cross = before_map(start)

        def residuals(parameters: FloatArray) -> FloatArray:
            power, cross = before_map(parameters)
            parts = [
                power_weight * np.log(measured.power * power / old_power / self.power),
                cross_weight * (measured.cross + cross - old_cross - self.cross),
                penalty @ parameters[:TRANSFER],
                STIFFNESS * parameters[TRANSFER:] / abs(self.bias),
            ]
            return np.concatenate(parts)

        better = least_squares(residuals, start, max_nfev=6).x
        return better, measured.power * before_map(better)[0] / old_power

    def _errors(self, measured: Measured) -> FloatArray:
        """The fractional errors of the mean flux, the bias and beta, and the worst wedge's."""
        weight = np.sqrt(self.bins.modes * self.is_linear / self.kaiser_terms[0])
        terms = (weight * self.kaiser_terms).T
        bias, slope = np.linalg.lstsq(terms, weight * measured.cross / measured.mean_flux)[0]
        beta_error = (slope / bias - self.beta) / max(self.beta, 0.1)
        mean_error = measured.mean_flux / self.mean_flux - 1
        return np.array([mean_error, bias / self.bias - 1, beta_error, measured.wedge])


def _ordered(fields: Sequence[FloatArray]) -> FloatArray:
    return np.sort(np.concatenate([one.ravel()[:: one.size // SAMPLE | 1] for one in fields]))


def _quantiles(ordered: FloatArray) -> FloatArray:
    return ordered[(RANKS * len(ordered)).astype(int)].astype(float)
