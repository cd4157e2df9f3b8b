"""`prepare` and `evolve`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from lyamap.cli.options import (
    Memory,
    Output,
    Overwrite,
    Scheduler,
    Seed,
    Workers,
    given,
    grouped,
    numbers,
)
from lyamap.core.errors import InputError

if TYPE_CHECKING:
    from lyamap.core.grid import Grid
    from lyamap.io.raw import RawLayout


Gas = grouped("Gas and flux")
Particles = grouped("Particle snapshots")
Raw = grouped("Raw grids")
Gravity = grouped("Gravity")
Drawn = grouped("A field from a seed")


def prepare(
    snapshot: Annotated[
        Path,
        Argument(
            metavar="SNAPSHOT",
            help="Nyx, Gadget, Arepo or SWIFT HDF5 (any part), or a raw or .npy grid.",
        ),
    ],
    cells: Annotated[int, Option(help="Cells along the longest side.")],
    output: Output,
    mean_flux: Annotated[
        float | None, Gas(help="Scale the optical depth to this mean flux.")
    ] = None,
    axis: Annotated[
        str, Option(help="The line of sight, which becomes the last axis: x, y or z.")
    ] = "z",
    gas: Annotated[bool, Gas(help="Make gas and flux, where the snapshot has gas.")] = True,
    hi: Annotated[
        str | None, Gas(help="HI from the snapshot (the default, if it has any) or equilibrium.")
    ] = None,
    photoionisation: Annotated[
        float | None, Gas(help="Equilibrium's rate in 1/s. By default 1.2e-12.")
    ] = None,
    refine: Annotated[
        int, Gas(help="Pixels, and for particles skewers, along each side of a cell.")
    ] = 2,
    pixel: Annotated[
        float | None, Gas(help="The widest pixel in km/s. By default 20 for particles.")
    ] = None,
    window: Annotated[str, Particles(help="Assign dark matter by ngp, cic or tsc.")] = "cic",
    gas_window: Annotated[str, Particles(help="Assign gas by sph, ngp, cic or tsc.")] = "sph",
    kernel_scale: Annotated[float, Particles(help="A factor on the smoothing lengths.")] = 1.0,
    length_unit: Annotated[
        str | None, Particles(help="The stored unit, kpc/h, Mpc/h, kpc or Mpc.")
    ] = None,
    velocity_unit: Annotated[
        str | None, Option(help="The stored unit, if mislabelled: km/s, m/s or cm/s.")
    ] = None,
    box: Annotated[
        str | None, Raw(metavar="L", help="The side in Mpc/h, or three as X,Y,Z.")
    ] = None,
    redshift: Annotated[float | None, Raw(help="The redshift.")] = None,
    order: Annotated[
        str | None, Raw(help="The axes, slowest first. xyz is C order, zyx Fortran's.")
    ] = None,
    field: Annotated[
        list[str] | None,
        Raw(metavar="NAME=FILE", help="A further field, such as dm_velocity_z=vz.npy."),
    ] = None,
    shape: Annotated[tuple[int, int, int] | None, Raw(help="The shape, if not a cube.")] = None,
    dtype: Annotated[str | None, Raw(help="Float32-big or float64-big, if big-endian.")] = None,
    omega_m: Annotated[float | None, Raw(help="The matter density. By default 0.3.")] = None,
    hubble: Annotated[float | None, Raw(help="H0 / (100 km/s/Mpc). By default 0.685.")] = None,
    omega_b: Annotated[float | None, Raw(help="The baryon density. By default 0.047.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Turn a simulation's snapshot into a grid for training or painting."""
    from lyamap.io.grid import write_grid
    from lyamap.io.output import require_writable
    from lyamap.workflows import prepare as workflow

    layout = given(box=box, redshift=redshift, order=order)
    layout |= given(fields=field or None, shape=shape, dtype=dtype)
    raw = _raw_layout(snapshot, layout, given(omega_m=omega_m, hubble=hubble, omega_b=omega_b))
    inputs = workflow.snapshot_files(snapshot)
    if raw:
        inputs += map(Path, raw.fields.values())
    require_writable(output, overwrite, inputs)
    settings = given(mean_flux=mean_flux, gas=gas, hi=hi, photoionisation=photoionisation)
    settings |= given(axis=axis, refine=refine, pixel=pixel)
    settings |= given(window=window, gas_window=gas_window, kernel_scale=kernel_scale)
    settings |= given(length_unit=length_unit, velocity_unit=velocity_unit)
    grid = workflow.prepare(snapshot, cells, raw=raw, **settings)
    write_grid(grid, output, overwrite)
    print(_summary(grid))


