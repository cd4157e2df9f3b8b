"""Calibrate a skewer model to a forest at each redshift, on a fixed and paired couple of boxes.

The four gains set the bias and beta, as a survey would fit them to the correlation function, and
the 3D power. The stretch of the optical depth sets the mean flux and the variance, and the noise's
spectrum sets the 1D power. They are improved in turn.
"""

import hashlib
import math
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.fft import dctn, next_fast_len, rfft
from scipy.optimize import least_squares

from lyamap.cone import boxes, noise
from lyamap.cone import skewer_model as step
from lyamap.cone.matter import CELL, FIRST, STEP, Matter, growth_terms
from lyamap.cone.skewer_model import DEPTH_POWER, ERRORS, GAINS, LOG_DEPTH, NOISE, SkewerModel
from lyamap.core import progress
from lyamap.core.arrays import ComplexArray, FloatArray
from lyamap.core.box import Box
from lyamap.core.cosmology import LIGHT_SPEED, LYMAN_ALPHA, Cosmology
from lyamap.core.errors import InputError, LyamapWarning
from lyamap.forest import fits
from lyamap.forest.description import Forest
from lyamap.forest.tracers import SILICON_BETA
from lyamap.mock.calibration import stretch_for
from lyamap.mock.conditional import bin_index
from lyamap.numerics import fourier
from lyamap.numerics.threads import in_threads, serial_blas
from lyamap.simulation.lagrangian import drawn_modes
from lyamap.simulation.linear_spectrum import Spectrum
from lyamap.stats.power import PowerSpectrum
from lyamap.survey.transmissions import PIXEL, silicon_depths

REDSHIFTS = (1.8, 2.0, 2.2, 2.4, 2.6, 2.8, 3.0, 3.2, 3.4, 3.6, 3.8, 4.0, 4.35)
CELLS = 128
SKEWERS = 1024  # of each box, for the 1D power
ROUNDS, FIRST_ROUNDS = 6, 14
SEED = 1000
LINEAR_K = 0.08  # h/Mpc: above it the wedges of the power are matched
EDGES = np.array([0, LINEAR_K, 0.14, 0.2, 0.26, 0.35, 0.45, 0.6])
MU_BINS = 4
SEPARATIONS, LEAST_ACROSS = (16.0, 80.0), 6.0  # Mpc/h, where the biases are fitted
BIAS_WEIGHT = 6.0
WIGGLE_K, WIGGLE_WEIGHT = 0.26, 7.0  # up to this k in h/Mpc, the cross power sets the BAO damping
FINEST = 0.05  # s/km, to which the 1D power is matched
BANDS = (0.001, 0.002, 0.004, 0.008, 0.014, 0.025)  # s/km, in which its errors are recorded
WORRYING = (0.01, 0.1, 0.25, 0.25, 0.15)  # the `ERRORS` of which users are warned
HOPELESS = (0.1, 0.5, math.inf, math.inf, math.inf)  # and those that stop the work at its start
BYTES = 1.0e9


def target_of(forest: Forest, cosmology: Cosmology, spectrum: Spectrum) -> dict[str, Any]:
    """What a calibration depends on, as a model's file records it."""
    power = np.log(spectrum(np.geomspace(1e-3, 2, 200))).round(3) + 0.0
    digest = hashlib.blake2b(power.tobytes(), digest_size=8).hexdigest()
    return {"forest": forest.recorded(), "omega_m": cosmology.omega_m, "spectrum": digest}


