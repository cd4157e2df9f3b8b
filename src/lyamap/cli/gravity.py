"""`evolve`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from lyamap.cli.options import Output, Overwrite, Seed, given


def evolve(
    output: Output,
    cells: Annotated[int, Option(help="Cells along the longest side of the output.")],
    redshift: Annotated[float, Option(help="The redshift to stop at.")],
    linear: Annotated[Path | None, Option(metavar="GRID", help="A grid with linear_overdensity at z = 0.")] = None,
    box: Annotated[float | None, Option(help="Draw the linear field instead, in a cube of this side in Mpc/h.")] = None,
    seed: Seed = None,
    solver: Annotated[str | None, Option(help="pm (a particle mesh, the default) or 2lpt.")] = None,
    steps: Annotated[int | None, Option(help="Time steps of the particle mesh. By default 5.")] = None,
    particles: Annotated[int | None, Option(help="Particles along each side of a cell. By default 2.")] = None,
    fixed: Annotated[bool, Option("--fixed", help="Give every mode its rms amplitude.")] = False,
    paired: Annotated[bool, Option("--paired", help="Turn the sign of the linear field.")] = False,
    spectrum: Annotated[
        str | None,
        Option(metavar="TABLE", help="built-in (the default), camb, or a text table of k and P in Mpc/h at z = 0."),
    ] = None,
    omega_m: Annotated[float | None, Option(help="Matter density. By default 0.3.")] = None,
    omega_b: Annotated[float | None, Option(help="Baryon density. By default 0.047.")] = None,
    hubble: Annotated[float | None, Option(help="H0 / (100 km/s/Mpc). By default 0.685.")] = None,
    sigma_8: Annotated[float | None, Option(help="Amplitude. By default 0.8, or a table's own.")] = None,
    tilt: Annotated[float | None, Option(help="Spectral index n_s. By default 0.965.")] = None,
    velocities: Annotated[str, Option(help="The velocity components to write. `paint` needs only z.")] = "xyz",
    overwrite: Overwrite = False,
) -> None:
    """Make dark matter from a linear field, or from a seed."""
    from lyamap.core.cosmology import FIDUCIAL
    from lyamap.io.grid import read_grid, write_grid
    from lyamap.io.output import require_writable
    from lyamap.io.spectrum import read_spectrum
    from lyamap.simulation import evolve
    from lyamap.simulation.spectrum import SOURCES

    table = Path(spectrum) if spectrum is not None and spectrum.lower() not in SOURCES else None
    require_writable(output, overwrite, [path for path in (linear, table) if path])
    densities = given(omega_m=omega_m, omega_b=omega_b, hubble=hubble)
    grid = evolve.evolve(
        read_grid(linear, [evolve.LINEAR]) if linear else None,
        cells=cells,
        redshift=redshift,
        cosmology=replace(FIDUCIAL, **densities) if densities else None,
        spectrum=read_spectrum(table) if table else spectrum,
        fixed=fixed,
        paired=paired,
        velocities=velocities,
        **given(box=box, seed=seed, solver=solver, steps=steps, particles=particles, sigma_8=sigma_8, tilt=tilt),
    )
    write_grid(grid, output, overwrite)
