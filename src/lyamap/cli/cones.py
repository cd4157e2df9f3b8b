"""`observe`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from lyamap.cli.options import Field, GridFile, Output, Overwrite, Seed, given, grouped

Design = grouped("The survey's design")


def observe(
    grid: GridFile,
    output: Output,
    survey: Annotated[
        str, Option(help="pfs, tmt or clamato. The options below change its settings.")
    ] = "pfs",
    like: Annotated[
        Path | None,
        Option(metavar="SIGHTLINES", help="Or copy this survey's positions, gaps and noise."),
    ] = None,
    spacing: Annotated[
        float | None, Design(help="Mean distance between sightlines, in Mpc/h.")
    ] = None,
    resolution_sigma: Annotated[
        float | None, Design(help="The spectrograph's Gaussian sigma, in Mpc/h.")
    ] = None,
    snr_min: Annotated[float | None, Design(help="The lowest S/N per Angstrom.")] = None,
    snr_max: Annotated[float | None, Design(help="The highest S/N per Angstrom.")] = None,
    snr_slope: Annotated[
        float | None, Design(help="The count above a given S/N falls as S/N^-slope.")
    ] = None,
    continuum_scale: Annotated[
        float | None, Design(help="Continuum error is this over S/N, plus the floor.")
    ] = None,
    continuum_floor: Annotated[
        float | None, Design(help="Continuum error at infinite S/N.")
    ] = None,
    field: Field = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
) -> None:
    """Observe a flux grid with a mock survey."""
    from lyamap.io.grid import field_names, read_grid
    from lyamap.io.output import require_writable
    from lyamap.io.sightlines import read_sightlines, write_sightlines
    from lyamap.survey.observe import flux_field, observe

    require_writable(output, overwrite, [grid, like or grid])
    changes = given(spacing=spacing, resolution_sigma=resolution_sigma)
    changes |= given(snr_min=snr_min, snr_max=snr_max, snr_slope=snr_slope)
    changes |= given(continuum_scale=continuum_scale, continuum_floor=continuum_floor)
    field = field or flux_field(field_names(grid))
    plan = read_sightlines(like) if like else survey
    sightlines = observe(read_grid(grid, [field]), plan, field=field, seed=seed, **changes)
    write_sightlines(sightlines, output, overwrite)


COMMANDS = (observe,)
