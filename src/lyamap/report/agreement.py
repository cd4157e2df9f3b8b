"""The report that holds mocks against the real forest."""

from dataclasses import asdict
from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lyamap.io.output import Report
from lyamap.report.panels import WAVENUMBER, Slice, colours, figure_of, mark_blinding, save
from lyamap.report.tables import markdown, write_blinding, write_json, write_report
from lyamap.report.validation import show_comparison
from lyamap.stats.agreement import Agreement
from lyamap.stats.validation import Comparison

FIGURES = ("spectra.png", "fields.png")
REPORT = Report("validation", ("report.md", "validation.json", *FIGURES))
TITLES = {
    "power_across": "3D power, mu below 0.5",
    "power_along": "3D power, mu above 0.5",
    "power_1d": "1D power of the cells",
}


def write_agreement(agreement: Agreement, folder: str | Path, *, overwrite: bool = False) -> None:
    """Write mocks' ratios to the forest as `report.md`, with two figures, and `validation.json`.

    Parameters
    ----------
    agreement
        The result of `validate_forest`.
    folder
        Where to write the files.
    overwrite
        Whether to replace an earlier report in the folder. By default it is refused.

    Examples
    --------
    >>> import lyamap
    >>> dark = lyamap.evolve(box=50, cells=32, redshift=2.5, seed=1)
    >>> agreement = lyamap.validate_forest(lyamap.read("forest").paint(dark, seed=2))
    >>> lyamap.write_agreement(agreement, "validation")  # doctest: +SKIP
    """
    names = ("field", "mocks", "band_edges", "ratios", "errors")
    content = {name: getattr(agreement, name) for name in names}
    content["redshift"] = agreement.example.redshift
    content["forest"] = agreement.forest.recorded()
    content["curves"] = {name: asdict(curve) for name, curve in agreement.curves.items()}
    blinding = agreement.example.blinding
    with REPORT.staged(Path(folder), overwrite) as scratch:
        table = agreement_table(agreement)
        write_report("Mocks against the real forest", table, FIGURES, scratch / "report.md")
        write_json(content, scratch / "validation.json")
        for name, draw in zip(FIGURES, (_spectra, _fields), strict=True):
            save(mark_blinding(draw(agreement), blinding), scratch / name)
        write_blinding(blinding, scratch)


def agreement_table(agreement: Agreement) -> str:
    """The ratios and their errors, as Markdown."""
    single: list[tuple[str, ...]] = []
    banded: list[tuple[str, ...]] = []
    for name, ratio in agreement.ratios.items():
        pairs = zip(np.ravel(ratio), np.ravel(agreement.errors[name]), strict=True)
        row = (name, *(f"{a:.3f} +- {b:.3f}" if np.isfinite(b) else f"{a:.3f}" for a, b in pairs))
        (banded if np.ndim(ratio) else single).append(row)
    bands = [f"{low:.3g} to {high:.3g}" for low, high in pairwise(agreement.band_edges)]
    title = f"mean of {agreement.mocks} mock(s) at z = {agreement.example.redshift:g}"
    parts = [markdown((title, "over the target"), single), markdown((WAVENUMBER, *bands), banded)]
    return "\n\n".join(parts)


def _spectra(agreement: Agreement) -> Figure:
    figure, panels = figure_of(2 * len(TITLES))
    for (name, title), top, bottom in zip(TITLES.items(), panels, panels[3:], strict=False):
        curve = agreement.curves[name]
        show_comparison(top, Comparison(curve.x, curve.truth, curve.mocks), "target")
        unit = "Mpc/h" if name == "power_1d" else "(Mpc/h)$^3$"
        top.set(title=title, xlabel=WAVENUMBER, ylabel=f"P [{unit}]", xscale="log", yscale="log")
        bottom.axhspan(0.95, 1.05, color="k", alpha=0.1, linewidth=0)
        ratio = Comparison(curve.x, curve.truth / curve.truth, curve.mocks / curve.truth)
        show_comparison(bottom, ratio)
        bottom.set(xlabel=WAVENUMBER, ylabel="mocks over target", xscale="log", ylim=(0.4, 1.6))
    panels[0].legend()
    figure.suptitle(f"z = {agreement.example.redshift:g}. Grey bands: 5%")
    return figure


def _fields(agreement: Agreement) -> Figure:
    mock, name = agreement.example, agreement.field
    figure, (image, skewer, distribution) = figure_of(3)
    plane = Slice(mock.box)
    plane.show(image, mock[name], name, colours(mock.kind(name), plane.of(mock[name])))
    skewer.plot(mock.box.centres(2), plane.of(mock[name])[mock.box.shape[1] // 2], "C1")
    target = float(agreement.forest.mean_flux_at(mock.redshift))
    skewer.axhline(target, color="k", linewidth=1, label="target's mean")
    skewer.set(title="Skewer through the middle", xlabel="z [Mpc/h]", ylabel="flux")
    skewer.legend()
    pdf = agreement.pdf
    distribution.stairs(pdf.density, np.append(pdf.lower, pdf.upper[-1]), color="C1")
    distribution.set(title="PDF, which has no target", xlabel="flux", yscale="log")
    return figure
