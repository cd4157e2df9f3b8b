"""`demo`, `info` and `plot`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lyamap.cli.options import Folder, Output, Overwrite

DEMO_SCORES = """\
One mock, against the simulation of a box that the model has not seen:
  flux CDF distance                        {cdf_distance:.4f}
  worst monopole error, k = 0.35 to 3      {monopole_error:.1%}
  correlation, k = 1 to 1.5 h/Mpc          {correlation:.3f}
The map from {sightlines} noisy sightlines, against that mock:
  Pearson r, both smoothed by 2 Mpc/h      {pearson:.3f}
The two boxes are coarse: fit for testing methods, not for precision cosmology."""

AnyFile = Annotated[
    Path, Argument(metavar="FILE", help="A grid, sightlines, a model, a catalogue or a light cone.")
]


def demo(output: Folder = Path("lyamap-demo"), overwrite: Overwrite = False) -> None:
    """Run the whole loop on the data that ships with lyamap."""
    from lyamap.workflows import demo

    print(DEMO_SCORES.format_map(demo.demo(output, overwrite=overwrite)))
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
    position: Annotated[
        float | None, Option(help="Where to slice, in Mpc/h. By default halfway.")
    ] = None,
    catalogue: Annotated[
        Path | None, Option(help="Draw these voids or clusters on the slices.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw a grid's slices, sightlines, a light cone, or a model's filters."""
    from lyamap.io.files import kind, read
    from lyamap.io.grid import read_field
    from lyamap.io.output import require_writable
    from lyamap.report import contents, panels

    require_writable(output, overwrite, [file])
    # `plot` itself refuses the kinds of file that have no figure.
    item: Any = file
    if not file.is_dir():
        one_field = field and kind(file) == "grid"
        item = read_field(file, field, ["delta_flux"]) if one_field else read(file)
    table = None
    if catalogue:
        from lyamap.io.catalogue import read_catalogue

        table = read_catalogue(catalogue)
    figure = contents.plot(item, field, axis=axis, position=position, catalogue=table)
    panels.save(figure, output, overwrite=overwrite)


COMMANDS = (demo, info, plot)
