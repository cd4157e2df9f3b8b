"""`lightcone` and `observe`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lyamap.cli.options import (
    Beta,
    Bias,
    Field,
    Folder,
    ForestTables,
    MeanFlux,
    Memory,
    Output,
    Overwrite,
    Scheduler,
    Seed,
    Workers,
    forest_of,
    given,
    grouped,
    survey_of,
)
from lyamap.core.errors import InputError

Design = grouped("The survey's design")
OnCone = grouped("A light cone")
Sample = grouped("Mock galaxies, in a grid")
Where = grouped("Where on the sky")
QuasarOption = grouped("Quasars")
Universe = grouped("The cosmology, by default Planck 2018's")

Centre = Annotated[
    tuple[float, float] | None, Where(metavar="RA DEC", help="A round patch's centre, in degrees.")
]
Radius = Annotated[float | None, Where(help="Its radius in degrees. 180 is the whole sky.")]
FootprintFile = Annotated[
    Path | None, Where(metavar="FILE", help="Or a list of nested HEALPix pixels, or a HEALPix map.")
]
Density = Annotated[
    float | None, QuasarOption(help="In each square degree, from z = 1.8 to 4. By default 90.")
]


def lightcone(
    output: Folder,
    centre: Centre = None,
    radius: Radius = None,
    footprint: FootprintFile = None,
    nside: Annotated[
        int, Where(help="The HEALPix resolution of the files, and of a list that states none.")
    ] = 16,
    density: Density = None,
    redshift_error: Annotated[float, QuasarOption(help="The rms error in km/s.")] = 0.0,
    quasars: Annotated[
        Path | None, QuasarOption(metavar="CATALOGUE", help="Your own, in place of drawn ones.")
    ] = None,
    model: Annotated[
        Path | None, Option(help="A skewer model from `train --linear`, in place of the ready one.")
    ] = None,
    bias: Bias = None,
    beta: Beta = None,
    mean_flux: MeanFlux = None,
    forest: ForestTables = None,
    omega_m: Annotated[float | None, Universe(help="Matter density.")] = None,
    omega_b: Annotated[float | None, Universe(help="Baryon density.")] = None,
    hubble: Annotated[float | None, Universe(help="H0 / (100 km/s/Mpc).")] = None,
    sigma_8: Annotated[float | None, Universe(help="Amplitude.")] = None,
    tilt: Annotated[float | None, Universe(help="Spectral index n_s.")] = None,
    spectrum: Annotated[
        str | None, Universe(metavar="TABLE", help="built-in, camb, or a table of k and P.")
    ] = None,
    seed: Seed = None,
    memory: Memory = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Start again, in place of adding to the folder.")
    ] = False,
) -> None:
    """Make a survey's quasars and forests, in LyaCoLoRe's files."""
    from lyamap.forest.fits import PLANCK
    from lyamap.io.power_table import read_spectrum
    from lyamap.simulation.linear_spectrum import SOURCES
    from lyamap.workflows.lightcone import lightcone

    cosmology = replace(PLANCK, **given(omega_m=omega_m, omega_b=omega_b, hubble=hubble))
    table = spectrum if spectrum and spectrum.lower() not in SOURCES else None
    power = read_spectrum(table) if table else spectrum
    settings = given(centre=centre, radius=radius, footprint=footprint, nside=nside)
    settings |= given(density=density, redshift_error=redshift_error, quasars=quasars)
    settings |= given(model=model, forest=forest_of(forest, bias, beta, mean_flux))
    settings |= given(cosmology=cosmology, spectrum=power, sigma_8=sigma_8, tilt=tilt)
    settings |= given(memory=memory, workers=workers, scheduler=scheduler)
    cone = lightcone(output, seed=seed, overwrite=overwrite, **settings)
    print(f"{cone.quasars} quasars and {cone.absorbers} absorbers of seed {cone.seed}: {output}")


def observe(
    source: Annotated[Path, Argument(metavar="GRID|DIR", help="A flux grid, or a light cone.")],
    output: Output,
    survey: Annotated[
        str | None,
        Option(
            help="pfs (a grid's default), tmt, clamato, desi (a light cone's), eboss or weave. "
            "The options below change its settings."
        ),
    ] = None,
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
    continuum_modes: Annotated[
        int | None, Design(help="Fit 0, 1 (the mean) or 2 (and the slope) out of each forest.")
    ] = None,
    pixel: Annotated[float | None, OnCone(help="A pixel's width in Angstrom.")] = None,
    absorbers: Annotated[
        str | None, OnCone(help="Damped and sub-damped ones: none (the default), kept or masked.")
    ] = None,
    metals: Annotated[
        bool | None, OnCone(help="Whether silicon absorbs. By default it does.")
    ] = None,
    galaxies: Annotated[
        Path | None, Sample(metavar="CATALOGUE", help="Also draw galaxies, and write them here.")
    ] = None,
    dark_matter: Annotated[
        Path | None, Sample(metavar="GRID", help="Their hosts, if the flux's grid lacks them.")
    ] = None,
    galaxy_density: Annotated[float | None, Sample(help="In (h/Mpc)^3; 0.001 by default.")] = None,
    galaxy_bias: Annotated[float | None, Sample(help="Their linear bias; 3 by default.")] = None,
    velocity_error: Annotated[float | None, Sample(help="In km/s; 150 by default.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    field: Field = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
) -> None:
    """Observe a flux grid or a light cone with a mock survey."""
    from lyamap.io.grid import field_names, read_grid
    from lyamap.io.output import require_writable
    from lyamap.io.sightlines import write_sightlines
    from lyamap.survey.observe import flux_field, observe

    require_writable(output, overwrite, [source, like or source])
    changes = given(spacing=spacing, resolution_sigma=resolution_sigma, pixel=pixel)
    changes |= given(snr_min=snr_min, snr_max=snr_max, snr_slope=snr_slope)
    changes |= given(continuum_scale=continuum_scale, continuum_floor=continuum_floor)
    changes |= given(continuum_modes=continuum_modes)
    for_cones = given(absorbers=absorbers, metals=metals, workers=workers, scheduler=scheduler)
    plan = survey_of(survey, like)
    sample = given(galaxy_density=galaxy_density, galaxy_bias=galaxy_bias)
    sample |= given(velocity_error=velocity_error)
    if not galaxies and (stray := [*sample, *given(dark_matter=dark_matter)]):
        raise InputError(f"`{stray[0]}` is for mock galaxies. Give --galaxies too.")
    if source.is_dir():
        from lyamap.workflows.observe_cone import observe_file

        if stray := list(given(field=field, galaxies=galaxies)):
            raise InputError(f"{source} is not a grid. Leave out --{stray[0]}.")
        changes |= for_cones
        return observe_file(
            source, output, plan or "desi", seed=seed, overwrite=overwrite, **changes
        )
    if for_cones:
        raise InputError(f"{source} is not a light cone. Leave out --{next(iter(for_cones))}.")
    field = field or flux_field(field_names(source))
    flux = read_grid(source, [field])
    sightlines = observe(flux, plan or "pfs", field=field, seed=seed, **changes)
    if galaxies:
        from lyamap.workflows.matter import write_galaxies

        others = [source, output, like or source]
        hosts = dark_matter or source
        write_galaxies(hosts, flux, sightlines, galaxies, others, overwrite, **sample)
    write_sightlines(sightlines, output, overwrite)


COMMANDS = (lightcone, observe)
