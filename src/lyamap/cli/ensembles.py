"""`ensemble`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lyamap.cli.cones import Centre, Density, FootprintFile, Radius
from lyamap.cli.options import (
    Beta,
    Bias,
    Folder,
    ForestTables,
    MeanFlux,
    Memory,
    Scheduler,
    Seed,
    Workers,
    forest_of,
    given,
    grouped,
    numbers,
    survey_of,
)
from lyamap.core.errors import InputError

Boxes = grouped("Periodic boxes")
Surveys = grouped("Surveys of light cones")


def ensemble(
    count: Annotated[int, Option(help="The number of mocks.")],
    output: Folder,
    model: Annotated[
        Path,
        Argument(
            metavar="MODEL",
            help="From `train`; a skewer model for light cones. By default the ready one.",
            show_default=False,
        ),
    ] = Path("forest"),
    box: Annotated[float | None, Boxes(help="Their side, in Mpc/h.")] = None,
    redshift: Annotated[
        float | None, Boxes(help="By default 2.33, or the nearest that the model covers.")
    ] = None,
    cell: Annotated[
        float | None, Boxes(help="Which of the model's cell sizes to use, in Mpc/h.")
    ] = None,
    keep_boxes: Annotated[
        bool | None, Boxes("--keep-boxes", help="Keep each mock, not only its statistics.")
    ] = None,
    k_edges: Annotated[str | None, Boxes(metavar="K,K,...", help="Bin edges in h/Mpc.")] = None,
    centre: Centre = None,
    radius: Radius = None,
    footprint: FootprintFile = None,
    survey: Annotated[
        str | None, Surveys(help="desi (the default), eboss, weave, or none for no noise.")
    ] = None,
    like: Annotated[
        Path | None, Surveys(metavar="SIGHTLINES", help="Or copy this survey's gaps and noise.")
    ] = None,
    absorbers: Annotated[str | None, Surveys(help="none (the default), kept or masked.")] = None,
    metals: Annotated[
        bool | None, Surveys("--metals/--no-metals", help="Silicon, which is there by default.")
    ] = None,
    bin_size: Annotated[
        float | None, Surveys(help="The bins' width in Mpc/h; 4 by default.")
    ] = None,
    r_max: Annotated[float | None, Surveys(help="Their reach; 200 Mpc/h by default.")] = None,
    rebin: Annotated[float | None, Surveys(help="Pair bins of this many Angstrom.")] = None,
    density: Density = None,
    redshift_error: Annotated[float | None, Surveys(help="The quasars' rms error in km/s.")] = None,
    bias: Bias = None,
    beta: Beta = None,
    mean_flux: MeanFlux = None,
    forest: ForestTables = None,
    seed: Seed = None,
    memory: Memory = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Start again, in place of carrying on.")
    ] = False,
) -> None:
    """Make many boxes or surveys from seeds, and their covariance."""
    from lyamap.io.ensemble import RESULTS

    boxes = given(box=box, redshift=redshift, cell=cell, keep_boxes=keep_boxes)
    boxes |= given(k_edges=numbers("--k-edges", k_edges))
    cones = given(centre=centre, radius=radius, footprint=footprint, survey=survey)
    cones |= given(bin_size=bin_size, r_max=r_max, rebin=rebin, density=density)
    cones |= given(redshift_error=redshift_error, memory=memory)
    cones |= given(like=like, absorbers=absorbers, metals=metals)
    forests = given(bias=bias, beta=beta, mean_flux=mean_flux, forest=forest or None)
    shared = given(
        count=count, seed=seed, workers=workers, scheduler=scheduler, overwrite=overwrite
    )
    result: Any
    if box is not None:
        from lyamap.workflows.ensemble import ensemble

        _require_none(cones | forests, "light cones, not for --box")
        result = ensemble(model, output, **boxes, **shared)
    elif cones.keys() & {"centre", "radius", "footprint"}:
        from lyamap.workflows.cone_ensemble import cone_ensemble

        _require_none(boxes, "boxes, not for light cones")
        cones |= given(survey=survey_of(survey, cones.pop("like", None)))
        cones |= given(forest=forest_of(forest, bias, beta, mean_flux))
        cones |= {} if str(model).lower() == "forest" and not model.is_file() else {"model": model}
        result = cone_ensemble(output, **cones, **shared)
    else:
        raise InputError(
            "Give --box for boxes, or --centre and --radius or --footprint for surveys."
        )
    files = ", ".join(str(output / name) for name in RESULTS)
    print(f"{count} mocks of {len(result.k)} entries each: {files}")
    remedy = f" Raise --count, or widen the bins with {'--k-edges' if box else '--bin-size'}."
    print(result.advice + ("" if result.is_invertible else remedy))


def _require_none(settings: dict[str, Any], purpose: str) -> None:
    if settings:
        raise InputError(f"`{next(iter(settings))}` is for {purpose}. Leave it out.")


COMMANDS = (ensemble,)
