"""The flux power spectrum that a map takes as its prior."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.cosmology import Cosmology
from lyamap.core.errors import InputError
from lyamap.core.fields import FLUX
from lyamap.core.grid import Grid, main_field
from lyamap.core.linear_theory import linear_power
from lyamap.stats.power import PowerSpectrum, power_spectrum
from lyamap.stats.response import Response, pooled_wedges

PIVOT_DEPTH = -math.log(0.8)
SHAPE_COSMOLOGY, SHAPE_REDSHIFT = Cosmology(0.3, 0.685, 0.047), 2.5
STIFFNESS = 60.0


@dataclass(frozen=True, eq=False)
class ForestSpectrum:
    """The 3D power of the flux contrast, in (Mpc/h)^3:

        P = b^2 (1 + beta mu^2)^2 P_linear exp(q Delta^2 (1 - mu^b_v) - (k / k_p)^2)

    The form is simplified from Arinyo-i-Prats et al. (2015). b, beta and q are powers of the mean
    optical depth, with the `_slope`s as exponents. The defaults are fitted to one small simulation
    from z = 2 to 3. A `correction` multiplies this by a smooth function that was measured on a grid
    with cells of `cell` Mpc/h.
    """

    redshift: float
    mean_flux: float
    bias: float = 0.154
    bias_slope: float = 1.425
    beta: float = 1.18
    beta_slope: float = -0.957
    q: float = 0.705
    q_slope: float = -1.238
    b_v: float = 0.867
    k_p: float = 3.321
    correction: Response | None = field(default=None, repr=False)
    cell: float = 1.0

    def __call__(self, k_perp: FloatArray, k_par: FloatArray) -> FloatArray:
        k = np.maximum(np.hypot(k_perp, k_par), 1e-6)
        mu = abs(k_par) / k
        depth = max(-math.log(self.mean_flux), 0.01) / PIVOT_DEPTH
        # The shape is not extrapolated far beyond the simulation's range of optical depth.
        shape_depth = np.clip(depth, 0.5, 2.0)
        bias = self.bias * depth**self.bias_slope
        beta = self.beta * shape_depth**self.beta_slope
        q = self.q * shape_depth**self.q_slope

        table = np.geomspace(1e-6, 1e3, 1000)
        growth = SHAPE_COSMOLOGY.growth_factor(self.redshift)
        log_linear = np.log(linear_power(table, SHAPE_COSMOLOGY) * growth**2)
        linear = np.exp(np.interp(np.log(k), np.log(table), log_linear))
        kaiser = bias * (1 + beta * mu**2)
        nonlinear = q * k**3 * linear / (2 * np.pi**2)
        exponent = nonlinear * (1 - mu**self.b_v) - (k / self.k_p) ** 2
        if self.correction:
            exponent += 2 * self.correction.log_gain(np.minimum(k * self.cell, np.pi), mu)
        return kaiser**2 * linear * np.exp(exponent)

    def on_grid(self, grid: Grid) -> PowerSpectrum:
        """The spectrum that a grid's cell averages would have."""
        x, y, z = np.ix_(*map(grid.box.wavenumbers, range(3)))
        window = math.prod(
            np.sinc(k * cell / (2 * np.pi))
            for k, cell in zip((x, y, z), grid.box.cell_size, strict=True)
        )
        return PowerSpectrum(grid.box, (self(np.hypot(x, y), z) * window**2).astype(np.float32))

    def measured_on(self, grid: Grid) -> "ForestSpectrum":
        """This spectrum, bent to match that of a grid's flux.

        Beyond the grid's scales, the ratio to the built-in form stays as it is at their ends.
        """
        name = main_field(grid.fields)
        if grid.kind(name) is not FLUX or np.ptp(grid.known_values(name)) == 0:
            raise InputError(
                f"{grid.source} holds no flux that varies. "
                "Take the prior from a simulation or a mock."
            )
        mean_flux = grid.normalisation(name)
        built_in = replace(self, redshift=grid.redshift, mean_flux=mean_flux, correction=None)
        cell = max(grid.box.cell_size)
        edges = np.arange(33) * np.pi / 32 / cell
        model = pooled_wedges([built_in.on_grid(grid)], edges)
        true = pooled_wedges([power_spectrum(grid, name)], edges)
        model, true = replace(model, k=model.k * cell), replace(true, k=true.k * cell)
        correction = Response.flat().improved(model, true, STIFFNESS, true.modes)
        return replace(self, correction=correction, cell=cell)

    def power_1d_beyond(self, k_perp: float, k_par: float) -> float:
        """The 1D power at `k_par`, in Mpc/h, from transverse wavenumbers above `k_perp`."""
        k = np.geomspace(k_perp, 1000, 300)
        return float(np.trapezoid(self(k, np.full_like(k, k_par)) * k**2, np.log(k)) / (2 * np.pi))

    def variance_beyond(self, k_min: float, sigma: float) -> float:
        """The variance of delta above `k_min`, after Gaussian smoothing by `sigma` Mpc/h."""
        k = np.geomspace(k_min, 1000, 300)[:, None]
        mu = (np.arange(32) + 0.5) / 32
        power = self(k * np.sqrt(1 - mu**2), k * mu)
        per_log_k = np.mean(power * k**3 * np.exp(-((k * sigma) ** 2)), axis=1)
        return float(np.trapezoid(per_log_k, np.log(k[:, 0])) / (2 * np.pi**2))
