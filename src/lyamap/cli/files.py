"""`demo`, `info` and `plot`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lyamap.cli.options import Folder, Output, Overwrite

AnyFile = Annotated[Path, Argument(metavar="FILE", help="A grid, sightlines, a model or a catalogue.")]


def demo(output: Folder = Path("lyamap-demo"), overwrite: Overwrite = False) -> None:
    """Run the whole loop on the data that ships with lyamap."""
    from lyamap.workflows import demo

    print(demo.demo(output, overwrite=overwrite))
    print(f"Figure: {output / demo.FILES[0]}")


def info(file: AnyFile) -> None:
    """Print what a file holds."""
    from lyamap.report.describe import describe

    print(describe(file))


def plot(
    file: AnyFile,
    output: Output,
    field: Annotated[str | None, Option(help="Show only this dataset of a grid.")] = None,
    axis: Annotated[str, Option(help="The axis that slices are normal to: x, y or z.")] = "x",
    position: Annotated[float | None, Option(help="Where to slice, in Mpc/h. By default halfway.")] = None,
    catalogue: Annotated[Path | None, Option(help="Draw these voids or clusters on the slices.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw a grid's slices, sightlines, or a model's filters."""
    from lyamap.io.files import kind, read
    from lyamap.io.grid import read_field
    from lyamap.io.output import require_writable
    from lyamap.report import contents, panels

    require_writable(output, overwrite, [file])
    item = read_field(file, field, ["delta_flux"]) if field and kind(file) == "grid" else read(file)
    table = None
    if catalogue:
        from lyamap.io.catalogue import read_catalogue

        table = read_catalogue(catalogue)
    panels.save(contents.plot(item, field, axis=axis, position=position, catalogue=table), output, overwrite=overwrite)
