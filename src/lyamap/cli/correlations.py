"""`correlate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lyamap.cli.options import Folder, Memory, Overwrite, Scheduler, Workers, given, grouped

Pixels = grouped("The pixels")
Pairs = grouped("The pairs")
Range = tuple[float, float] | None
BinSize = Annotated[float | None, Pairs(help="The bins' width in Mpc/h; 4 by default.")]
Reach = Annotated[float | None, Pairs(help="The largest r_par and r_perp; 200 Mpc/h by default.")]


def correlate(
    survey: Annotated[
        list[Path],
        Argument(metavar="SURVEY...", help="Sightlines, a light cone's folder, or delta files."),
    ],
    output: Folder,
    tracers: Annotated[
        str | None,
        Option(
            metavar="CATALOGUE",
            help="Cross with these objects, or with the survey's own quasars or absorbers, or "
            "none. By default a light cone's quasars.",
        ),
    ] = None,
    redshift: Annotated[Range, Pixels(metavar="LOW HIGH", help="The range to keep.")] = None,
    rest_wavelength: Annotated[
        Range, Pixels(metavar="LOW HIGH", help="In Angstrom; 1040 1200 for a light cone.")
    ] = None,
    rebin: Annotated[
        float | None, Pixels(help="Pair bins of this many Angstrom; 2.4 for a light cone.")
    ] = None,
    continuum_modes: Annotated[
        int | None, Pixels(help="Project out 0, 1 or 2 terms. By default those that were fitted.")
    ] = None,
    resolution_sigma: Annotated[
        float | None, Pixels(help="The Gaussian sigma to remove from the 1D power, in Mpc/h.")
    ] = None,
    bin_size: BinSize = None,
    r_max: Reach = None,
    tracer_evolution: Annotated[
        float | None, Pairs(help="The exponent of 1 + z in the tracers' bias; 1.44 by default.")
    ] = None,
    omega_m: Annotated[float | None, Pairs(help="For distances; by default the survey's.")] = None,
    nside: Annotated[
        int | None, Pairs(help="Of the sub-samples; 16, or finer for a small survey.")
    ] = None,
    memory: Memory = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Measure a survey's correlation functions and 1D power."""
    from lyamap.report.correlations import REPORT, write_correlations
    from lyamap.workflows.correlate import correlate

    REPORT.require_free(output, overwrite)
    settings = given(tracers=tracers, redshift=redshift, rest_wavelength=rest_wavelength)
    settings |= given(rebin=rebin, continuum_modes=continuum_modes, omega_m=omega_m, nside=nside)
    settings |= given(resolution_sigma=resolution_sigma, tracer_evolution=tracer_evolution)
    settings |= given(bin_size=bin_size, r_max=r_max)
    found = correlate(survey, memory=memory, workers=workers, scheduler=scheduler, **settings)
    write_correlations(found, output, overwrite=overwrite)
    counts = "{forests} forests with {pixels} pixels, in {sub_samples} sub-samples"
    print(f"{counts.format(**found.settings)}: {output}")
    if found.blinding:
        print(f"The data are blinded: {found.blinding}")
    if not (found.fit or found.settings["continuum_modes"]):
        print("No biases were fitted, since the pairs do not fill the bins from 16 to 80 Mpc/h.")
    if fit := found.fit:
        print(
            f"bias = {fit.bias:.4f} +- {fit.bias_error:.4f} and "
            f"beta = {fit.beta:.2f} +- {fit.beta_error:.2f} at z = {fit.redshift:.3f}"
        )
        if abs(fit.bias) < 3 * fit.bias_error:
            print("That bias is within three errors of 0, so trust neither beta nor its error.")
        if fit.tracer_bias is not None:
            print(
                f"the tracers' bias = {fit.tracer_bias:.2f} +- {fit.tracer_bias_error:.2f} "
                f"at z = {fit.tracer_redshift:.3f}"
            )


COMMANDS = (correlate,)
