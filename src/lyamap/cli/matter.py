"""`matter` and `masses`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lyamap.cli.options import Output, Overwrite, given, grouped
from lyamap.core.errors import InputError

Sample = grouped("Galaxies. Give an option once for all the catalogues, or once for each")
Data = grouped("The sightlines")


def matter(
    sightlines: Annotated[Path, Argument(metavar="SIGHTLINES", help="A sightlines file.")],
    output: Output,
    cell: Annotated[
        float | None,
        Option(help="Cell size in Mpc/h. By default 0.78125, or a fifth of a wide spacing."),
    ] = None,
    errors: Annotated[
        bool, Option("--errors", help="Add errors for each cell and after smoothing.")
    ] = False,
    error_smoothing_sigma: Annotated[
        float | None, Option(help="That smoothing in Mpc/h; 2 by default.")
    ] = None,
    galaxies: Annotated[
        list[Path] | None,
        Sample(metavar="CATALOGUE", help="With ra, dec and redshift, or with x, y and z."),
    ] = None,
    bias: Annotated[
        list[float] | None, Sample(help="Their linear bias. By default it is fitted.")
    ] = None,
    velocity_error: Annotated[
        list[float] | None,
        Sample(help="In km/s, where the catalogue has no column for it; 150 by default."),
    ] = None,
    randoms: Annotated[
        list[Path] | None,
        Sample(metavar="CATALOGUE", help="Their selection. By default it is estimated."),
    ] = None,
    sample_column: Annotated[
        str | None, Sample(metavar="NAME", help="Split the catalogues into samples by this column.")
    ] = None,
    periodic: Annotated[
        bool | None,
        Data(help="Whether a mock's opposite faces join. By default the sightlines show it."),
    ] = None,
    clean: Annotated[bool, Data(help="Learn what is wrong with the data, and mend it.")] = True,
    masks: Annotated[
        Path | None, Data(metavar="TABLE", help="Leave out these sightlines or wavelengths.")
    ] = None,
    absorbers: Annotated[
        Path | None, Data(metavar="TABLE", help="Mask these absorbers and correct their wings.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Infer the real-space matter density from sightlines, and from any galaxies among them."""
    from lyamap.report.matter_summary import matter_summary
    from lyamap.workflows.matter import matter_file

    if error_smoothing_sigma is not None and not errors:
        raise InputError("--error-smoothing-sigma is for the errors. Give --errors too.")
    settings = given(cell=cell, errors=errors, error_smoothing_sigma=error_smoothing_sigma)
    settings |= given(galaxies=galaxies, bias=bias, velocity_error=velocity_error, randoms=randoms)
    settings |= given(sample_column=sample_column, clean=clean, masks=masks, absorbers=absorbers)
    grid = matter_file(sightlines, output, periodic=periodic, overwrite=overwrite, **settings)
    print(matter_summary(str(output), grid))


def masses(
    grid: Annotated[Path, Argument(metavar="GRID", help="A map from `matter --errors`.")],
    output: Output,
    catalogue: Annotated[
        Path | None, Option(help="Spheres, with ra, dec and redshift or with x, y and z.")
    ] = None,
    radius: Annotated[
        float | None, Option(help="Every sphere's radius in Mpc/h. By default each has its own.")
    ] = None,
    regions: Annotated[
        Path | None, Option(metavar="GRID", help="Or the cells from `protoclusters --regions`.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Weigh spheres or protoclusters in a matter map, with errors."""
    from lyamap.inference.masses import DENSITY, ERROR, matter_masses
    from lyamap.io.catalogue import catalogue_format, read_objects, write_catalogue
    from lyamap.io.grid import read_field
    from lyamap.io.output import require_writable

    places = catalogue or regions
    if not places or (catalogue and regions):
        raise InputError("Give either --catalogue for spheres, or --regions for protoclusters.")
    require_writable(output, overwrite, [grid, places])
    catalogue_format(output)
    where = read_objects(places) if catalogue else read_field(places, "protocluster")
    table = matter_masses(read_field(grid, DENSITY, [ERROR]), where, radius=radius)
    write_catalogue(table, output, overwrite)
    print(f"{len(table)} masses.")
    if outside := sum(table["volume"] == 0):
        print(f"{outside} of them are NaN, since they hold no cell of {grid}.")
    if "mass_error" not in table.colnames:
        print(f"They have no errors, since {grid} was made without --errors.")


COMMANDS = (matter, masses)
