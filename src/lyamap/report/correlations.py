"""The tables and the figure of a survey's correlations, and picca's files of them."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.version import __version__
from lyamap.forest import fits
from lyamap.forest.tracers import quasar_bias
from lyamap.io.covariance import write_covariance, write_rows
from lyamap.io.output import Report
from lyamap.io.picca import write_correlation
from lyamap.report.tables import write_blinding, write_csv, write_json
from lyamap.stats.correlation_fit import amplitudes, model_terms
from lyamap.stats.pair_correlation import PairCorrelation
from lyamap.stats.sightline_power import SightlinePower
from lyamap.stats.survey import Correlations

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PICCA_FILES = {"auto": "cf.fits", "cross": "xcf.fits"}
REPORT = Report("correlate", ("correlations.png", "auto.csv", "cf.fits", "power_1d.csv"))


@dataclass(frozen=True, eq=False)
class _Bins:
    r_par: FloatArray
    r_perp: FloatArray
    redshift: FloatArray
    xi: FloatArray
    sigma: FloatArray
    weight: FloatArray
    pairs: IntArray


def write_correlations(found: Correlations, folder: str | Path, *, overwrite: bool = False) -> None:
    """Write a survey's correlations as tables, as picca's files, and as `correlations.png`.

    Parameters
    ----------
    found
        The result of `correlate`.
    folder
        Where to write the files.
    overwrite
        Whether to replace an earlier report in the folder. By default it is refused.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> from pathlib import Path
    >>> box = lyamap.Box(32, (16, 16, 16))
    >>> fields = {"flux_redshift": np.full(box.shape, 0.8)}
    >>> grid = lyamap.Grid(box, fields, 2.3, lyamap.Cosmology(0.3, 0.685))
    >>> lyamap.write_correlations(lyamap.correlate(lyamap.observe(grid, seed=1), r_max=20), "xi")
    >>> Path("xi/cf.fits").exists()
    True
    """
    from lyamap.report.panels import mark_blinding, save

    settings, blinding = found.settings, found.blinding
    with REPORT.staged(Path(folder), overwrite) as scratch:
        for name, function in found.functions.items():
            _write_tables(function, scratch, name)
            sky = settings["nside"], settings["omega_m"]
            write_correlation(scratch / PICCA_FILES[name], function, *sky, blinding)
        write_csv(found.power_1d, scratch / "power_1d.csv")
        marks = {"blinding": blinding or "none", "lyamap_version": __version__}
        if found.fit:
            fit = {name: value for name, value in asdict(found.fit).items() if value is not None}
            write_json(fit | marks, scratch / "fit.json")
        write_json({**settings, **marks}, scratch / "correlate.json")
        write_blinding(blinding, scratch)
        save(mark_blinding(_figure(found), blinding), scratch / "correlations.png")


def _write_tables(function: PairCorrelation, folder: Path, name: str) -> None:
    columns = {field: getattr(function, field) for field in _Bins.__annotations__}
    write_csv(_Bins(**columns), folder / f"{name}.csv")
    for kind in ("wedges", "multipoles"):
        curves = getattr(function, kind)
        labels = {"statistic": curves.statistic, "r": curves.r}
        write_rows(folder / f"{name}_{kind}.csv", labels | {"xi": curves.xi, "sigma": curves.sigma})
        samples = len(function.regions)
        note = f"From {samples} sub-samples. Fewer than {samples - 2} of its rows can be inverted."
        write_covariance(folder / f"{name}_{kind}_covariance.csv", labels, curves.covariance, note)


def _figure(found: Correlations) -> "Figure":
    from lyamap.report.panels import figure_of

    figure, panels = figure_of(1 + len(found.functions), size=(5.2, 4.2))
    figure.set_layout_engine(None)  # fixed margins halve the time to draw it
    figure.subplots_adjust(0.16 / len(panels), 0.17, 0.99, 0.92, wspace=0.22)
    pairs = zip(found.functions.values(), found.settings["redshifts"], strict=False)
    for axes, (function, redshift) in zip(panels, pairs, strict=False):
        _show_wedges(axes, function, redshift, found)
    _show_power(panels[-1], found.power_1d)
    return figure


def _show_wedges(
    axes: "Axes", function: PairCorrelation, redshift: float, found: Correlations
) -> None:
    """The wedges, with lines for the real forest and the fitted tracer, or else for quasars."""
    z = np.array(redshift)
    bias, beta = float(fits.bias(z)), float(fits.beta(z))
    other = bias, bias * beta
    if function.is_cross:
        fitted = found.fit.tracer_bias if found.fit else None
        other = fitted or quasar_bias(redshift), fits.PLANCK.growth_rate(redshift)
    terms = model_terms(function, redshift, found.settings["blur"])
    wedges = function.wedges
    expected = wedges.matrix @ np.tensordot(amplitudes(bias, beta, *other), terms, 1).ravel()
    expected[np.isnan(wedges.xi)] = np.nan
    for name in dict.fromkeys(wedges.statistic):
        rows = np.array(wedges.statistic) == name
        r, label = wedges.r[rows], name.replace("wedge", "|mu|")
        curves = (r**2 * values[rows] for values in (wedges.xi, wedges.sigma, expected))
        _compare(axes, r, *curves, label=label)
    kind = "Cross" if function.is_cross else "Auto"
    lines = "without continuum fitting" if found.settings["continuum_modes"] else "as lines"
    axes.set_title(f"{kind}-correlation at z = {redshift:.2f}; real forest {lines}", size=9.5)
    axes.set(xlabel="r [Mpc/h]", ylabel=r"$r^2 \xi$ [(Mpc/h)$^2$]")
    axes.legend(fontsize=8, loc="lower left")


def _show_power(axes: "Axes", power: SightlinePower) -> None:
    from matplotlib import colormaps

    redshifts = np.unique(power.redshift)
    axes.set_prop_cycle(color=colormaps["viridis"](np.linspace(0, 0.9, len(redshifts) or 1)))
    for redshift in redshifts:
        rows = power.redshift == redshift
        k = power.k[rows]
        values = power.power[rows], power.sigma[rows], fits.power_1d(k, redshift)
        _compare(axes, k, *(k * one / np.pi for one in values), label=f"z = {redshift:.3g}")
    axes.set_title("1D power; real forest as lines", size=9.5)
    axes.set(xlabel="k [s/km]", ylabel=r"k P / $\pi$")
    if len(power.k):
        axes.set_xlim(0, 1.3 * float(power.k.max()))
        axes.legend(fontsize=8, loc="center right", reverse=True)


def _compare(axes: "Axes", x: FloatArray, *curves: Any, label: str) -> None:
    """Measured values as points in a band of their errors, and the expected ones as a line."""
    values, sigma, expected = curves
    colour = axes.plot(x, values, ".", label=label)[0].get_color()
    axes.fill_between(x, values - sigma, values + sigma, color=colour, alpha=0.15, linewidth=0)
    axes.plot(x, expected, color=colour, linewidth=1)
