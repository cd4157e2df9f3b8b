"""`web`, `voids`, `clusters` and `score`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from lyamap.cli.options import Field, Folder, GridFile, Output, Overwrite, Truth, given

OUTCOME = (
    "{kind} fill {volume_fraction:.1%} of the volume; "
    "thresholds {seed_threshold:.3g} and {mean_threshold:.3g}."
)

Smoothing = Annotated[
    float | None, Option(help="Gaussian smoothing, in Mpc/h. By default 2, or two coarse cells.")
]
Thresholds = Annotated[
    tuple[float, float] | None,
    Option(
        metavar="SEED MEAN",
        help="Of a seed cell and of a sphere's mean: "
        "delta for flux, rho over its mean for density.",
    ),
]
VolumeFraction = Annotated[
    float | None, Option(help="Calibrate the thresholds so that the spheres fill this fraction.")
]
MinRadius = Annotated[float | None, Option(help="The smallest radius to keep, in Mpc/h.")]
Summary = Annotated[
    Path | None,
    Option(metavar="DIR", help="Also write the radius function and stacked profile here."),
]


def web(
    grid: GridFile,
    output: Output,
    field: Field = None,
    smoothing_sigma: Smoothing = None,
    threshold: Annotated[
        float | None, Option(help="A fixed threshold for the eigenvalues.")
    ] = None,
    void_fraction: Annotated[
        float | None, Option(help="Or the volume that voids fill; 0.22 by default.")
    ] = None,
    eigenvalues: Annotated[
        bool, Option("--eigenvalues", help="Also write the eigenvalues.")
    ] = False,
    eigenvectors: Annotated[
        bool, Option("--eigenvectors", help="Also write the eigenvectors.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Classify cells as void, sheet, filament or node."""
    from lyamap.io.grid import read_field, write_grid
    from lyamap.io.output import require_writable
    from lyamap.structure.web import find_web

    require_writable(output, overwrite, [grid])
    settings = given(threshold=threshold, void_fraction=void_fraction)
    settings |= given(smoothing_sigma=smoothing_sigma)
    settings |= given(eigenvalues=eigenvalues, eigenvectors=eigenvectors)
    result = find_web(read_field(grid, field), field, **settings)
    write_grid(result, output, overwrite)


def voids(
    grid: GridFile,
    output: Output,
    field: Field = None,
    thresholds: Thresholds = None,
    volume_fraction: VolumeFraction = None,
    smoothing_sigma: Annotated[float, Option(help="Gaussian smoothing, in Mpc/h.")] = 0.0,
    min_radius: MinRadius = None,
    summary: Summary = None,
    overwrite: Overwrite = False,
) -> None:
    """Catalogue spherical voids, as .fits, .ecsv or .csv."""
    from lyamap.structure.catalogues import find_voids

    settings = given(thresholds=thresholds, volume_fraction=volume_fraction)
    settings |= given(smoothing_sigma=smoothing_sigma, min_radius=min_radius)
    _catalogue(find_voids, grid, field, settings, output, summary, overwrite)


def clusters(
    grid: GridFile,
    output: Output,
    field: Field = None,
    thresholds: Thresholds = None,
    volume_fraction: VolumeFraction = None,
    smoothing_sigma: Smoothing = None,
    min_radius: MinRadius = None,
    summary: Summary = None,
    overwrite: Overwrite = False,
) -> None:
    """Catalogue spherical protoclusters, as .fits, .ecsv or .csv."""
    from lyamap.structure.catalogues import find_clusters

    settings = given(thresholds=thresholds, volume_fraction=volume_fraction)
    settings |= given(smoothing_sigma=smoothing_sigma, min_radius=min_radius)
    _catalogue(find_clusters, grid, field, settings, output, summary, overwrite)


def _catalogue(
    find: Callable[..., Any],
    path: Path,
    field: str | None,
    settings: dict[str, Any],
    output: Path,
    summary: Path | None,
    overwrite: bool,
) -> None:
    from lyamap.io.catalogue import catalogue_format, write_catalogue
    from lyamap.io.grid import read_field
    from lyamap.io.output import require_writable
    from lyamap.structure.catalogues import COMPANIONS

    require_writable(output, overwrite, [path])
    catalogue_format(output)
    if summary:
        from lyamap.report.populations import REPORT

        REPORT.require_free(summary, overwrite)
    grid = read_field(path, field, COMPANIONS)
    table = find(grid, field, **settings)
    if summary:
        from lyamap.report.populations import write_population
        from lyamap.structure.populations import radius_function, stacked_profile

        radii, profile = radius_function(table, grid), stacked_profile(table, grid, field)
        write_population(radii, profile, summary, blinding=grid.blinding, overwrite=overwrite)
    write_catalogue(table, output, overwrite)
    print(len(table), OUTCOME.format_map(table.meta))


def score(
    grid: GridFile,
    truth: Truth,
    output: Folder,
    field: Field = None,
    truth_field: Annotated[
        str | None, Option(help="The truth's dataset. By default its flux.")
    ] = None,
    smoothing_sigma: Annotated[float, Option(help="Gaussian smoothing, in Mpc/h.")] = 2.0,
    catalogues: Annotated[
        tuple[Path, Path] | None,
        Option(metavar="FOUND TRUE", help="Compare these in place of the default voids."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare a map, its web and its voids with the truth."""
    from lyamap.io.catalogue import read_catalogue
    from lyamap.io.grid import read_field
    from lyamap.report.score import REPORT, score_table, write_score
    from lyamap.structure import scores

    REPORT.require_free(output, overwrite)
    tables = (read_catalogue(catalogues[0]), read_catalogue(catalogues[1])) if catalogues else None
    result = scores.score(
        read_field(grid, field),
        read_field(truth, truth_field),
        field=field,
        truth_field=truth_field,
        smoothing_sigma=smoothing_sigma,
        catalogues=tables,
    )
    write_score(result, output, overwrite=overwrite)
    print(score_table(result))


COMMANDS = (web, voids, clusters, score)
