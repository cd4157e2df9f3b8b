"""`stats` and `validate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lyamap.cli.options import (
    Beta,
    Bias,
    DarkMatter,
    Edges,
    Field,
    Folder,
    ForestTables,
    GridFile,
    MeanFlux,
    Overwrite,
    forest_of,
    given,
    numbers,
)
from lyamap.core.errors import InputError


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
    dark_matter: Annotated[
        Path | None, Option(metavar="GRID", help="Also fit the bias against this dark matter.")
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
    if dark_matter:
        settings["matter"] = read_grid(dark_matter, [MATTER])
    summary = summarise(own, field, other=other, other_field=cross_field, **settings)
    write_summary(summary, output, overwrite=overwrite)
    if fit := summary.bias:
        print(
            f"bias = {fit.bias:.4g} +- {fit.bias_error:.2g}, "
            f"beta = {fit.beta:.3g} +- {fit.beta_error:.2g}, from k < {fit.k_max:.2g} h/Mpc"
        )


def validate(
    mocks: Annotated[list[Path], Argument(metavar="MOCK...", help="Grids from `paint`.")],
    output: Folder,
    truth: Annotated[
        Path | None,
        Option(help="The simulation whose dark matter was painted. By default the real forest."),
    ] = None,
    field: Field = None,
    dark_matter: DarkMatter = None,
    bias: Bias = None,
    beta: Beta = None,
    mean_flux: MeanFlux = None,
    forest: ForestTables = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare mocks with the real forest, or with the true simulation."""
    from lyamap.io.grid import read_field, read_grid
    from lyamap.report import agreement, validation
    from lyamap.stats.agreement import validate_forest
    from lyamap.stats.bias import MATTER
    from lyamap.stats.validation import validate

    target = forest_of(forest, bias, beta, mean_flux)
    if truth and (target or dark_matter):
        raise InputError("With --truth, the real forest is not used. Leave out its options.")
    (validation if truth else agreement).REPORT.require_free(output, overwrite)
    if truth:
        result = validate(map(read_grid, mocks), read_grid(truth), field)
        validation.write_validation(result, output, overwrite=overwrite)
        print(validation.validation_table(result))
        return
    grids = (read_field(path, field, [MATTER]) for path in mocks)
    matter = (read_grid(path, [MATTER]) for path in dark_matter) if dark_matter else None
    found = validate_forest(grids, field, dark_matter=matter, forest=target)
    agreement.write_agreement(found, output, overwrite=overwrite)
    print(agreement.agreement_table(found))


COMMANDS = (validate, stats)
