"""The flux power spectrum that a map takes as its prior."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError
from lyamap.core.fields import FLUX
from lyamap.core.grid import Grid, main_field
from lyamap.core.sightlines import Sightlines
from lyamap.forest.description import Forest
from lyamap.forest.fits import PLANCK
from lyamap.stats.power import PowerSpectrum, power_spectrum
from lyamap.stats.response import Response, pooled_wedges
from lyamap.tomography.cross_power import LinePower, cross_power

STIFFNESS = 60.0
NODES_PER_SPACING = 3.0
FINEST_STEP = 0.5  # Mpc/h
HIGHEST_MEAN_FLUX = 0.99


def mesh_step(sightlines: Sightlines) -> float:
    """The distance in Mpc/h between the nodes of the mesh on which sightlines share structure."""
    return max(sightlines.spacing / NODES_PER_SPACING, FINEST_STEP)


def finest_ring(step: float) -> float:
    """The radius in h/Mpc of the circle with the area of a mesh's square of transverse modes."""
    return 2 * np.pi**0.5 / step


@dataclass(frozen=True, eq=False)
class ForestSpectrum:
    """The 3D power of a `forest` at a survey's redshift and mean flux, times `amplitude`.

    A `correction` multiplies it by a smooth function that was measured on a grid with cells of
    `cell` Mpc/h. `sightline_power` multiplies the 1D power that sightlines do not share.
    """

    redshift: float
    mean_flux: float
    forest: Forest = field(default_factory=Forest)
    amplitude: float = 1.0
    sightline_power: float = 1.0
    correction: Response | None = field(default=None, repr=False)
    cell: float = 1.0

    def __call__(self, k_perp: FloatArray, k_par: FloatArray) -> FloatArray:
        k = np.maximum(np.hypot(k_perp, k_par), 1e-6)
        mu = abs(k_par) / k
        power = self.amplitude * self.forest.power(k, mu, *self._epoch)
        if self.correction:
            power *= np.exp(2 * self.correction.log_gain(np.minimum(k * self.cell, np.pi), mu))
        return power

    @property
    def _epoch(self) -> tuple[float, float]:
        return min(self.redshift, 10.0), min(self.mean_flux, HIGHEST_MEAN_FLUX)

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
        built_in = ForestSpectrum(grid.redshift, grid.normalisation(name), self.forest)
        in_cells = PowerSpectrum(grid.box, self.forest.in_cells(grid.box, *built_in._epoch))
        cell = max(grid.box.cell_size)
        edges = np.arange(33) * np.pi / 32 / cell
        model = pooled_wedges([in_cells], edges)
        true = pooled_wedges([power_spectrum(grid, name)], edges)
        model, true = replace(model, k=model.k * cell), replace(true, k=true.k * cell)
        correction = Response.flat().improved(model, true, STIFFNESS, true.modes)
        return replace(self, correction=correction, cell=cell)

    def measured_power_1d(self, k_par: FloatArray) -> FloatArray:
        """The 1D power of real sightlines at each `k_par`, in Mpc/h."""
        length = PLANCK.length_per_velocity(self.redshift)
        return length * self.forest.power_1d(k_par * length, *self._epoch)

    def unshared_power(self, step: float, k_par: FloatArray) -> FloatArray:
        """The 1D power at each `k_par`, in Mpc/h, that a mesh of this `step` cannot hold.

        It is the forest's structure on finer scales, and what real sightlines have beyond the 3D
        power, from metals and strong absorbers.
        """
        plain = ForestSpectrum(self.redshift, self.mean_flux, self.forest)
        measured = self.measured_power_1d(k_par)
        excess = np.maximum(measured - plain._power_1d(np.zeros_like(k_par), k_par), 0)
        finer = self._power_1d(np.where(k_par < np.pi / step, finest_ring(step), 0), k_par)
        return self.sightline_power * (finer / self.amplitude + excess)

    def along_sightlines(self, step: float, resolution: float) -> LinePower:
        """What a spectrograph of this `resolution` sees, if a mesh of this `step` is shared."""

        def seen(k_perp: FloatArray, k_par: FloatArray) -> FloatArray:
            on_mesh = k_par < np.pi / step
            return self(k_perp, k_par) * np.exp(-((k_par * resolution) ** 2)) * on_mesh

        def own(k_par: FloatArray) -> FloatArray:
            return self.unshared_power(step, k_par) * np.exp(-((k_par * resolution) ** 2))

        return LinePower(partial(cross_power, seen, finest_ring(step)), own)

    def _power_1d(self, k_perp: FloatArray, k_par: FloatArray) -> FloatArray:
        """The 1D power from transverse wavenumbers above `k_perp`."""
        k = np.geomspace(np.maximum(k_perp, 1e-3), 100, 100)
        return np.asarray(np.trapezoid(self(k, k_par) * k**2, np.log(k), axis=0)) / (2 * np.pi)

    def variance_beyond(self, k_min: float, sigma: float) -> float:
        """The variance of delta above `k_min`, after Gaussian smoothing by `sigma` Mpc/h."""
        k = np.geomspace(k_min, 1000, 300)[:, None]
        mu = (np.arange(32) + 0.5) / 32
        power = self(k * np.sqrt(1 - mu**2), k * mu)
        per_log_k = np.mean(power * k**3 * np.exp(-((k * sigma) ** 2)), axis=1)
        return float(np.trapezoid(per_log_k, np.log(k[:, 0])) / (2 * np.pi**2))
