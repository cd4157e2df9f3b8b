"""`reconstruct`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lyamap.cli.options import (
    Beta,
    Bias,
    ForestTables,
    Memory,
    Output,
    Overwrite,
    Scheduler,
    Seed,
    Workers,
    forest_of,
    given,
    grouped,
)

Data = grouped("The data")
Errors = grouped("Errors")
Matched = grouped("The matched filter")
Wiener = grouped("The Wiener filter")
Orca = grouped("ORCA")
Solver = grouped("The solver")


def reconstruct(
    sightlines: Annotated[Path, Argument(metavar="SIGHTLINES", help="A sightlines file.")],
    output: Output,
    method: Annotated[str | None, Option(help="matched (the default), wiener or orca.")] = None,
    cell: Annotated[
        float | None, Option(help="Cell size in Mpc/h. By default a fifth of the spacing.")
    ] = None,
    clean: Annotated[
        bool | None,
        Data(
            "--clean/--no-clean",
            help="Learn what is wrong with the data. By default only matched does.",
            show_default=False,
        ),
    ] = None,
    masks: Annotated[
        Path | None, Data(metavar="TABLE", help="Leave out these sightlines or wavelengths.")
    ] = None,
    absorbers: Annotated[
        Path | None, Data(metavar="TABLE", help="Mask these absorbers and correct their wings.")
    ] = None,
    errors: Annotated[
        bool, Errors("--errors", help="Add error maps and the distance to a sightline.")
    ] = False,
    error_smoothing_sigma: Annotated[
        float | None, Errors(help="The second error map's smoothing, in Mpc/h.")
    ] = None,
    error_draws: Annotated[
        int | None, Errors(help="Simulated surveys behind the errors; 6 to 48 by default.")
    ] = None,
    realisations: Annotated[int, Errors(help="Add this many constrained realisations.")] = 0,
    tune: Annotated[
        bool, Option("--tune", help="Choose the settings not given by leaving out sightlines.")
    ] = False,
    seed: Seed = None,
    prior: Annotated[
        Path | None, Matched(metavar="GRID", help="Take the spectrum from this flux.")
    ] = None,
    amplitude: Annotated[
        float | None, Matched(help="Multiply the prior's power by this. By default it is fitted.")
    ] = None,
    bias: Bias = None,
    beta: Beta = None,
    forest: ForestTables = None,
    variance: Annotated[float | None, Wiener(help="The prior variance of delta.")] = None,
    sigma_perp: Annotated[
        float | None, Wiener(help="Correlation length across the sightlines.")
    ] = None,
    sigma_par: Annotated[float | None, Wiener(help="Correlation length along them.")] = None,
    k0: Annotated[float | None, Orca(help="Pull towards the mean flux.")] = None,
    k1: Annotated[float | None, Orca(help="Penalty on roughness.")] = None,
    k2: Annotated[float | None, Orca(help="Penalty on flux above 1.")] = None,
    k3: Annotated[float | None, Orca(help="Pull towards 0 of flux below alpha.")] = None,
    alpha: Annotated[
        float | None, Orca(help="The flux below which absorbers are deepened.")
    ] = None,
    smoothing_sigma: Annotated[
        float | None, Orca(help="The last stage's smoothing, in Mpc/h.")
    ] = None,
    tolerance: Annotated[float | None, Solver(help="The error at which the solver stops.")] = None,
    max_iterations: Annotated[
        int | None, Solver(help="The iterations after which it gives up.")
    ] = None,
    device: Annotated[str, Solver(help="cpu, or cuda for an NVIDIA GPU.")] = "cpu",
    memory: Memory = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Map the 3D flux from sightlines. Defaults follow the survey."""
    from lyamap.io.grid import read_field, read_outline
    from lyamap.io.output import require_writable
    from lyamap.report.map_summary import map_summary
    from lyamap.workflows.map_tiles import reconstruct_file

    inputs = [sightlines, prior, masks, absorbers, *(forest or [])]
    require_writable(output, overwrite, [path for path in inputs if path])
    settings = given(prior=prior and read_field(prior), amplitude=amplitude, clean=clean)
    if masks or absorbers:
        from lyamap.io.masks import read_absorbers, read_masks

        settings |= given(masks=masks and read_masks(masks))
        settings |= given(absorbers=absorbers and read_absorbers(absorbers))
    settings |= given(forest=forest_of(forest, bias, beta, None))
    settings |= given(variance=variance, sigma_perp=sigma_perp, sigma_par=sigma_par)
    settings |= given(k0=k0, k1=k1, k2=k2, k3=k3, alpha=alpha, smoothing_sigma=smoothing_sigma)
    settings |= given(tolerance=tolerance, max_iterations=max_iterations, errors=errors)
    settings |= given(error_smoothing_sigma=error_smoothing_sigma, error_draws=error_draws)
    settings |= given(cell=cell, realisations=realisations, tune=tune, seed=seed, device=device)
    settings |= given(memory=memory, workers=workers, scheduler=scheduler, overwrite=overwrite)
    used = reconstruct_file(sightlines, output, method, **settings)
    if tune:
        tuned = {name: value for name, value in used.items() if isinstance(value, float)}
        print(", ".join(f"{name} = {value:.4g}" for name, value in tuned.items()))
    print(map_summary(str(output), *read_outline(output)))


COMMANDS = (reconstruct,)