@serial_blas()
def calibrate_skewers(
    model: SkewerModel, forest: Forest, cosmology: Cosmology, spectrum: Spectrum, cells: int = CELLS
) -> SkewerModel:
    """The model whose skewers have this forest's statistics, in matter with this spectrum."""
    lattice = Box((cells * CELL,) * 3, (cells,) * 3)
    modes = drawn_modes(lattice, spectrum, SEED, fixed=True)
    pair = [Matter.of_modes(lattice, sign * modes) for sign in (1, -1)]
    rows: dict[float, FloatArray] = {}
    errors: dict[float, FloatArray] = {}
    for redshift in sorted(REDSHIFTS, key=lambda z: abs(z - model.redshift)):
        progress.report("Calibrating the skewers", len(rows) / len(REDSHIFTS))
        start = model.at(redshift)
        if rows:  # the nearest finished redshift shows how the parameters have to change
            nearest = min(rows, key=lambda z: abs(z - redshift))
            start += rows[nearest] - model.at(nearest)
        fit = SkewerFit(model, pair, Target(forest, cosmology, spectrum, redshift))
        rounds = ROUNDS if rows and model.errors is not None else FIRST_ROUNDS
        rows[redshift], errors[redshift] = fit.solve(start, rounds)
        if len(rows) == 1 and (missed := misses(ERRORS, errors[redshift], HOPELESS)):
            raise InputError(
                f"{model.source} cannot be calibrated at z = {redshift:g}, where it misses: "
                f"{missed}.\nGive a forest and a cosmology nearer to the measured ones."
            )
    progress.report("Calibrating the skewers", 1)
    for redshift in REDSHIFTS:
        warn_of_misses(redshift, ERRORS, errors[redshift], WORRYING)
    settings = {**model.settings, "calibration": target_of(forest, cosmology, spectrum)}
    return replace(
        model,
        redshifts=np.array(REDSHIFTS),
        parameters=np.array([rows[z] for z in REDSHIFTS]),
        errors=np.array([errors[z] for z in REDSHIFTS]),
        step=pixel_length(cosmology, fits.PIVOT),
        cosmology=cosmology,
        attributes={**model.attributes, "settings": settings},
    )


def misses(names: Iterable[str], errors: Iterable[float], limits: Iterable[float]) -> str:
    """A list, in words, of the fractional errors that are beyond their limits or are NaN."""
    rows = zip(names, errors, limits, strict=True)
    return ", ".join(f"{name} {error:+.0%}" for name, error, most in rows if not abs(error) <= most)


def warn_of_misses(
    redshift: float, names: Iterable[str], errors: Iterable[float], limits: Iterable[float]
) -> None:
    """Warn if a calibration at this redshift has any `misses`."""
    if missed := misses(names, errors, limits):
        message = f"At z = {redshift:g} the target was missed: {missed}."
        warnings.warn(message, LyamapWarning, stacklevel=5)


def pixel_length(cosmology: Cosmology, redshift: float) -> float:
    """The length of a transmission file's pixel in Mpc/h."""
    return PIXEL * cosmology.length_per_angstrom(redshift)


def traced_gains(gains: FloatArray, beta: FloatArray | float) -> FloatArray:
    """The gains of the field that silicon traces, whose beta is lower than the forest's."""
    lowered = gains[2:] * np.minimum(SILICON_BETA / np.maximum(beta, 1e-3), 1)
    return np.concatenate([gains[:2], lowered])


class Target:
    """A forest at one redshift, in a cosmology with this linear spectrum."""

    def __init__(
        self, forest: Forest, cosmology: Cosmology, spectrum: Spectrum, redshift: float
    ) -> None:
        self.forest, self.cosmology, self.redshift = forest, cosmology, redshift
        self._spectrum = spectrum
        self.mean_flux = float(forest.mean_flux_at(redshift))
        self.bias, self.beta = map(float, forest.biases(redshift))
        self.length_per_velocity = cosmology.length_per_velocity(redshift)

    def power(self, k: FloatArray, mu: FloatArray) -> FloatArray:
        """The 3D power. The biases hold in any cosmology, so it follows the linear power."""
        linear = self._spectrum(k) * self.cosmology.growth_factor(self.redshift) ** 2
        return (
            self.forest.power(k, mu, self.redshift) * linear / fits.matter_power(k, self.redshift)
        )

    def power_1d(self, k: FloatArray, pixel: float) -> FloatArray:
        """The 1D power in Mpc/h at `k` in h/Mpc, in pixels of this length."""
        length = self.length_per_velocity
        window = np.sinc(k * pixel / (2 * np.pi)) ** 2
        return length * self.forest.power_1d(k * length, self.redshift) * window

    def silicon(self, k: FloatArray) -> FloatArray:
        """What the silicon lines add to a mode of the contrast, for a unit mode of their flux."""
        total = np.zeros(len(k), complex)
        for line, depth in silicon_depths(self.forest, self.redshift).items():
            shift = LIGHT_SPEED * np.log(LYMAN_ALPHA / fits.LINES[line]) * self.length_per_velocity
            total += depth * np.exp(1j * k * shift)
        return total


