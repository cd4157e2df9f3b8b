"""The report that compares a map with the truth."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure

from lyamap.io.output import Report
from lyamap.report.panels import Slice, figure_of, mark_blinding, save
from lyamap.report.populations import show_profile, show_radius_function
from lyamap.report.tables import markdown, write_blinding, write_json, write_report
from lyamap.structure.scores import Score
from lyamap.structure.web import CLASSES
from lyamap.structure.web_scores import COSINE_EDGES

FILES = ("report.md", "score.json", "flux.png", "web.png", "objects.png")
REPORT = Report("score", FILES)
LABELS = ("truth", "map")
SINGLE = ("pearson", "slope", "rms_error", "web_agreement")
PER_EIGENVALUE = ("eigenvalue_correlation", "alignment")
SCATTER_CELLS = 2**18
FLUX_EDGES = 60
WEB_COLOURS = ("#f7f7f7", "#a6bddb", "#2b6cb0", "#d7301f")


def write_score(score: Score, folder: str | Path, *, overwrite: bool = False) -> None:
    """Write a map's scores as `report.md`, with its three figures, and as `score.json`.

    Parameters
    ----------
    score
        The result of `score`.
    folder
        Where to write the files.
    overwrite
        Whether to replace an earlier report in the folder. By default it is refused.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> from pathlib import Path
    >>> box = lyamap.Box((32, 32, 32), (16, 16, 16))
    >>> flux = np.random.default_rng(1).uniform(0.6, 1, box.shape)
    >>> truth = lyamap.Grid(box, {"flux_redshift": flux}, 2.3, lyamap.Cosmology(0.3, 0.7))
    >>> flux_map = lyamap.reconstruct(lyamap.observe(truth, seed=1), "wiener", cell=2)
    >>> lyamap.write_score(lyamap.score(flux_map, truth), "score")
    >>> sorted(path.name for path in Path("score").glob("*.png"))
    ['flux.png', 'objects.png', 'web.png']
    """
    names = ("smoothing_sigma", *SINGLE, "confusion", *PER_EIGENVALUE, "alignment_pdf")
    content = {name: getattr(score, name) for name in names}
    for kind, population in score.populations.items():
        content[kind] = {
            "count": _labelled(map(len, population.catalogues)),
            "overlap": asdict(population.overlap),
            "radius_function": _labelled(map(asdict, population.radius_functions)),
            "profile": _labelled(map(asdict, population.profiles)),
        }
    blinding = score.webs[1].blinding
    with REPORT.staged(Path(folder), overwrite) as scratch:
        write_report("Map score", score_table(score), FILES[2:5], scratch / FILES[0])
        write_json(content, scratch / FILES[1])
        for name, draw in zip(FILES[2:5], (_flux, _web, _objects), strict=True):
            save(mark_blinding(draw(score), blinding), scratch / name)
        write_blinding(blinding, scratch)


def _labelled(pair: Iterable[object]) -> dict[str, object]:
    return dict(zip(LABELS, pair, strict=True))


def score_table(score: Score) -> str:
    """The scores, as Markdown."""
    rows = [(name, f"{getattr(score, name):.4f}") for name in SINGLE]
    for name in PER_EIGENVALUE:
        rows.append((name, ", ".join(f"{value:.3f}" for value in getattr(score, name))))
    confusion = [
        (name, *(f"{share:.1%}" for share in row))
        for name, row in zip(CLASSES, score.confusion, strict=True)
    ]
    objects = []
    for kind, population in score.populations.items():
        counts = [str(len(table)) for table in population.catalogues]
        shares = (population.overlap.total_completeness, population.overlap.total_purity)
        objects.append((kind, *counts, *(f"{share:.1%}" for share in shares)))
    tables = [
        markdown((f"smoothed by {score.smoothing_sigma:g} Mpc/h", "score"), rows),
        markdown(("true class, found as", *CLASSES), confusion),
        markdown(("objects", "true", "found", "completeness", "purity"), objects),
    ]
    return "\n\n".join(tables)


def _flux(score: Score) -> Figure:
    figure, (*slices, distribution, scatter) = figure_of(4, 2, (5, 4.1))
    known = score.webs[0].known
    if known is None:
        known = np.broadcast_to(True, score.flux[0].shape)
    lowest = min(flux.min(where=known, initial=np.inf) for flux in score.flux)
    highest = max(flux.max(where=known, initial=-np.inf) for flux in score.flux)
    edges = np.linspace(lowest, highest, FLUX_EDGES)
    plane = Slice(score.webs[0].box)
    for axes, flux, label in zip(slices, score.flux, LABELS, strict=True):
        style = {"cmap": "magma", "norm": Normalize(edges[0], edges[-1])}
        title = f"Smoothed {score.quantity}: {label}"
        plane.show(axes, np.ma.masked_array(flux, ~known), title, style)
        counts = sum(np.histogram(flux[x][known[x]], edges)[0] for x in range(len(flux)))
        distribution.stairs(counts / np.sum(counts) / np.diff(edges), edges, label=label)
    distribution.set(xlabel=f"smoothed {score.quantity}", ylabel="PDF")
    distribution.legend()
    sample = slice(None, None, np.count_nonzero(known) // SCATTER_CELLS | 1)
    true, found = (flux.flat[sample][known.flat[sample]] for flux in score.flux)
    cells = np.histogram2d(found, true, [edges, edges])[0]
    scatter.pcolormesh(edges, edges, cells, norm=LogNorm(1))
    scatter.plot(edges, edges, "k:")
    scatter.plot(edges, found.mean() + score.slope * (edges - true.mean()), "C3")
    scatter.set_title(f"slope {score.slope:.3f}, Pearson r {score.pearson:.3f}")
    scatter.set(xlabel=f"true {score.quantity}", ylabel=f"map's {score.quantity}")
    return figure


def _web(score: Score) -> Figure:
    figure, (*slices, confusion, alignment) = figure_of(4, 2, (5, 4.1))
    style = {"cmap": ListedColormap(WEB_COLOURS), "norm": Normalize(-0.5, 3.5)}
    for axes, web, label in zip(slices, score.webs, LABELS, strict=True):
        bar = Slice(web.box).show(axes, web["web_class"], f"Web: {label}", style)
        bar.set_ticks(range(4), labels=CLASSES)
    confusion.imshow(score.confusion, cmap="Blues", vmin=0, vmax=1.4, aspect="auto")
    for (row, column), share in np.ndenumerate(score.confusion):
        confusion.text(column, row, f"{share:.0%}", ha="center", va="center")
    confusion.set(xticks=range(4), xticklabels=CLASSES, xlabel="map")
    confusion.set(yticks=range(4), yticklabels=CLASSES, ylabel="truth")
    for rank, density in enumerate(score.alignment_pdf):
        label = f"eigenvector {rank + 1}; eigenvalue r = {score.eigenvalue_correlation[rank]:.2f}"
        alignment.stairs(density, COSINE_EDGES, label=label)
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
        left.set_title(kind.capitalize())
        left.set(xlabel="radius [Mpc/h]", ylabel="share of volume", ylim=(0, 1.02))
        curves = zip(population.radius_functions, population.profiles, LABELS, strict=True)
        for radii, profile, label in curves:
            show_radius_function(middle, radii, label)
            show_profile(right, profile, label)
        left.legend()
        right.legend()
    return figure
