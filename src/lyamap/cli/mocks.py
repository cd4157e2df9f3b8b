"""`train`, `calibrate` and `paint`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lyamap.cli.options import (
    Beta,
    Bias,
    ForestTables,
    GridFile,
    MeanFlux,
    Memory,
    ModelFile,
    Output,
    Overwrite,
    Scheduler,
    Seed,
    Workers,
    forest_of,
    given,
    grouped,
    numbers,
)
from lyamap.core.errors import InputError

SkewerOption = grouped("A skewer model, on a linear field")
Properties = Annotated[
    str | None,
    Option(
        metavar="A,B",
        help="hydro-bam: what this step uses beside its convolved field. Any of the earlier "
        "densities, hessian_1, hessian_2, hessian_3, tidal_2, tidal_3 and web_class, or none.",
    ),
]


def train(
    grids: Annotated[
        list[Path], Argument(metavar="GRID...", help="Hydrodynamic references, at any redshifts.")
    ],
    output: Output,
    method: Annotated[
        str | None, Option(help="neural-bam (the default), hydro-bam, nonlocal-fgpa or fgpa.")
    ] = None,
    space: Annotated[str, Option(help="The flux to learn: redshift or real.")] = "redshift",
    gas: Annotated[
        str,
        Option(
            help="The gas that flux is drawn from: "
            "painted, reference (the simulation's own) or none."
        ),
    ] = "painted",
    temperature: Annotated[
        bool, Option("--temperature", help="Also learn the temperature.")
    ] = False,
    redshift_hi: Annotated[
        bool, Option("--redshift-hi", help="Also paint HI in redshift space.")
    ] = False,
    hii_properties: Properties = None,
    hi_properties: Properties = None,
    temperature_properties: Properties = None,
    flux_properties: Properties = None,
    dark_matter: Annotated[
        list[Path] | None,
        Option(
            metavar="GRID",
            help="Learn from this dark matter, with the reference's phases. "
            "One for each reference.",
        ),
    ] = None,
    linear: Annotated[
        Path | None,
        Option(
            metavar="GRID",
            help="Learn a skewer model for light cones. This linear field seeded the reference.",
        ),
    ] = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn how gas and flux follow dark matter."""
    from lyamap.io.grid import field_names, read_grid
    from lyamap.io.model import write_model
    from lyamap.io.output import require_writable
    from lyamap.mock import training
    from lyamap.mock.substitution import DARK_FIELDS
    from lyamap.report.describe import describe_model

    require_writable(output, overwrite, [*grids, *(dark_matter or []), linear or grids[0]])
    lists = given(hii=hii_properties, hi=hi_properties)
    lists |= given(temperature=temperature_properties, flux=flux_properties)
    properties = {
        step: [name for name in text.lower().replace(",", " ").split() if name != "none"]
        for step, text in lists.items()
    }
    settings = given(method=method, space=space, gas=gas, properties=properties)
    settings |= given(temperature=temperature, redshift_hi=redshift_hi)
    plan = training.Plan(**settings)
    if linear:
        if len(grids) > 1 or dark_matter or plan != training.Plan():
            raise InputError("With --linear, give one reference and no option but --seed.")
        return _train_skewers(grids[0], linear, output, seed, overwrite)
    replaced = [name for name in DARK_FIELDS if name in plan.needs and dark_matter]
    references = []
    for path in grids:
        needed = plan.reference_fields(field_names(path))
        references.append(read_grid(path, [name for name in needed if name not in replaced]))
    solved = [read_grid(path, replaced or None) for path in dark_matter] if dark_matter else None
    model = training.train(references, dark_matter=solved, seed=seed, **settings)
    write_model(model, output, overwrite)
    print(describe_model(model))


def _train_skewers(
    grid: Path, linear: Path, output: Path, seed: int | None, overwrite: bool
) -> None:
    from lyamap.cone.boxes import FLUX, train_skewers
    from lyamap.io.grid import read_grid
    from lyamap.io.model import write_model
    from lyamap.report.cones import describe_skewer_model
    from lyamap.simulation.evolve import LINEAR

    model = train_skewers(read_grid(grid, [FLUX]), read_grid(linear, [LINEAR]), seed=seed)
    write_model(model, output, overwrite)
    print(describe_skewer_model(model))


def calibrate(
    model: ModelFile,
    output: Output,
    redshifts: Annotated[
        str | None,
        Option(metavar="Z,Z,...", help="Where to calibrate. By default over the model's range."),
    ] = None,
    dark_matter: Annotated[
        list[Path] | None,
        Option(metavar="GRID", help="Periodic boxes to calibrate on. By default some are evolved."),
    ] = None,
    cells: Annotated[
        int | None, Option(help="The cells along a side of those evolved; 160 by default.")
    ] = None,
    bias: Bias = None,
    beta: Beta = None,
    mean_flux: MeanFlux = None,
    forest: ForestTables = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
) -> None:
    """Bend a model's flux to the real forest's mean, bias and power."""
    from lyamap.io.grid import read_grid
    from lyamap.io.model import read_any_model, write_model
    from lyamap.io.output import require_writable
    from lyamap.mock.model import Model
    from lyamap.report.cones import describe_skewer_model
    from lyamap.report.describe import describe_calibration
    from lyamap.workflows.calibrate import calibrate

    require_writable(output, overwrite, [model, *(dark_matter or []), *(forest or [])])
    target = forest_of(forest, bias, beta, mean_flux)
    settings = given(redshifts=numbers("--redshifts", redshifts), cells=cells, seed=seed)
    if dark_matter:
        settings["dark_matter"] = [read_grid(path) for path in dark_matter]
    plain: Any = read_any_model(model)
    calibrated = calibrate(plain, target, **settings)
    write_model(calibrated, output, overwrite)
    print((describe_calibration if isinstance(plain, Model) else describe_skewer_model)(calibrated))


def paint(
    model: ModelFile,
    grid: GridFile,
    output: Output,
    seed: Seed = None,
    any_dark_matter: Annotated[
        bool,
        Option("--any-dark-matter", help="Paint even dark matter that is unlike the model's own."),
    ] = False,
    cells: Annotated[int | None, SkewerOption(help="Cells along the longest side.")] = None,
    redshift: Annotated[float | None, SkewerOption(help="By default the reference's.")] = None,
    memory: Memory = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Paint gas and flux on a dark matter grid."""
    from lyamap.io.files import kind
    from lyamap.io.hdf5 import located
    from lyamap.workflows.paint_tiles import paint_file

    settings = given(cells=cells, redshift=redshift)
    if located(model).exists() and kind(model) == "skewer-model":
        return _paint_skewers(model, grid, output, overwrite, seed=seed, **settings)
    if settings:
        raise InputError(f"{grid} sets the cells and the redshift. Leave out those options.")
    settings = given(seed=seed, any_dark_matter=any_dark_matter, overwrite=overwrite)
    settings |= given(memory=memory, workers=workers, scheduler=scheduler)
    paint_file(model, grid, output, **settings)


def _paint_skewers(model: Path, grid: Path, output: Path, overwrite: bool, **settings: Any) -> None:
    from lyamap.cone.boxes import paint_skewers
    from lyamap.io.grid import read_grid, write_grid
    from lyamap.io.model import read_skewer_model
    from lyamap.io.output import require_writable
    from lyamap.simulation.evolve import LINEAR

    require_writable(output, overwrite, [model, grid])
    mock = paint_skewers(read_skewer_model(model), read_grid(grid, [LINEAR]), **settings)
    write_grid(mock, output, overwrite)


COMMANDS = (train, calibrate, paint)
