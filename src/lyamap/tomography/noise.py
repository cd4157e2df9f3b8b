"""The pixels' noise, and the modes that continuum fitting took from each sightline."""

import numpy as np

from lyamap.core.arrays import Array, FloatArray, Namespace
from lyamap.core.sightlines import Sightlines
from lyamap.tomography.pixels import LineOperator


class Noise:
    """White noise of width `sigma`, and infinite noise in each sightline's mean or slope if those were fitted out.

    Infinite noise is a projection, so it does not matter what weights the fit used.
    """

    def __init__(self, sightlines: Sightlines, sigma: FloatArray, xp: Namespace = np) -> None:
        self.xp, self.weight, self._modes = xp, xp.asarray(1 / sigma), []
        if sightlines.continuum_modes:
            self._lines = LineOperator(sightlines.line, xp)
            self._modes = [xp.asarray(mode.astype(sigma.dtype)) for mode in _whitened_modes(sightlines, sigma)]

    def whiten(self, values: Array) -> Array:
        """Values over their noise, less the modes that carry no information."""
        values = self.weight * values
        for mode in self._modes:
            values = values - mode * self._lines.totals(mode * values)
        return values


def _whitened_modes(sightlines: Sightlines, sigma: FloatArray) -> list[FloatArray]:
    """The mean and the slope, orthonormal within each sightline. One that has no length has no slope."""
    line, weight = sightlines.line, 1 / sigma.astype(float)
    totals = LineOperator(line).totals
    mean = weight / np.sqrt(totals(weight**2))
    if sightlines.continuum_modes == 1:
        return [mean]
    ramp = weight * np.linalg.norm(sightlines.position - sightlines.ends[line, 0], axis=1)
    slope = ramp - mean * totals(mean * ramp)
    size = totals(slope**2)
    return [mean, np.divide(slope, np.sqrt(size), out=np.zeros(len(line)), where=size > 1e-20 * totals(ramp**2))]
