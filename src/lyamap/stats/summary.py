"""All of a field's summary statistics at once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lyamap.core.fields import FieldKind
from lyamap.core.grid import Grid, main_field
from lyamap.numerics.threads import serial_blas
from lyamap.stats.bias import MATTER, LinearBias, linear_bias
from lyamap.stats.bispectrum import Bispectrum, bispectrum, triangles_by_angle
from lyamap.stats.correlation import CorrelationFunction, correlation_function
from lyamap.stats.distribution import Pdf, pdf
from lyamap.stats.power import Multipoles, Power1D, Wedges, power_spectrum


@dataclass(frozen=True, eq=False)
class Summary:
    """The statistics of `field`. `cross` needs a second field, and `bias` needs dark matter."""

    field: str
    kind: FieldKind
    multipoles: Multipoles
    wedges: Wedges
    power_1d: Power1D
    correlation: CorrelationFunction
    pdf: Pdf
    bispectrum: Bispectrum
    cross: Multipoles | None
    bias: LinearBias | None
    blinding: str | None


@serial_blas()
def summarise(
    grid: Grid,
    field: str | None = None,
    *,
    other: Grid | None = None,
    other_field: str | None = None,
    window: str = "none",
    shot_noise: float = 0.0,
    edges: ArrayLike | None = None,
    sides: tuple[float, float] | None = None,
) -> Summary:
    """Measure a field. `other`, `other_field`, `window` and `shot_noise` are as in `power_spectrum`.

    `edges` are the bins of k, and `sides` the bispectrum's k1 and k2 (by default 0.1 and 0.2 of the Nyquist
    wavenumber), all in h/Mpc. The window applies to the two-point statistics, and shot noise not to the cross power.
    """
    field = field or main_field(grid.fields)
    spectrum = power_spectrum(grid, field, window=window, shot_noise=shot_noise)
    cross = None
    if other is not None or other_field is not None:
        cross = power_spectrum(
            grid, field, other=other, other_field=other_field, window=window
        ).multipoles(edges)
    matter = next((one for one in (grid, other) if one is not None and MATTER in one), None)
    has_bias = (
        matter is not None
        and field != MATTER
        and min(grid.box.shape) >= 4
        and np.ptp(matter[MATTER]) > 0
    )
    return Summary(
        field,
        grid.kind(field),
        spectrum.multipoles(edges),
        spectrum.wedges(edges),
        spectrum.power_1d(),
        correlation_function(spectrum),
        pdf(grid, field),
        bispectrum(
            grid,
            triangles_by_angle(*(sides or (0.1 * grid.box.nyquist, 0.2 * grid.box.nyquist))),
            field,
        ),
        cross,
        linear_bias(grid, field, matter=matter) if has_bias else None,
        grid.blinding or (other or grid).blinding,
    )
