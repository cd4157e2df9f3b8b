"""`web`, `voids`, `clusters`, `protoclusters`, `stack` and `score`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from lyamap.cli.options import Field, Folder, GridFile, Output, Overwrite, Truth, given

OUTCOME = (
    "{kind} fill {volume_fraction:.1%} of the volume; "
    "thresholds {seed_threshold:.3g} and {mean_threshold:.3g}{rule}."
)
RULES = {
    "fixed": "",
    "real forest": " in a typical place, from what this survey would show of the real forest",
    "volume fraction": ", chosen to fill that share whatever the grid holds",
}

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
PaperEdges = Annotated[
    bool,
    Option("--paper-edges", help="As in the ORCA paper, ignore a sphere's part beyond a face."),
]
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


def _finder_of(kind: str, smoothing: str) -> Callable[..., None]:
    """The command for voids or for clusters, whose help gives this default `smoothing`."""

    def command(
        grid: GridFile,
        output: Output,
        field: Field = None,
        thresholds: Thresholds = None,
        volume_fraction: VolumeFraction = None,
        smoothing_sigma: Annotated[
            float | None, Option(help=f"Gaussian smoothing, in Mpc/h. By default {smoothing}.")
        ] = None,
        min_radius: MinRadius = None,
        paper_edges: PaperEdges = False,
        summary: Summary = None,
        overwrite: Overwrite = False,
    ) -> None:
        settings = given(thresholds=thresholds, volume_fraction=volume_fraction)
        settings |= given(smoothing_sigma=smoothing_sigma, min_radius=min_radius)
        settings |= given(paper_edges=paper_edges)
        _catalogue(kind, grid, field, settings, output, summary, overwrite)

    command.__name__ = kind
    command.__doc__ = f"Catalogue spherical {kind}, as .fits, .ecsv or .csv."
    return command


voids = _finder_of("voids", "none")
clusters = _finder_of("clusters", "2, or two coarse cells")


def _catalogue(
    kind: str,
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
    from lyamap.structure.catalogues import COMPANIONS, find_clusters, find_voids

    require_writable(output, overwrite, [path])
    catalogue_format(output)
    if summary:
        from lyamap.report.populations import REPORT

        REPORT.require_free(summary, overwrite)
    grid = read_field(path, field, COMPANIONS)
    find = find_voids if kind == "voids" else find_clusters
    table = find(grid, field, **settings)
    if summary:
        from lyamap.report.populations import write_population
        from lyamap.structure.populations import radius_function, stacked_profile

        radii, profile = radius_function(table, grid), stacked_profile(table, grid, field)
        write_population(radii, profile, summary, blinding=grid.blinding, overwrite=overwrite)
    write_catalogue(table, output, overwrite)
    rule = RULES[table.meta["threshold_rule"]]
    print(len(table), OUTCOME.format(**table.meta, rule=rule) + _false_alarms(table))


def _false_alarms(table: Any) -> str:
    if "false_alarm" not in table.colnames:
        return ""
    return f"\nWith a false-alarm probability under 5%: {sum(table['false_alarm'] < 0.05)}."


def protoclusters(
    grid: GridFile,
    output: Output,
    peak: Annotated[
        float | None, Option(help="The errors by which a peak absorbs; 3.5 by default.")
    ] = None,
    contour: Annotated[
        float | None, Option(help="The same at a protocluster's boundary; 3 by default.")
    ] = None,
    regions: Annotated[
        Path | None, Option(metavar="GRID", help="Also write each cell's protocluster here.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Catalogue a map's protoclusters with their masses, as LATIS does."""
    from lyamap.core.errors import InputError
    from lyamap.io.catalogue import catalogue_format, write_catalogue
    from lyamap.io.grid import read_field, write_grid
    from lyamap.io.output import require_writable
    from lyamap.structure.catalogues import COMPANIONS
    from lyamap.structure.protoclusters import find_protoclusters, protocluster_regions

    require_writable(output, overwrite, [grid])
    catalogue_format(output)
    if regions:
        require_writable(regions, overwrite, [grid])
        if regions.resolve() == output.resolve():
            raise InputError(f"{output} is also given as `regions`. Give two different files.")
    flux_map = read_field(grid, None, COMPANIONS)
    settings = given(peak=peak, contour=contour)
    table = find_protoclusters(flux_map, **settings)
    if regions:
        write_grid(protocluster_regions(flux_map, **settings), regions, overwrite)
    write_catalogue(table, output, overwrite)
    print(f"{len(table)} protoclusters.{_false_alarms(table)}")
    if "log_mass" not in table.colnames:
        print("They have no masses, which are calibrated only for the matched filter's maps.")


def stack(
    grid: GridFile,
    catalogue: Annotated[
        Path, Option(help="Objects with ra, dec and redshift, or with x, y and z.")
    ],
    output: Folder,
    field: Field = None,
    bin_width: Annotated[
        float | None, Option(help="In Mpc/h. By default 1.5, or 1.5 coarse cells.")
    ] = None,
    bins: Annotated[int | None, Option(help="The bins of r_perp; 10 by default.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Stack a map about galaxies or other objects, and give its value at each."""
    from lyamap.core.grid import main_field
    from lyamap.io.catalogue import read_objects
    from lyamap.io.grid import field_names, read_field
    from lyamap.report.stack import REPORT, stack_summary, write_stack
    from lyamap.structure import objects, stacking

    REPORT.require_free(output, overwrite)
    table = read_objects(catalogue)
    field = field or main_field(field_names(grid))
    values = read_field(grid, field, [field + ending for ending in objects.ENDINGS[1:]])
    result = stacking.stack(values, table, field, **given(bin_width=bin_width, bins=bins))
    write_stack(result, output, overwrite=overwrite)
    print(stack_summary(result))


def score(
    grid: GridFile,
    truth: Truth,
    output: Folder,
    field: Field = None,
    truth_field: Annotated[
        str | None, Option(help="The truth's dataset. By default its flux, or its matter.")
    ] = None,
    smoothing_sigma: Annotated[float, Option(help="Gaussian smoothing, in Mpc/h.")] = 2.0,
    catalogues: Annotated[
        tuple[Path, Path] | None,
        Option(metavar="FOUND TRUE", help="Compare these in place of the default voids."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare a map, its web and its voids with the truth."""
    from lyamap.core.grid import main_field
    from lyamap.io.catalogue import read_catalogue
    from lyamap.io.grid import read_field
    from lyamap.report.score import REPORT, score_table, write_score
    from lyamap.structure import scores

    REPORT.require_free(output, overwrite)
    tables = (read_catalogue(catalogues[0]), read_catalogue(catalogues[1])) if catalogues else None
    found = read_field(grid, field)
    truth_field = truth_field or scores.truth_for(found, field or main_field(found.fields))
    result = scores.score(
        found,
        read_field(truth, truth_field),
        field=field,
        truth_field=truth_field,
        smoothing_sigma=smoothing_sigma,
        catalogues=tables,
    )
    write_score(result, output, overwrite=overwrite)
    print(score_table(result))


COMMANDS = (web, voids, clusters, protoclusters, stack, score)
