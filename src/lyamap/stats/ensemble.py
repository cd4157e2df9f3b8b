"""The statistics of many mocks, with their mean and covariance."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid
from lyamap.stats.power import PowerSpectrum, default_edges, power_spectrum

STATISTICS = ("monopole", "quadrupole", "hexadecapole", "power_1d")
MOST_BINS = 32


class Members(ABC):
    """The measurements of many mocks, as (mocks, entries), with what each entry is."""

    members: FloatArray

    def __repr__(self) -> str:
        mocks, entries = self.members.shape
        return f"<{type(self).__name__} of {mocks} mocks with {entries} entries each>"

    @property
    @abstractmethod
    def labels(self) -> dict[str, Any]:
        """The columns that say what each entry is."""

    @property
    def mean(self) -> FloatArray:
        """The mean of the members."""
        return self.members.mean(axis=0)

    @property
    def covariance(self) -> FloatArray:
        """The unbiased covariance of one member's entries."""
        return np.atleast_2d(np.cov(self.members, rowvar=False))

    @property
    def is_invertible(self) -> bool:
        """Whether there are enough mocks for the inverse covariance to have a finite mean."""
        mocks, entries = self.members.shape
        return bool(mocks > entries + 2)

    @property
    def advice(self) -> str:
        """What the number of mocks means for inverting the covariance (Hartlap et al. 2007)."""
        mocks, entries = self.members.shape
        if self.is_invertible:
            factor = (mocks - entries - 2) / (mocks - 1)
            return f"Multiply the inverse of this covariance by {factor:.4g}, Hartlap's factor."
        return (
            f"This covariance cannot be inverted: its {entries} entries need over {entries + 2} "
            f"mocks, and it has {mocks}."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble(Members):
    """The power spectra of many mocks, as `ensemble` returns them, with their mean and covariance.

    Parameters
    ----------
    statistic
        What each entry is: "monopole", "quadrupole", "hexadecapole" or "power_1d".
    k
        The wavenumber of each entry, in h/Mpc.
    members
        The measurements as (mocks, entries). Multipoles are in (Mpc/h)^3, and the 1D power is in
        Mpc/h.
    mean_flux
        The mean flux of each mock.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> members = np.array([[4.0, 1.0], [6.0, 3.0], [5.0, 2.0]])
    >>> mocks = lyamap.Ensemble(("monopole",) * 2, np.array([0.1, 0.2]), members, np.full(3, 0.8))
    >>> mocks
    <Ensemble of 3 mocks with 2 entries each>
    >>> mocks.mean, mocks.covariance.shape
    (array([5., 2.]), (2, 2))
    """

    statistic: tuple[str, ...]
    k: FloatArray
    members: FloatArray
    mean_flux: FloatArray

    @classmethod
    def of(cls, measured: Sequence[Mapping[str, FloatArray]]) -> Ensemble:
        """Join the results of `measure`, leaving out the bins that have no modes."""
        k = measured[0]["k"]
        filled = np.isfinite(k)
        names = tuple(STATISTICS[row] for row in np.nonzero(filled)[0])
        members = np.array([one["power"][filled] for one in measured])
        return cls(names, k[filled], members, np.ravel([one["mean_flux"] for one in measured]))

    @property
    def labels(self) -> dict[str, Any]:
        return {"statistic": self.statistic, "k": self.k}


def ensemble_edges(box: Box, edges: Sequence[float] | None) -> list[float]:
    """The given edges in h/Mpc once checked, or up to 32 bins of a whole number of fundamentals."""
    if edges is None:
        fine = default_edges(box)
        stride = -(-(len(fine) - 1) // MOST_BINS)
        return fine[::stride].tolist()
    blank = PowerSpectrum(box, np.zeros([cells // 2 + 1 for cells in box.shape], np.float32))
    if len(edges) > 1000 or not blank.multipoles(edges).modes.any():
        raise InputError(
            f"There are {len(edges)} bin edges, from {edges[0]:g} to {edges[-1]:g} h/Mpc.\n"
            "Give at most 1000, which hold some of the box's modes, "
            f"from {2 * np.pi / max(box.size):.3g} to {box.nyquist:.3g}."
        )
    return [float(edge) for edge in edges]


def measure(mock: Grid, field: str, edges: Sequence[float]) -> dict[str, FloatArray]:
    """One mock's `k` and `power`, with a row for each statistic, and its `mean_flux`."""
    spectrum = power_spectrum(mock, field)
    poles = spectrum.multipoles(edges)
    line = spectrum.power_1d(edges)
    return {
        "k": np.array([poles.k] * 3 + [line.k]),
        "power": np.array([poles.monopole, poles.quadrupole, poles.hexadecapole, line.power]),
        "mean_flux": np.array([mock.mean(field)]),
    }
