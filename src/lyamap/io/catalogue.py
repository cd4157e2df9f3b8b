"""Catalogues: astropy tables in the format that the extension names."""

import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
from astropy.table import Column, Table

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.errors import InputError
from lyamap.core.fields import NUMBER, FieldKind, checked
from lyamap.core.forests import DEC, RA
from lyamap.io.columns import degrees, identities, in_unit, one_meaning
from lyamap.io.output import staged_file
from lyamap.io.reading import reading
from lyamap.io.table import find_columns, name_of, read_table

FORMATS = {".fits": "fits", ".ecsv": "ascii.ecsv", ".csv": "ascii.csv"}
RADIUS = FieldKind("Mpc/h", 0, remedy="Give radii in Mpc/h.")
SPHERE = {"x": NUMBER, "y": NUMBER, "z": NUMBER, "radius": RADIUS}
ANGLES = {"ra": ("ra", "target_ra", "raj2000"), "dec": ("dec", "target_dec", "dej2000", "decj2000")}
REDSHIFTS = ("redshift", "z", "z_qso", "z_qso_rsd", "z_spec")
QUASAR_REDSHIFT = FieldKind("1", 0, 7, "Give quasar redshifts from 0 to 7.")
QUASAR_IDS = ("mockid", "targetid", "los_id", "thing_id", "id")
ERROR_UNITS = {"velocity_error": "km/s", "redshift_error": "1"}


def catalogue_format(path: Path) -> str:
    """Astropy's name for the format in which a catalogue is written."""
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path} does not end in a catalogue format. Use {', '.join(FORMATS)}.")
    return FORMATS[path.suffix.lower()]


def write_catalogue(catalogue: Table, path: Path, overwrite: bool) -> None:
    """Write a catalogue. CSV has no place for its settings."""
    with staged_file(path, overwrite) as scratch:
        write_table(catalogue, scratch, catalogue_format(path))


