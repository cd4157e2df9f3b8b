"""The statistics of many mocks, with their mean and covariance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid
from lyamap.stats.power import PowerSpectrum, default_edges, power_spectrum

STATISTICS = ("monopole", "quadrupole", "hexadecapole", "power_1d")
MOST_BINS = 32


@dataclass(frozen=True, eq=False)
class Ensemble:
    """`members` has a row for each mock, whose entries are the `statistic` at `k` in h/Mpc.

    Multipoles are in (Mpc/h)^3 and the 1D power in Mpc/h. `mean_flux` has one value for each mock.
    """

    statistic: tuple[str, ...]
    k: FloatArray
    members: FloatArray
    mean_flux: FloatArray

    @classmethod
    def of(cls, measured: Sequence[Mapping[str, FloatArray]]) -> "Ensemble":
        """Join the results of `measure`, leaving out the bins that have no modes."""
        k = measured[0]["k"]
        filled = np.isfinite(k)
        names = tuple(STATISTICS[row] for row in np.nonzero(filled)[0])
        members = np.array([one["power"][filled] for one in measured])
        return cls(names, k[filled], members, np.ravel([one["mean_flux"] for one in measured]))

    @property
    def mean(self) -> FloatArray:
        """The mean of the members."""
        return self.members.mean(axis=0)

    @property
    def covariance(self) -> FloatArray:
        """The unbiased covariance of one member's entries."""
        return np.cov(self.members, rowvar=False)


def ensemble_edges(box: Box, edges: Sequence[float] | None) -> list[float]:
    """The given edges in h/Mpc once checked, or up to 32 bins of a whole number of fundamentals."""
    if edges is None:
        fine = default_edges(box)
        return fine[:: -(-(len(fine) - 1) // MOST_BINS)].tolist()
    blank = PowerSpectrum(box, np.zeros([cells // 2 + 1 for cells in box.shape], np.float32))
    if len(edges) > 1000 or not blank.multipoles(edges).modes.any():
        raise InputError(
            f"There are {len(edges)} bin edges, from {edges[0]:g} to {edges[-1]:g} h/Mpc.\nGive at most 1000, which "
            f"hold some of the box's modes, from {2 * np.pi / max(box.size):.3g} to {box.nyquist:.3g}."
        )
    return [float(edge) for edge in edges]


def measure(mock: Grid, field: str, edges: Sequence[float]) -> dict[str, FloatArray]:
    """One mock's `k` and `power`, with a row for each statistic, and its `mean_flux`."""
    spectrum = power_spectrum(mock, field)
    poles, line = spectrum.multipoles(edges), spectrum.power_1d(edges)
    return {
        "k": np.array([poles.k] * 3 + [line.k]),
        "power": np.array([poles.monopole, poles.quadrupole, poles.hexadecapole, line.power]),
        "mean_flux": np.array([mock.mean(field)]),
    }
