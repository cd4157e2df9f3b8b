"""Everything that is measured from a survey's forests."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lyamap.stats.correlation_fit import BiasFit
from lyamap.stats.pair_correlation import PairCorrelation
from lyamap.stats.sightline_power import SightlinePower


@dataclass(frozen=True, eq=False, repr=False)
class Correlations:
    """A survey's correlation functions and 1D power, as `correlate` returns them.

    Parameters
    ----------
    auto
        The forest's auto-correlation. Its `xi`, `sigma`, `r_par`, `r_perp`, `redshift` and `pairs`
        are arrays of (r_par, r_perp), and `covariance` is that of the flattened bins. Its `wedges`
        and `multipoles` each have `statistic`, `r`, `xi`, `sigma` and `covariance`.
    cross
        The same for the forest and the tracers, if there are any. Its r_par is signed.
    power_1d
        The 1D `power` in km/s and its `sigma`, at each `redshift` and `k` in s/km.
    fit
        The linear `bias`, `beta` and `tracer_bias`, with their errors and their `redshift`. There
        is none if a continuum was fitted, or if the survey is under about 80 Mpc/h across.
    settings
        How they were measured, and from how many forests and pixels.
    blinding
        The name of the scheme with which the data were blinded, if they were.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> box = lyamap.Box(32, (16, 16, 16))
    >>> fields = {"flux_redshift": np.full(box.shape, 0.8)}
    >>> grid = lyamap.Grid(box, fields, 2.3, lyamap.Cosmology(0.3, 0.685))
    >>> found = lyamap.correlate(lyamap.observe(grid, seed=1), r_max=20)
    >>> found.auto.xi.shape, found.auto.multipoles.statistic[0]
    ((5, 5), 'monopole')
    """

    auto: PairCorrelation
    cross: PairCorrelation | None
    power_1d: SightlinePower
    fit: BiasFit | None
    settings: Mapping[str, Any]
    blinding: str | None = None

    def __repr__(self) -> str:
        tracers = f" and {self.settings['tracers']} tracers" if self.cross else ""
        return f"<Correlations of {self.settings['forests']} forests{tracers}>"

    @property
    def functions(self) -> dict[str, PairCorrelation]:
        """The "auto" and any "cross" correlation."""
        return {"auto": self.auto} | ({"cross": self.cross} if self.cross else {})
