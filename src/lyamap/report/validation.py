"""The report that compares mocks with the truth."""

from dataclasses import asdict
from itertools import pairwise, product
from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from lyamap.core.arrays import FloatArray
from lyamap.core.grid import Grid
from lyamap.io.output import Report
from lyamap.report.panels import WAVENUMBER, Slice, colours, figure_of, mark_blinding, save
from lyamap.report.tables import markdown, write_blinding, write_json, write_report
from lyamap.stats.distribution import value_edges
from lyamap.stats.validation import POLES, Comparison, Validation

FIGURES = ("fields.png", "phases.png", "distributions.png", "spectra.png")
REPORT = Report("validation", ("report.md", "validation.json", *FIGURES))
TRAINING_BOX = (
    "The truth is the training box, so these errors are smaller than those on a new box will be."
)


def write_validation(
    validation: Validation, folder: str | Path, *, overwrite: bool = False
) -> None:
    """Write the mocks' scores as `report.md`, with its four figures, and as `validation.json`.

    Parameters
    ----------
    validation
        The result of `validate`.
    folder
        Where to write the files.
    overwrite
        Whether to replace an earlier report in the folder. By default it is refused.

    Examples
    --------
    Here a quick gravity solver stands in for the mock, and a better one for the truth.

    >>> import lyamap
    >>> truth = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> mock = lyamap.evolve(box=25, cells=32, redshift=2, seed=1, solver="2lpt")
    >>> validation = lyamap.validate(mock, truth)
    >>> lyamap.write_validation(validation, "validation")  # doctest: +SKIP
    """
    names = ("field", "mocks", "truth_is_training_box", "band_edges", "scores")
    content = {name: getattr(validation, name) for name in names}
    content["truth"] = validation.truth.source
    content["curves"] = {name: asdict(curve) for name, curve in validation.curves.items()}
    blinding = validation.example.blinding or validation.truth.blinding
    with REPORT.staged(Path(folder), overwrite) as scratch:
        write_report("Validation", validation_table(validation), FIGURES, scratch / "report.md")
        write_json(content, scratch / "validation.json")
        for name, draw in zip(FIGURES, (_fields, _phases, _distributions, _spectra), strict=True):
            save(mark_blinding(draw(validation), blinding), scratch / name)
        write_blinding(blinding, scratch)


def validation_table(validation: Validation) -> str:
    """The scores, as Markdown."""
    single, banded = [], []
    for name, value in validation.scores.items():
        if isinstance(value, float):
            single.append((name, _score_text(name, value)))
        else:
            banded.append((name, *(_score_text(name, one) for one in value)))
    bands = [f"{low:g} to {high:g}" for low, high in pairwise(validation.band_edges)]
    parts = [TRAINING_BOX] if validation.truth_is_training_box else []
    parts.append(markdown((f"mean of {validation.mocks} mock(s)", "score"), single))
    parts.append(markdown((WAVENUMBER, *bands), banded))
    parts.append("Multipole errors are fractions of the true monopole. Scatter is between seeds.")
    return "\n\n".join(parts)


def _score_text(name: str, value: float) -> str:
    if name.endswith("error"):
        return f"{value:+.2%}"
    return f"{value:.2%}" if name.endswith("scatter") else f"{value:.4f}"


def _shared(validation: Validation) -> list[str]:
    """The fields in both mock and truth, the scored one first."""
    in_both = [name for name in validation.example.fields if name in validation.truth]
    return list(dict.fromkeys([validation.field, *in_both]))


def _fields(validation: Validation) -> Figure:
    """Slices of truth and mock, and a skewer through each."""
    truth, mock = validation.truth, validation.example
    names = _shared(validation)
    figure, panels = figure_of(3 * len(names))
    plane = Slice(truth.box)
    row = truth.box.shape[1] // 2
    for number, name in enumerate(names):
        left, middle, right = panels[3 * number : 3 * number + 3]
        style = colours(truth.kind(name), plane.of(truth[name]))
        plane.show(left, truth[name], f"True {name}", style)
        plane.show(middle, mock[name], f"Mock {name}", style)
        right.plot(truth.box.centres(2), plane.of(truth[name])[row], "k", label="truth")
        right.plot(truth.box.centres(2), plane.of(mock[name])[row], "C1", label="mock")
        right.set(title="Skewer through the middle", xlabel="z [Mpc/h]", yscale=_scale(truth, name))
        right.legend()
    return figure


