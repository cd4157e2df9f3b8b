"""`stats` and `validate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lyamap.cli.options import Edges, Field, Folder, GridFile, Overwrite, Truth, given, numbers


def stats(
    grid: GridFile,
    output: Folder,
    field: Field = None,
    cross: Annotated[
        Path | None, Option(metavar="GRID", help="Also measure the cross power with this grid.")
    ] = None,
    cross_field: Annotated[
        str | None, Option(help="The dataset to cross with. By default the same as --field.")
    ] = None,
    window: Annotated[
        str, Option(help="The mass assignment to divide out: none, ngp, cic or tsc.")
    ] = "none",
    shot_noise: Annotated[
        float, Option(help="Shot noise to subtract, in (Mpc/h)^3: volume / particles.")
    ] = 0.0,
    k_edges: Edges = None,
    triangle: Annotated[
        tuple[float, float] | None,
        Option(metavar="K1 K2", help="The bispectrum's sides, in h/Mpc."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a field's spectra, correlation function and PDF."""
    from lyamap.core.grid import main_field
    from lyamap.io.grid import field_names, read_field, read_grid
    from lyamap.report.summary import REPORT, write_summary
    from lyamap.stats.bias import MATTER
    from lyamap.stats.summary import summarise

    REPORT.require_free(output, overwrite)
    edges = numbers("--k-edges", k_edges)
    present = field_names(grid)
    field = field or main_field(present)
    names = [field, cross_field] if cross_field and not cross else [field]
    names += [name for name in (MATTER, "constrained") if name in present]
    own = read_grid(grid, names)
    other = read_field(cross, cross_field or field, [MATTER]) if cross else None
    settings = given(window=window, shot_noise=shot_noise, edges=edges, sides=triangle)
    summary = summarise(own, field, other=other, other_field=cross_field, **settings)
    write_summary(summary, output, overwrite=overwrite)


def validate(
    mocks: Annotated[
        list[Path], Argument(metavar="MOCK...", help="Mocks painted on the truth's dark matter.")
    ],
    truth: Truth,
    output: Folder,
    field: Field = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare mocks with the true simulation."""
    from lyamap.io.grid import read_grid
    from lyamap.report.validation import REPORT, validation_table, write_validation
    from lyamap.stats import validation

    REPORT.require_free(output, overwrite)
    result = validation.validate(map(read_grid, mocks), read_grid(truth), field)
    write_validation(result, output, overwrite=overwrite)
    print(validation_table(result))
