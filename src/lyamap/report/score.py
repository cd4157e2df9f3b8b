"""The report that compares a map with the truth."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure

from lyamap.io.output import Report
from lyamap.report.panels import Slice, figure_of, mark_blinding, save
from lyamap.report.populations import show_profile, show_radius_function
from lyamap.report.tables import markdown, write_blinding, write_json, write_report
from lyamap.structure.scores import COSINE_EDGES, Score
from lyamap.structure.web import CLASSES

FILES = ("report.md", "score.json", "flux.png", "web.png", "objects.png")
REPORT = Report("score", FILES)
LABELS = ("truth", "map")
SINGLE = ("pearson", "slope", "rms_error", "web_agreement")
FLUX_EDGES = 60


def write_score(score: Score, folder: str | Path, *, overwrite: bool = False) -> None:
    """Write `report.md` with its three figures, and `score.json`."""
    names = (
        "smoothing_sigma",
        *SINGLE,
        "confusion",
        "eigenvalue_correlation",
        "alignment",
        "alignment_pdf",
    )
    content, blinding = {name: getattr(score, name) for name in names}, score.webs[1].blinding
    for kind, population in score.populations.items():
        content[kind] = {
            "count": dict(zip(LABELS, map(len, population.catalogues), strict=True)),
            "overlap": asdict(population.overlap),
            "radius_function": dict(
                zip(LABELS, map(asdict, population.radius_functions), strict=True)
            ),
            "profile": dict(zip(LABELS, map(asdict, population.profiles), strict=True)),
        }
    with REPORT.staged(Path(folder), overwrite) as scratch:
        write_report("Map score", score_table(score), FILES[2:5], scratch / FILES[0])
        write_json(content, scratch / FILES[1])
        for name, draw in zip(FILES[2:5], (_flux, _web, _objects), strict=True):
            save(mark_blinding(draw(score), blinding), scratch / name)
        write_blinding(blinding, scratch)


def score_table(score: Score) -> str:
    """The scores, as Markdown."""
    rows = [(name, f"{getattr(score, name):.4f}") for name in SINGLE]
    rows += [
        (name, ", ".join(f"{value:.3f}" for value in getattr(score, name)))
        for name in ("eigenvalue_correlation", "alignment")
    ]
    confusion = [
        (name, *(f"{share:.1%}" for share in row))
        for name, row in zip(CLASSES, score.confusion, strict=True)
    ]
    objects = [
        (
            kind,
            *(str(len(table)) for table in one.catalogues),
            f"{one.overlap.total_completeness:.1%}",
            f"{one.overlap.total_purity:.1%}",
        )
        for kind, one in score.populations.items()
    ]
    return "\n\n".join(
        [
            markdown((f"smoothed by {score.smoothing_sigma:g} Mpc/h", "score"), rows),
            markdown(("true class, found as", *CLASSES), confusion),
            markdown(("objects", "true", "found", "completeness", "purity"), objects),
        ]
    )


def _flux(score: Score) -> Figure:
    figure, (*slices, distribution, scatter) = figure_of(4, 2, (5, 4.1))
    known = (
        np.ones(score.flux[0].shape, bool) if score.webs[0].known is None else score.webs[0].known
    )
    values = [flux[known] for flux in score.flux]
    edges = np.linspace(min(map(np.min, values)), max(map(np.max, values)), FLUX_EDGES)
    plane = Slice(score.webs[0].box)
    for axes, flux, label in zip(slices, score.flux, LABELS, strict=True):
        plane.show(
            axes,
            np.ma.masked_array(flux, ~known),
            f"Smoothed flux: {label}",
            {"cmap": "magma", "norm": Normalize(edges[0], edges[-1])},
        )
        distribution.stairs(np.histogram(flux[known], edges, density=True)[0], edges, label=label)
    distribution.set(xlabel="smoothed flux", ylabel="PDF")
    distribution.legend()
    true, found = (flux.ravel()[:: flux.size // 2**20 | 1] for flux in values)
    scatter.pcolormesh(
        edges, edges, np.histogram2d(found, true, [edges, edges])[0], norm=LogNorm(1)
    )
    scatter.plot(edges, edges, "k:")
    scatter.plot(edges, found.mean() + score.slope * (edges - true.mean()), "C3")
    scatter.set(
        title=f"slope {score.slope:.3f}, Pearson r {score.pearson:.3f}",
        xlabel="true flux",
        ylabel="map's flux",
    )
    return figure


def _web(score: Score) -> Figure:
    figure, (*slices, confusion, alignment) = figure_of(4, 2, (5, 4.1))
    style = {
        "cmap": ListedColormap(["#f7f7f7", "#a6bddb", "#2b6cb0", "#d7301f"]),
        "norm": Normalize(-0.5, 3.5),
    }
    for axes, web, label in zip(slices, score.webs, LABELS, strict=True):
        Slice(web.box).show(axes, web["web_class"], f"Web: {label}", style).set_ticks(
            range(4), labels=CLASSES
        )
    confusion.imshow(score.confusion, cmap="Blues", vmin=0, vmax=1.4, aspect="auto")
    for (row, column), share in np.ndenumerate(score.confusion):
        confusion.text(column, row, f"{share:.0%}", ha="center", va="center")
    confusion.set(
        xticks=range(4),
        yticks=range(4),
        xticklabels=CLASSES,
        yticklabels=CLASSES,
        xlabel="map",
        ylabel="truth",
    )
    for rank, (density, correlation) in enumerate(
        zip(score.alignment_pdf, score.eigenvalue_correlation, strict=True)
    ):
        alignment.stairs(
            density, COSINE_EDGES, label=f"eigenvector {rank + 1}; eigenvalue r = {correlation:.2f}"
        )
    alignment.set(title="Alignment with the truth", xlabel="|cosine|", ylabel="PDF")
    alignment.legend(loc="upper left")
    return figure


def _objects(score: Score) -> Figure:
    figure, panels = figure_of(3 * len(score.populations))
    for number, (kind, population) in enumerate(score.populations.items()):
        left, middle, right = panels[3 * number : 3 * number + 3]
        overlap = population.overlap
        for name in ("completeness", "purity"):
            left.plot((overlap.lower + overlap.upper) / 2, getattr(overlap, name), ".-", label=name)
        left.set(
            title=kind.capitalize(),
            xlabel="radius [Mpc/h]",
            ylabel="share of volume",
            ylim=(0, 1.02),
        )
        for radii, profile, label in zip(
            population.radius_functions, population.profiles, LABELS, strict=True
        ):
            show_radius_function(middle, radii, label)
            show_profile(right, profile, label)
        left.legend()
        right.legend()
    return figure