def _phases(validation: Validation) -> Figure:
    """Joint distributions of each field with the one before it, and of the flux with each.

    The truth's are in the top row, and the mock's below them.
    """
    truth, field = validation.truth, validation.field
    painted = [name for name in ("hii_density", "hi_density") if name in validation.example]
    densities = [name for name in ("dm_density", *painted) if name in truth and name != field]
    pairs = [*pairwise(densities), *((name, field) for name in densities)]
    if "temperature" in _shared(validation) and densities:
        pairs.append((densities[-1], "temperature"))
    pairs = pairs or [(field, field)]
    figure, panels = figure_of(2 * len(pairs), len(pairs), (3.4, 3.1))
    grids = [("Truth", truth.fields), ("Mock", {**truth.fields, **validation.example.fields})]
    stride = truth.box.cells // 2**21 | 1
    for axes, ((title, fields), (x, y)) in zip(panels, product(grids, pairs), strict=True):
        edges = [value_edges(truth.kind(name), truth[name]) for name in (x, y)]
        across = truth[x] if x == y else fields[x]
        cells = np.histogram2d(across.ravel()[::stride], fields[y].ravel()[::stride], edges)[0]
        axes.pcolormesh(*edges, cells.T, norm=LogNorm(1, max(2, cells.sum() / 20)))
        axes.set(title=title, xscale=_scale(truth, x), yscale=_scale(truth, y))
        axes.set_xlabel(x, parse_math=False)
        axes.set_ylabel(y, parse_math=False)
    return figure


def _distributions(validation: Validation) -> Figure:
    names = _shared(validation)
    figure, panels = figure_of(len(names))
    for axes, name in zip(panels, names, strict=True):
        curve = validation.curves[f"pdf {name}"]
        axes.stairs(curve.truth, curve.x, color="k", label="truth")
        axes.stairs(curve.mocks.mean(axis=0), curve.x, color="C1", label="mocks")
        axes.set(xscale=_scale(validation.truth, name), yscale="log", ylabel="PDF")
        axes.set_xlabel(name, parse_math=False)
        axes.legend()
    return figure


def _spectra(validation: Validation) -> Figure:
    curves = validation.curves
    figure, panels = figure_of(12, 4, (4, 3.2))
    for name, top, bottom in zip((*POLES, "power_1d"), panels, panels[4:], strict=False):
        curve = curves[name]
        unit = curve.truth if name == "power_1d" else curves["monopole"].truth
        unit_name = "power" if name == "power_1d" else "monopole"
        show_comparison(top, Comparison(curve.x, curve.x * curve.truth, curve.x * curve.mocks))
        top.set(title=name, xlabel=WAVENUMBER, ylabel="k P")
        for percent in (5, 2, 1):
            bottom.axhspan(-percent, percent, color="k", alpha=0.08, linewidth=0)
        show_comparison(
            bottom, Comparison(curve.x, 0 * unit, 100 * _ratio(curve.mocks - curve.truth, unit))
        )
        bottom.set(xlabel=WAVENUMBER, ylabel=f"error [% of true {unit_name}]", ylim=(-15, 15))
    shapes = {name: curve for name, curve in curves.items() if name.startswith("bispectrum")}
    for axes, (name, curve) in zip(panels[8:], shapes.items(), strict=False):
        show_comparison(axes, curve)
        axes.set_title(name.removeprefix("bispectrum "))
        axes.set(xlabel="angle [degrees]", ylabel="reduced bispectrum")
    monopole = curves["monopole"]
    correlation = _ratio(curves["cross"].mocks, np.sqrt(monopole.mocks * monopole.truth))
    show_comparison(panels[-1], Comparison(monopole.x, 0 * monopole.truth + 1, correlation))
    panels[-1].set(title="Correlation with the truth", xlabel=WAVENUMBER)
    panels[0].legend()
    figure.suptitle(TRAINING_BOX if validation.truth_is_training_box else "Grey bands: 1, 2 and 5%")
    return figure


def show_comparison(axes: Axes, curve: Comparison, label: str = "truth") -> None:
    """Draw the truth, and the mocks' mean and scatter."""
    filled = np.isfinite(curve.x) & np.isfinite(curve.truth)
    x = curve.x[filled]
    mean = curve.mocks.mean(axis=0)[filled]
    spread = curve.mocks.std(axis=0)[filled]
    axes.plot(x, curve.truth[filled], "k", linewidth=1, label=label)
    axes.plot(x, mean, "C1", label="mocks: mean and scatter")
    axes.fill_between(x, mean - spread, mean + spread, color="C1", alpha=0.3, linewidth=0)


@np.errstate(divide="ignore", invalid="ignore")
def _ratio(top: FloatArray, bottom: FloatArray) -> FloatArray:
    return top / bottom


def _scale(truth: Grid, name: str) -> Literal["log", "linear"]:
    return "log" if truth.kind(name).spans_decades else "linear"
