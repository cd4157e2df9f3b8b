"""The tables and figure of a field's statistics."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lyamap.core.fields import NUMBER
from lyamap.io.output import Report
from lyamap.report.panels import WAVENUMBER, colours, figure_of, mark_blinding, save
from lyamap.report.tables import write_blinding, write_csv
from lyamap.stats.power import Multipoles
from lyamap.stats.summary import Summary

TABLES = ("multipoles", "wedges", "power_1d", "correlation", "pdf", "bispectrum", "cross", "bias")
REPORT = Report("stats", ("stats.png", *(f"{name}.csv" for name in TABLES[:-2])))


def write_summary(summary: Summary, folder: str | Path, *, overwrite: bool = False) -> None:
    """Write one CSV table for each of a field's statistics, and the figure `stats.png`.

    Parameters
    ----------
    summary
        The result of `summarise`.
    folder
        Where to write the files.
    overwrite
        Whether to replace an earlier report in the folder. By default it is refused.

    Examples
    --------
    >>> import lyamap
    >>> from pathlib import Path
    >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> lyamap.write_summary(lyamap.summarise(grid), "stats")
    >>> sorted(path.stem for path in Path("stats").glob("*.csv"))
    ['bispectrum', 'correlation', 'multipoles', 'pdf', 'power_1d', 'wedges']
    """
    with REPORT.staged(Path(folder), overwrite) as scratch:
        for name in TABLES:
            result = getattr(summary, name)
            if result is not None:
                write_csv(result, scratch / f"{name}.csv")
        save(mark_blinding(_figure(summary), summary.blinding), scratch / "stats.png")
        write_blinding(summary.blinding, scratch)


def _figure(summary: Summary) -> Figure:
    figure, panels = figure_of(7 if summary.cross else 6)
    poles, wedges, line, distribution, correlation, triangles = panels[:6]
    figure.suptitle(summary.field, parse_math=False)
    _show_multipoles(poles, summary.multipoles, "Multipoles")
    if summary.cross:
        _show_multipoles(panels[6], summary.cross, "Cross-power multipoles")

    count = summary.wedges.k.shape[1]
    for n, (k, power) in enumerate(zip(summary.wedges.k.T, summary.wedges.power.T, strict=True)):
        filled = np.isfinite(k)
        label = f"mu from {n / count:g} to {(n + 1) / count:g}"
        wedges.plot(k[filled], (k * power)[filled], label=label)
    wedges.set(title="P(k, mu)", xlabel=WAVENUMBER, ylabel="k P [(Mpc/h)$^2$]")
    wedges.legend()

    line.plot(summary.power_1d.k, summary.power_1d.k * summary.power_1d.power / np.pi)
    line.set(title="1D power", xlabel=WAVENUMBER, ylabel=r"k P / $\pi$")
    distribution.stairs(summary.pdf.density, np.append(summary.pdf.lower, summary.pdf.upper[-1]))
    scale = "log" if summary.kind.spans_decades else "linear"
    distribution.set(title="PDF", xlabel="value", yscale="log", xscale=scale)

    xi = summary.correlation
    scaled = xi.xi * np.hypot(xi.r_par, xi.r_perp) ** 2
    style = colours(NUMBER, np.nan_to_num(scaled))
    image = correlation.pcolormesh(xi.r_perp[0], xi.r_par[:, 0], scaled, shading="nearest", **style)
    correlation.set_title(r"$r^2 \xi$ [(Mpc/h)$^2$]")
    correlation.set(xlabel="r_perp [Mpc/h]", ylabel="r_par [Mpc/h]")
    figure.colorbar(image, ax=correlation)

    shapes = summary.bispectrum
    triangles.plot(shapes.angle, shapes.reduced, ".-")
    triangles.set_title(f"k1 = {shapes.k1[0]:.2g}, k2 = {shapes.k2[0]:.2g} h/Mpc")
    triangles.set(xlabel="angle [degrees]", ylabel="reduced bispectrum")
    return figure


def _show_multipoles(axes: Axes, poles: Multipoles, title: str) -> None:
    filled = poles.modes > 0
    for name in ("monopole", "quadrupole", "hexadecapole"):
        axes.plot(poles.k[filled], (poles.k * getattr(poles, name))[filled], label=name)
    axes.set(title=title, xlabel=WAVENUMBER, ylabel="k P [(Mpc/h)$^2$]")
    axes.legend()
