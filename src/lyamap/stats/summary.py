"""All of a field's summary statistics at once."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from lyamap.core.fields import FieldKind
from lyamap.core.grid import Grid, main_field, require_same_redshift
from lyamap.numerics.threads import serial_blas
from lyamap.stats.bias import MATTER, LinearBias, linear_bias
from lyamap.stats.bispectrum import Bispectrum, bispectrum, triangles_by_angle
from lyamap.stats.correlation import CorrelationFunction, correlation_function
from lyamap.stats.distribution import Pdf, pdf
from lyamap.stats.power import Multipoles, Power1D, Wedges, power_spectrum


@dataclasses.dataclass(frozen=True, eq=False)
class Summary:
    """The statistics of `field`. `cross` needs a second field, and `bias` needs dark matter."""

    field: str
    kind: FieldKind = dataclasses.field(repr=False)
    multipoles: Multipoles = dataclasses.field(repr=False)
    wedges: Wedges = dataclasses.field(repr=False)
    power_1d: Power1D = dataclasses.field(repr=False)
    correlation: CorrelationFunction = dataclasses.field(repr=False)
    pdf: Pdf = dataclasses.field(repr=False)
    bispectrum: Bispectrum = dataclasses.field(repr=False)
    cross: Multipoles | None = dataclasses.field(repr=False)
    bias: LinearBias | None
    blinding: str | None


@serial_blas()
def summarise(
    grid: Grid,
    field: str | None = None,
    *,
    other: Grid | None = None,
    other_field: str | None = None,
    matter: Grid | None = None,
    window: str = "none",
    shot_noise: float = 0.0,
    edges: ArrayLike | None = None,
    sides: tuple[float, float] | None = None,
) -> Summary:
    """Measure all of a field's summary statistics.

    Parameters
    ----------
    grid
        The grid that holds the field.
    field
        The name of the field. By default it is the flux, or else the grid's main field.
    other
        For a cross power, the grid that holds the second field, as in `power_spectrum`.
    other_field
        For a cross power, the name of the second field, as in `power_spectrum`.
    matter
        The grid of `dm_density` against which to fit the bias. By default it is `grid` or `other`,
        if either has that field.
    window
        The mass-assignment window to divide out of the two-point statistics: "none" (the default),
        "ngp", "cic" or "tsc".
    shot_noise
        The shot noise to subtract in (Mpc/h)^3, by default 0. The cross power is left as it is.
    edges
        The edges of the bins of k for multipoles and wedges, in h/Mpc. By default the bins are one
        fundamental wide.
    sides
        The bispectrum's k1 and k2 in h/Mpc, by default 0.1 and 0.2 of the Nyquist wavenumber.

    Returns
    -------
    Summary
        The field's `multipoles`, `wedges`, `power_1d`, `correlation`, `pdf` and `bispectrum`.
        `cross` holds the multipoles of the cross power if there is a second field, and `bias` holds
        the linear bias if there is dark matter. `write_summary` writes them all.

    Examples
    --------
    >>> import lyamap
    >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> summary = lyamap.summarise(grid)
    >>> summary.field, summary.multipoles.monopole.shape
    ('dm_density', (16,))
    """
    field = field or main_field(grid.fields)
    spectrum = power_spectrum(grid, field, window=window, shot_noise=shot_noise)
    cross = None
    if other is not None or other_field is not None:
        cross = power_spectrum(
            grid, field, other=other, other_field=other_field, window=window
        ).multipoles(edges)
    if matter:
        require_same_redshift(matter, grid)
    matter = matter or next((one for one in (grid, other) if one and MATTER in one), None)
    can_be_fitted = field != MATTER and min(grid.box.shape) >= 4
    has_bias = can_be_fitted and matter is not None and np.ptp(matter[MATTER]) > 0
    k1, k2 = sides or (0.1 * grid.box.nyquist, 0.2 * grid.box.nyquist)
    return Summary(
        field,
        grid.kind(field),
        spectrum.multipoles(edges),
        spectrum.wedges(edges),
        spectrum.power_1d(),
        correlation_function(spectrum),
        pdf(grid, field),
        bispectrum(grid, triangles_by_angle(k1, k2), field),
        cross,
        linear_bias(grid, field, matter=matter) if has_bias else None,
        grid.blinding or (other or grid).blinding,
    )