def _raw_layout(
    snapshot: Path, layout: dict[str, Any], cosmology: dict[str, float]
) -> "RawLayout | None":
    from lyamap.io.raw import RawLayout

    if not (layout or cosmology):
        return None
    if missing := [f"--{name}" for name in ("box", "redshift", "order") if name not in layout]:
        raise InputError(
            f"{snapshot}: a raw grid also needs {' and '.join(missing)}; "
            "the order is xyz for C or zyx for Fortran.\n"
            "For an HDF5 snapshot, leave out the raw grid options."
        )
    try:
        sides = [float(side) for side in layout["box"].split(",")]
    except ValueError:
        raise InputError(
            f"--box is {layout['box']!r}. Give one side in Mpc/h, or three as 100,100,200."
        ) from None
    pairs = [text.partition("=") for text in layout.get("fields", ())]
    if unnamed := [name for name, _, file in pairs if not file]:
        raise InputError(
            f"--field is {unnamed[0]!r}. Give a name and a file, as dm_velocity_z=vz.npy."
        )
    layout.update(box=sides, fields={name: file for name, _, file in pairs})
    raw = RawLayout(**layout)
    return replace(raw, cosmology=replace(raw.cosmology, **cosmology))


def _summary(grid: "Grid") -> str:
    from lyamap.core.box import dimensions

    notes = grid.attributes
    lines = [
        f"{dimensions(grid.box.shape)} cells over {dimensions(grid.box.size)} Mpc/h "
        f"at z = {grid.redshift:g}, Omega_m = {grid.cosmology.omega_m:g}: "
        f"{', '.join(sorted(grid.fields))}."
    ]
    if "flux_redshift" in grid:
        lines.append(
            f"Mean flux {grid.mean('flux_redshift'):.4f}, with HI from {notes['hi_source']} "
            f"and optical depth times {notes['optical_depth_scale']:.4g}."
        )
    if "dm_velocity_source" in notes:
        lines.append(
            "The snapshot has no dark matter velocity along the line of sight, "
            "so the gas's stands in."
        )
    elif "dm_velocity_z" not in grid:
        lines.append(
            "There is no dm_velocity_z, which training and painting in redshift space need."
        )
    return "\n".join(lines)


def evolve(
    output: Output,
    cells: Annotated[
        str, Option(metavar="N", help="Cells along the longest side, or along three as X,Y,Z.")
    ],
    redshift: Annotated[float, Option(help="The redshift to stop at.")],
    linear: Annotated[
        Path | None, Option(metavar="GRID", help="A grid with linear_overdensity at z = 0.")
    ] = None,
    box: Annotated[
        str | None,
        Option(metavar="L", help="Draw the field instead: the side in Mpc/h, or three as X,Y,Z."),
    ] = None,
    seed: Seed = None,
    solver: Annotated[
        str | None, Gravity(help="pm (a particle mesh, the default) or 2lpt.")
    ] = None,
    steps: Annotated[
        int | None, Gravity(help="Time steps of the particle mesh. By default 5.")
    ] = None,
    particles: Annotated[
        int | None, Gravity(help="Particles along each side of a cell. By default 2.")
    ] = None,
    fixed: Annotated[bool, Drawn("--fixed", help="Give every mode its rms amplitude.")] = False,
    paired: Annotated[bool, Option("--paired", help="Turn the sign of the linear field.")] = False,
    spectrum: Annotated[
        str | None,
        Drawn(
            metavar="TABLE",
            help="built-in (the default), camb, or a text table of k and P in Mpc/h at z = 0.",
        ),
    ] = None,
    omega_m: Annotated[float | None, Drawn(help="Matter density. By default 0.3.")] = None,
    omega_b: Annotated[float | None, Drawn(help="Baryon density. By default 0.047.")] = None,
    hubble: Annotated[float | None, Drawn(help="H0 / (100 km/s/Mpc). By default 0.685.")] = None,
    sigma_8: Annotated[
        float | None, Drawn(help="Amplitude. By default 0.8, or a table's own.")
    ] = None,
    tilt: Annotated[float | None, Drawn(help="Spectral index n_s. By default 0.965.")] = None,
    velocities: Annotated[
        str, Option(help="The velocity components to write. `paint` needs only z.")
    ] = "xyz",
    memory: Memory = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Make dark matter from a linear field, or from a seed."""
    from lyamap.core.cosmology import FIDUCIAL
    from lyamap.io.output import require_writable
    from lyamap.io.power_table import read_spectrum
    from lyamap.simulation.linear_spectrum import SOURCES
    from lyamap.workflows.evolve_tiles import evolve_file

    table = Path(spectrum) if spectrum is not None and spectrum.lower() not in SOURCES else None
    require_writable(output, overwrite, [path for path in (linear, table) if path])
    densities = given(omega_m=omega_m, omega_b=omega_b, hubble=hubble)
    settings = given(seed=seed, sigma_8=sigma_8, tilt=tilt, fixed=fixed, paired=paired)
    settings |= given(solver=solver, steps=steps, particles=particles, velocities=velocities)
    settings |= given(memory=memory, workers=workers, scheduler=scheduler, overwrite=overwrite)
    counts = numbers("--cells", cells) or []
    evolve_file(
        output,
        linear=linear,
        box=numbers("--box", box),
        cells=[int(count) if count.is_integer() else count for count in counts],
        redshift=redshift,
        cosmology=replace(FIDUCIAL, **densities) if densities else None,
        spectrum=read_spectrum(table) if table else spectrum,
        **settings,
    )


COMMANDS = (prepare, evolve)