def write_table(table: Table, path: Path, kind: str) -> None:
    """Write a table in astropy's format `kind`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Keyword name")  # long names become HIERARCH cards
        table.write(path, format=kind)


def read_catalogue(path: str | Path) -> Table:
    r"""Read a catalogue of spheres, such as voids or protoclusters.

    Parameters
    ----------
    path
        A FITS, ECSV or text table with the columns x, y, z and radius. They are in Mpc/h, unless
        they state another unit such as kpc/h.

    Returns
    -------
    astropy.table.Table
        The table, with those four columns in Mpc/h and any others as they are.

    Examples
    --------
    >>> import lyamap
    >>> from pathlib import Path
    >>> _ = Path("voids.csv").write_text("x,y,z,radius\n10,20,30,4.5\n")
    >>> lyamap.read_catalogue("voids.csv")["radius"].tolist()
    [4.5]
    """
    path = Path(path)
    with reading(path):
        return _spheres(read_table(path, {name: [name] for name in SPHERE}))


def read_any_catalogue(path: Path) -> Table:
    """Read spheres, objects that have no radius, or the masses of regions, which have no place."""
    with reading(path):
        table = read_table(path, {"first": ("x", *ANGLES["ra"], "mass")})
        if all(find_columns(table, [name]) for name in SPHERE):
            return _spheres(table)
        if find_columns(table, ("x", *ANGLES["ra"])) or not find_columns(table, ["mass"]):
            return _objects(table)
        table.meta.pop("comments", None)
        return table


def _spheres(table: Table) -> Table:
    _convert_lengths(table, SPHERE)
    table.meta.pop("comments", None)
    if blinding := stated_blinding(table):
        table.meta["blinding"] = blinding
    return table


def read_objects(path: str | Path) -> Table:
    r"""Read a catalogue of galaxies, or of any objects with positions on the sky or in a box.

    Parameters
    ----------
    path
        A FITS, ECSV, IPAC or text table. It has ra, dec and redshift (also called z, zspec or
        z_qso), or x, y and z in Mpc/h, or both. An object may lack its redshift.

    Returns
    -------
    astropy.table.Table
        The table, with `ra` and `dec` in degrees and `redshift`, or `x`, `y`, `z` and any `radius`
        in Mpc/h. Any `velocity_error` is in km/s. Other columns are as they were.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("galaxies.csv").write_text("RA,Dec,zspec\n150.1,2.2,2.45\n")
    >>> read_objects("galaxies.csv").colnames
    ['ra', 'dec', 'redshift']
    """
    path = Path(path)
    with reading(path):
        # A header that has either set of columns names one of each of these.
        either = {"first": (*ANGLES["ra"], "x"), "second": (*ANGLES["dec"], "y")}
        return _objects(read_table(path, {**either, "third": REDSHIFTS}))


def _objects(table: Table) -> Table:
    in_box = all(find_columns(table, [name]) for name in "xyz")
    columns = redshift_columns(table, REDSHIFTS[:1] + REDSHIFTS[2:] if in_box else REDSHIFTS)
    on_sky = bool(columns) and all(find_columns(table, names) for names in ANGLES.values())
    if not (on_sky or in_box):
        raise InputError("It has neither ra, dec and redshift, nor x, y and z. Add either.")
    if on_sky:
        redshift = one_meaning("the redshift", columns, partial(in_unit, unit="1", gaps=True))
        _replace_columns(table, columns, "redshift", redshift)
        for (name, values), kind in zip(sky_angles(table).items(), (RA, DEC), strict=True):
            values = checked(name, values, kind, np.float64) if len(table) else values
            _replace_columns(table, find_columns(table, ANGLES[name]), name, values)
    if in_box:
        _convert_lengths(table, [name for name in SPHERE if find_columns(table, [name])])
    _convert_errors(table)
    table.meta.pop("comments", None)
    return table


def _convert_lengths(table: Table, names: Iterable[str]) -> None:
    """Give these columns of a sphere their plain names, and put them in Mpc/h."""
    for name in names:
        columns = find_columns(table, [name])
        values = one_meaning(name, columns, partial(in_unit, unit="Mpc/h"))
        values = checked(name, values, SPHERE[name], np.float64) if len(table) else values
        _replace_columns(table, columns, name, values)


def _convert_errors(table: Table) -> None:
    """Give any columns of errors their plain names and units. Blank cells stay masked."""
    for name, unit in ERROR_UNITS.items():
        if columns := find_columns(table, [name]):
            values = one_meaning(name, columns, partial(in_unit, unit=unit, gaps=True))
            _replace_columns(table, columns, name, np.ma.array(values, mask=np.isnan(values)))


def _replace_columns(table: Table, columns: list[Column], name: str, values: FloatArray) -> None:
    """Put one column of plain values in the place of those that meant the same."""
    table.remove_columns([column.name for column in columns[1:]])
    table.rename_column(columns[0].name, name)
    table.replace_column(name, values)


def stated_blinding(table: Table) -> str | None:
    """The blinding schemes that a table states, in its header or in a column `blinding`."""
    names = {str(table.meta.get("blinding", "none"))}
    for column in find_columns(table, ["blinding"]):
        names.update(np.unique(np.ma.compressed(column)).astype(str).tolist())
    return " ".join(sorted(name for name in names if name.lower() not in ("none", ""))) or None


def sky_angles(table: Table) -> dict[str, FloatArray]:
    """A table's `ra` and `dec`, in degrees."""
    return {
        name: one_meaning(name, find_columns(table, aliases), partial(degrees, hours=name == "ra"))
        for name, aliases in ANGLES.items()
    }


def redshift_columns(table: Table, aliases: tuple[str, ...]) -> list[Column]:
    """The columns with these names. Beside x and y, a column z is a coordinate."""
    in_box = {"x", "y"} <= {name_of(label) for label in table.colnames}
    others = find_columns(table, [alias for alias in aliases if alias != "z"])
    return others if in_box and others else find_columns(table, aliases)


def read_quasars(path: Path) -> tuple[FloatArray, FloatArray, FloatArray, IntArray | None]:
    """A catalogue's ra and dec in degrees, its redshifts, and its IDs if it has any."""
    with reading(path):
        table = read_table(path, {**ANGLES, "redshift": REDSHIFTS})
        angles = sky_angles(table)
        ra = checked("ra", angles["ra"], RA, np.float64) % 360
        dec = checked("dec", angles["dec"], DEC, np.float64)
        columns = redshift_columns(table, REDSHIFTS)
        values = one_meaning("the redshift", columns, partial(in_unit, unit="1"))
        redshift = checked("redshift", values, QUASAR_REDSHIFT, np.float64)
        columns = find_columns(table, QUASAR_IDS)
        if not columns:
            return ra, dec, redshift, None
        ids = identities(columns[0]).get("id")
        if ids is None or len(np.unique(ids)) < len(table):
            raise InputError(
                f"The column {columns[0].name} does not hold distinct whole numbers. "
                "Give each quasar its own."
            )
        return ra, dec, redshift, ids
