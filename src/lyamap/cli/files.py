"""`demo`, `info` and `plot`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lyamap.cli.options import Folder, Output, Overwrite, given, grouped

DEMO_SCORES = """\
One mock, against the simulation of a box that the model has not seen:
  flux CDF distance                        {cdf_distance:.4f}
  worst monopole error, k = 0.35 to 3      {monopole_error:.1%}
  correlation, k = 1 to 1.5 h/Mpc          {correlation:.3f}
The map from {sightlines} noisy sightlines, against that mock:
  Pearson r, both smoothed by 2 Mpc/h      {pearson:.3f}
The two boxes are coarse: fit for testing methods, not for precision cosmology."""

Place = grouped("Where to slice")
Look = grouped("What to show")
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
    axis: Annotated[
        str | None, Place(help="What slices are normal to: x (RA), y (Dec) or z (redshift).")
    ] = None,
    position: Annotated[
        float | None, Place(help="Where to slice, in Mpc/h. By default halfway.")
    ] = None,
    at: Annotated[float | None, Place(help="Or the slice's RA, Dec or redshift.")] = None,
    redshift: Annotated[
        tuple[float, float] | None, Place(metavar="MIN MAX", help="Show only these redshifts.")
    ] = None,
    limits: Annotated[
        tuple[float, float] | None, Look(metavar="LOW HIGH", help="The colour bar's range.")
    ] = None,
    smoothing_sigma: Annotated[float, Look(help="Gaussian smoothing, in Mpc/h.")] = 0.0,
    catalogue: Annotated[
        list[Path] | None,
        Look(help="Draw these voids, protoclusters or galaxies. It may be given again."),
    ] = None,
    sightlines: Annotated[bool, Look("--sightlines", help="Draw a map's sightlines.")] = False,
    thickness: Annotated[
        float | None, Look(help="Of the slab whose galaxies and sightlines are drawn, in Mpc/h.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw a grid's slices, sightlines, a light cone, or a model's filters."""
    from lyamap.io.files import kind, read
    from lyamap.io.grid import read_field
    from lyamap.io.output import require_writable
    from lyamap.report import contents, panels

    require_writable(output, overwrite, [file, *(catalogue or [])])
    # `plot` itself refuses the kinds of file that have no figure.
    item: Any = file
    if not file.is_dir():
        one_field = field and kind(file) == "grid"
        item = read_field(file, field) if one_field else read(file)
    settings = given(axis=axis, position=position, at=at, redshift=redshift, limits=limits)
    settings |= given(smoothing_sigma=smoothing_sigma, sightlines=sightlines, thickness=thickness)
    if catalogue:
        from lyamap.io.catalogue import read_objects

        settings["catalogue"] = [read_objects(path) for path in catalogue]
        for path, table in zip(catalogue, settings["catalogue"], strict=True):
            table.meta.setdefault("kind", path.name.partition(".")[0])
    figure = contents.plot(item, field, **settings)
    panels.save(figure, output, overwrite=overwrite)


COMMANDS = (demo, info, plot)
