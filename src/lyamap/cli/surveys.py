"""`ingest`, `dachshund` and `export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lyamap.cli.options import Output, Overwrite, Seed, given, grouped
from lyamap.core.errors import InputError

Range = tuple[float, float] | None

Cut = grouped("Cuts")
Placing = grouped("The survey")
Skewers = grouped("For quickquasars")


def ingest(
    deltas: Annotated[
        list[Path],
        Argument(
            metavar="DELTAS...",
            help="picca or QSOnic files, folders or globs; tables; or pixel files.",
        ),
    ],
    output: Output,
    redshift: Annotated[Range, Cut(metavar="MIN MAX", help="Keep pixels in this range.")] = None,
    ra: Annotated[
        Range, Cut(metavar="FROM TO", help="Keep these degrees; 350 10 runs through 0.")
    ] = None,
    dec: Annotated[Range, Cut(metavar="MIN MAX", help="Keep these degrees.")] = None,
    rest_wavelength: Annotated[
        Range, Cut(metavar="MIN MAX", help="Keep these rest-frame Angstrom.")
    ] = None,
    snr_min: Annotated[
        float | None, Cut(help="Keep forests with this mean S/N per Angstrom.")
    ] = None,
    rebin: Annotated[
        float | None, Cut(help="Average pixels in bins of this many Angstrom.")
    ] = None,
    sigma_floor: Annotated[float | None, Cut(help="Raise any smaller sigma to this.")] = None,
    frame: Annotated[str | None, Placing(help="comoving (the default) or clamato.")] = None,
    omega_m: Annotated[float | None, Placing(help="For distances; 0.31 by default.")] = None,
    hubble: Annotated[
        float | None, Placing(help="Recorded only, since lengths are Mpc/h; 0.7 by default.")
    ] = None,
    resolution_sigma: Annotated[
        float | None, Placing(help="The spectrograph's, in Mpc/h; 0.7 by default.")
    ] = None,
    continuum_modes: Annotated[
        int | None,
        Placing(
            help="1 if each forest's mean was fitted out, 2 if also its slope (picca's default)."
        ),
    ] = None,
    box_size: Annotated[
        tuple[float, float, float] | None,
        Placing(metavar="LX LY LZ", help="dachshund's pixels: the box, in Mpc/h."),
    ] = None,
    box_redshift: Annotated[
        float | None, Placing(help="dachshund's pixels: their redshift; 2.3 by default.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Turn a real survey's deltas into sightlines."""
    from lyamap.io.output import require_writable
    from lyamap.io.pixel_files import find_files
    from lyamap.io.sightlines import write_sightlines
    from lyamap.report.describe import describe_ingestion
    from lyamap.workflows.ingest import ingest

    files = find_files(deltas)
    require_writable(output, overwrite, files)
    settings = given(redshift=redshift, ra=ra, dec=dec, rest_wavelength=rest_wavelength)
    settings |= given(snr_min=snr_min, rebin=rebin, sigma_floor=sigma_floor)
    settings |= given(frame=frame, omega_m=omega_m, hubble=hubble)
    settings |= given(resolution_sigma=resolution_sigma, continuum_modes=continuum_modes)
    sightlines = ingest(files, box_size=box_size, box_redshift=box_redshift, **settings)
    write_sightlines(sightlines, output, overwrite)
    print(describe_ingestion(sightlines))


def dachshund(
    config: Annotated[Path, Argument(metavar="INPUT.CFG", help="A dachshund configuration.")],
    overwrite: Overwrite = False,
) -> None:
    """Run a dachshund configuration, with its files."""
    from lyamap.core.box import dimensions
    from lyamap.workflows.dachshund import dachshund

    run = dachshund(config, overwrite=overwrite)
    files = ", ".join(map(str, run.files))
    which = f"all {run.read}"
    if run.read != run.stored:
        which = f"only the first {run.read} of {run.stored}"
    print(f"Wrote {files}: {dimensions(run.shape)} cells from {which} pixels.")
    if run.dropped:
        print(f"Dropped {run.dropped} pixel(s) with an impossible delta.")


def export(
    file: Annotated[Path, Argument(metavar="FILE", help="A grid, sightlines or a catalogue.")],
    to: Annotated[str, Option(help="fits, dachshund, vtk or quickquasars.")],
    output: Annotated[
        Path, Option("--output", "-o", help="The file to write; for quickquasars, a folder.")
    ],
    field: Annotated[str | None, Option(help="Export only this dataset of a grid.")] = None,
    quasars: Annotated[Path | None, Skewers(help="A table of ra, dec and redshift.")] = None,
    dark_matter: Annotated[
        Path | None, Skewers(metavar="GRID", help="Draw quasars from this.")
    ] = None,
    centre: Annotated[
        Range, Skewers(metavar="RA DEC", help="Of the drawn quasars, in degrees.")
    ] = None,
    radius: Annotated[float | None, Skewers(help="Of their field; 1.5 degrees by default.")] = None,
    quasar_density: Annotated[
        float | None, Skewers(help="Per square degree; 60 by default.")
    ] = None,
    mean_flux_law: Annotated[
        Range, Skewers(metavar="A GAMMA", help="Exp(-A (1 + z)^GAMMA).")
    ] = None,
    nside: Annotated[int | None, Skewers(help="Of the HEALPix files; 16 by default.")] = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a file for another program."""
    from lyamap.io.files import kind, read
    from lyamap.io.grid import read_field
    from lyamap.io.output import require_writable
    from lyamap.workflows.export import export, export_quickquasars

    settings = given(quasars=quasars, centre=centre, radius=radius, quasar_density=quasar_density)
    settings |= given(seed=seed, mean_flux_law=mean_flux_law, nside=nside, dark_matter=dark_matter)
    if to.strip().lower() == "quickquasars":
        tracers = [] if quasars else ["dm_density", "hii_density", "dm_velocity_z"]
        if dark_matter:
            velocity = [] if quasars else ["dm_velocity_z"]
            settings["dark_matter"] = read_field(dark_matter, "dm_density", velocity)
        mock = read_field(file, field, [] if dark_matter else tracers)
        skewers = export_quickquasars(mock, output, overwrite=overwrite, **settings)
        print(f"Wrote {sum(skewers.values())} skewers in {len(skewers)} file(s) under {output}.")
        return
    if settings:
        raise InputError(f"Only --to quickquasars takes {', '.join(settings)}. Leave that out.")
    require_writable(output, overwrite, [file])
    found = kind(file)
    if found not in ("grid", "sightlines", "catalogue"):
        raise InputError(
            f"{file} is a file of the kind {found}.\nGive a grid, sightlines or a catalogue."
        )
    if field and found != "grid":
        raise InputError(f"{file} is not a grid, so it has no fields. Leave out --field.")
    item = read_field(file, field) if field else read(file)
    export(item, to, output, overwrite=overwrite)


COMMANDS = (ingest, dachshund, export)
