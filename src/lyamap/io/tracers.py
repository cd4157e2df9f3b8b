"""Catalogues of objects to cross with the forest: quasars, absorbers, galaxies or voids."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from astropy.table import Table

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.fields import NUMBER, checked
from lyamap.core.forests import DEC, RA
from lyamap.io import catalogue
from lyamap.io.columns import identities, in_unit, one_meaning
from lyamap.io.reading import reading
from lyamap.io.table import find_columns, read_table

ABSORBER_REDSHIFTS = ("z_dla_rsd", "z_dla")  # which come before their quasars' in the same table
SIGHTLINE_IDS = ("mockid", "targetid", "los_id", "thing_id")


@dataclass(frozen=True, eq=False)
class Tracers:
    """Objects at `coordinates`: ra and dec in degrees and redshift, or x, y and z in Mpc/h.

    `id` is that of the sightline on which each lies, if it is known.
    """

    coordinates: tuple[FloatArray, ...]
    id: IntArray | None = None
    blinding: str | None = None


def read_tracers(source: Path | Table, on_sky: bool) -> Tracers:
    """The objects in a table or its file, by their places on the sky or else in a box."""
    if isinstance(source, Table):
        return _on_sky(source) if on_sky else _in_box(source)
    sky = {**catalogue.ANGLES, "redshift": ABSORBER_REDSHIFTS + catalogue.REDSHIFTS}
    with reading(source):
        table = read_table(source, sky if on_sky else {axis: [axis] for axis in "xyz"})
        return read_tracers(table, on_sky)


def _on_sky(table: Table) -> Tracers:
    angles = catalogue.sky_angles(table)
    ra = checked("ra", angles["ra"], RA, np.float64) % 360
    dec = checked("dec", angles["dec"], DEC, np.float64)
    columns = find_columns(table, ABSORBER_REDSHIFTS)
    columns = columns or catalogue.redshift_columns(table, catalogue.REDSHIFTS)
    values = one_meaning("the redshift", columns, partial(in_unit, unit="1"))
    redshift = checked("redshift", values, catalogue.QUASAR_REDSHIFT, np.float64)
    named = find_columns(table, SIGHTLINE_IDS)
    ids = identities(named[0]).get("id") if named else None
    return Tracers((ra, dec, redshift), ids, catalogue.stated_blinding(table))


def _in_box(table: Table) -> Tracers:
    def length(axis: str) -> FloatArray:
        values = one_meaning(axis, find_columns(table, [axis]), partial(in_unit, unit="Mpc/h"))
        return checked(axis, values, NUMBER, np.float64)

    return Tracers(tuple(map(length, "xyz")), None, catalogue.stated_blinding(table))