def bias_weights(
    box: Box, power: FloatArray, k: FloatArray, mu: FloatArray, beta: float
) -> FloatArray:
    """Two weights on an octant of modes, which fit the correlation function of a given power.

    Their sums with it are the squares of b and of b (1 + beta), over those of the target's `power`.
    """
    sides = list(zip(box.shape, box.cell_size, strict=True))
    x, y, z = np.ix_(*(cell * np.arange(cells // 2 + 1) for cells, cell in sides))
    squares = x**2 + y**2 + z**2
    is_used = (squares > SEPARATIONS[0] ** 2) & (squares < SEPARATIONS[1] ** 2)
    emphasis = (is_used & (np.hypot(x, y) > LEAST_ACROSS)) / np.maximum(squares, 1)
    count = math.prod(np.ix_(*(fourier.multiplicity(cells) for cells in box.shape)))
    window = np.exp(-4 / 3 * k**2 - (k / 0.8) ** 8)  # as of bins of 4 Mpc/h
    window[0, 0, 0] = 0
    across = (1 - mu**2) / (1 + beta * mu**2)
    shapes = np.array([dctn(power * share * window, 1) for share in (across, 1 - across)])
    normal = np.tensordot(shapes * emphasis * count, shapes, ((1, 2, 3), (1, 2, 3)))
    duals = np.tensordot(np.linalg.inv(normal), shapes * emphasis, 1)
    return (dctn(duals, 1, axes=(1, 2, 3)) * count * window).astype(np.float32)


class SkewerFit:
    """A target in the bins of a box, and the skewers on which it is to be met."""

    def __init__(self, model: SkewerModel, pair: list[Matter], target: Target) -> None:
        self.model, self.target = model, target
        lattice = pair[0].lattice
        self.length = lattice.size[2]
        self.box = Box(lattice.size, (*lattice.shape[:2], round(self.length / STEP)))
        across = boxes.centres(self.box) - 0.3 * CELL  # neither on the nodes, nor halfway
        epoch = target.cosmology, target.redshift
        self.columns = [boxes.Columns.of(matter, across, *epoch) for matter in pair]
        self.few = [one.part(slice(None, None, len(across) // SKEWERS | 1)) for one in self.columns]
        self.samples = next_fast_len(round(0.97 * self.length / pixel_length(*epoch)), real=True)
        self.k = 2 * np.pi * np.fft.rfftfreq(self.samples, self.length / self.samples)
        self.power_1d = target.power_1d(self.k, self.length / self.samples)
        self.is_matched = self.k * target.length_per_velocity < FINEST

        growth = growth_terms(target.cosmology, np.array([target.redshift]))
        depth = np.arange(self.box.shape[2]) * self.box.cell_size[2]
        linear = self._modes(pair[0].columns(across, depth, growth, moving=False)[..., 0])
        self.linear = [linear, -linear]
        self.modes = [[self._modes(one) for one in own.properties] for own in self.columns]
        x, y, z = np.ix_(*map(self.box.wavenumbers, range(3)))
        k = np.maximum(np.sqrt(x**2 + y**2 + z**2), 1e-3)
        self._k_par = np.broadcast_to(z, k.shape)
        power = target.power(k, z / k)
        self._bias_weights = bias_weights(self.box, power, k, z / k, target.beta)
        self.power = self._binned(power)
        # The flows take the flux away from the linear field, by a known Gaussian factor.
        variance = np.mean(pair[0].nodes[..., FIRST] ** 2, dtype=float)
        first, rate = growth[0, 0], growth[0, 2]
        damping = np.exp(-variance * ((x**2 + y**2) * first**2 + (z * (first + rate)) ** 2) / 2)
        near = np.clip(target.redshift, fits.LOWEST_REDSHIFT, fits.HIGHEST_REDSHIFT)
        matter = self._product(linear, linear) * damping
        # Half of the non-linear growth in power is taken to follow the linear field.
        matter *= fits.nonlinear_factor(k, z / k, np.array(near)) ** 0.25
        self.cross = self._binned(matter * target.bias * (1 + target.beta * (z / k) ** 2))
        centres = np.append(self._binned(k)[:-2], [np.nan] * 2)
        self.is_wedge, self.is_linear = centres > LINEAR_K, centres < LINEAR_K
        self.has_wiggles = self.is_wedge & (centres < WIGGLE_K)
        pairs = [
            [self._spectrum(m[i], m[j]) for i in range(4) for j in range(4)] for m in self.modes
        ]
        self.auto = np.mean(pairs, axis=0).reshape(4, 4, -1)
        self.with_linear = self._with_properties(self.linear)

    def solve(self, row: FloatArray, rounds: int) -> tuple[FloatArray, FloatArray]:
        """The fitted parameters, and the errors that remain."""
        row, wanted = row.copy(), self.power_1d
        weights = boxes.knot_weights(self.samples, self.length) * self.is_matched
        for done in range(rounds):
            flux, slope = self._expected_flux(row, 2 * float(np.sum(wanted[1:])) / self.length)
            own, found = self._drawn_power(row)
            coarse = np.zeros(len(self.k))
            along = np.mean([boxes.power_1d(one, self.length) for one in flux], axis=0)
            coarse[: len(along)] = along
            modes = [self._modes(one) for one in flux]
            power = np.mean([self._spectrum(one, one) for one in modes], axis=0)
            power += self._shared_noise(own - coarse)
            cross = np.mean(list(map(self._spectrum, modes, self.linear, strict=True)), axis=0)
            if done < rounds - 1:
                row[GAINS] += self._gain_change(power, cross, self._with_properties(modes), slope)
                row[NOISE] += boxes.noise_change(weights, found - coarse, self.power_1d - coarse)
                row[NOISE] -= row[NOISE].max()
                # The variance has to allow for the scales that are not matched, and for silicon.
                wanted = np.where(self.is_matched, self.power_1d * own / found, own)
        mean_error = np.mean([one.mean(dtype=float) for one in flux]) - 1
        return row, self._errors(mean_error, power, found)

    def _expected_flux(self, row: FloatArray, variance: float) -> tuple[list[FloatArray], float]:
        """Set the row's stretch, and give the mean flux over the target's at each coarse sample.

        The second result is the slope of that against the weighted sum.
        """
        table, mean_flux = self.model.conditional, self.target.mean_flux
        sums = [step.weighted_sum(row[GAINS], own.properties) for own in self.columns]
        indices = [bin_index([one], table.edges, one.shape) for one in sums]
        cells = sum(np.bincount(one.ravel(), minlength=len(table.count)) for one in indices)
        ranks = (np.arange(64) + 0.5) / 64
        levels = table.values[table.first[:, None] + (ranks * table.count[:, None]).astype(int)]
        flux = np.exp(-np.exp(levels.ravel().astype(float)))
        stretch = stretch_for(flux, np.repeat(cells, 64), mean_flux, variance * mean_flux**2)
        row[LOG_DEPTH], row[DEPTH_POWER] = stretch
        means = table.means(step.stretched_flux(table.values.copy(), row)) / np.float32(mean_flux)
        expected = [means[index] for index in indices]
        covariance = np.cov(sums[0].ravel()[::17], expected[0].ravel()[::17])
        return expected, covariance[0, 1] / covariance[0, 0]

    def _drawn_power(self, row: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The 1D power of hydrogen's contrast, and of that with silicon."""
        traced_row = row.copy()
        traced_row[GAINS] = traced_gains(row[GAINS], self.target.beta)
        silicon = self.target.silicon(self.k).astype(np.complex64)

        def powers_of(number: int) -> list[FloatArray]:
            columns = self.few[number]
            normal = columns.noise(row, self.samples, SEED + number)
            traced = rfft(columns.flux(self.model, traced_row, normal.copy()))
            hydrogen = rfft(columns.flux(self.model, row, normal) / self.target.mean_flux)
            both = (hydrogen, hydrogen + silicon * traced)
            return [np.mean(one.real**2 + one.imag**2, axis=0, dtype=float) for one in both]

        powers = in_threads(powers_of, range(len(self.few)))
        own, total = np.mean(powers, axis=0) * self.length / self.samples**2
        own[0], total[0] = own[1], total[1]
        return own, total

    def _shared_noise(self, power_1d: FloatArray) -> FloatArray:
        """The 3D power that comes from close skewers' sharing their noise."""
        spacing = self.target.cosmology.distance(self.target.redshift) / noise.LATTICE_DISTANCE
        along = np.interp(self._k_par, self.k[1:], power_1d[1:])
        return noise.SHARED_AREA * spacing**2 * self._binned(along)

    def _gain_change(
        self, power: FloatArray, cross: FloatArray, with_properties: FloatArray, slope: float
    ) -> FloatArray:
        """The best change of the gains, if the flux responds linearly with this slope."""

        def residuals(change: FloatArray) -> FloatArray:
            added = slope * change
            square = np.einsum("i,ijb,j->b", added, self.auto, added)
            power_error = (power + 2 * added @ with_properties + square) / self.power - 1
            cross_error = (cross + added @ self.with_linear) / self.cross - 1
            wiggles = cross_error[self.has_wiggles].reshape(-1, MU_BINS)
            wiggles -= cross_error[self.is_linear]
            errors = BIAS_WEIGHT * power_error[-2:], power_error[self.is_wedge]
            return np.concatenate([*errors, WIGGLE_WEIGHT * wiggles.ravel(), 0.02 * change])

        return least_squares(residuals, np.zeros(4)).x

    def _errors(self, mean_error: float, power: FloatArray, power_1d: FloatArray) -> FloatArray:
        across, along = np.sqrt(abs(power / self.power)[-2:])
        beta_error = (along / across - 1) * (1 + self.target.beta) / max(self.target.beta, 0.1)
        wedge = abs(power / self.power - 1)[self.is_wedge].max()
        k = self.k * self.target.length_per_velocity
        found, wanted = (np.histogram(k, BANDS, weights=p)[0] for p in (power_1d, self.power_1d))
        band = abs(found[wanted > 0] / wanted[wanted > 0] - 1).max()
        return np.array([mean_error, across - 1, beta_error, wedge, band])

    def _modes(self, rows: FloatArray) -> ComplexArray:
        return fourier.forward(rows.reshape(self.box.shape))

    def _product(self, first: ComplexArray, second: ComplexArray) -> FloatArray:
        return fourier.folded_product(first, second, self.box.volume / self.box.cells**2)

    def _binned(self, octant: FloatArray) -> FloatArray:
        """A spectrum's wedges, and then its squared biases across and along over the target's."""
        spectrum = PowerSpectrum(self.box, np.ascontiguousarray(octant, np.float32))
        wedges = spectrum.wedges(EDGES, MU_BINS)
        biases = np.tensordot(self._bias_weights, octant, 3)
        return np.append(wedges.power.ravel(), biases)

    def _spectrum(self, first: ComplexArray, second: ComplexArray) -> FloatArray:
        return self._binned(self._product(first, second))

    def _with_properties(self, fields: list[ComplexArray]) -> FloatArray:
        """The cross power of one field for each box with each of the properties."""
        pairs = zip(fields, self.modes, strict=True)
        return np.mean(
            [[self._spectrum(field, one) for one in own] for field, own in pairs], axis=0
        )
