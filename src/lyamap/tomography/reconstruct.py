"""From sightlines to a map, by any of the methods."""

from dataclasses import fields
from typing import Any

from lyamap.core.box import Box, by
from lyamap.core.errors import InputError, choose, require_memory
from lyamap.core.grid import Grid
from lyamap.core.sightlines import Sightlines
from lyamap.numerics.threads import serial_blas
from lyamap.tomography.orca import Orca
from lyamap.tomography.wiener import Wiener

METHODS: dict[str, type[Wiener | Orca]] = {"wiener": Wiener, "orca": Orca}
MOST_ACCURATE = "orca"


@serial_blas()
def reconstruct(
    sightlines: Sightlines, method: str | None = None, *, cell: float | None = None, **settings: Any
) -> Grid:
    """Map the flux contrast over the sightlines' box, as the field `delta_flux`.

    `method` is "wiener" or "orca", by default the more accurate. `cell` is in Mpc/h, by default a fifth of the
    sightlines' spacing. `settings` are the fields of `Wiener` or `Orca`; those not given come from the survey.
    """
    method = choose("reconstruction method", MOST_ACCURATE if method is None else method, METHODS)
    known = [setting.name for setting in fields(METHODS[method])]
    if unknown := [name for name in settings if name not in known]:
        raise InputError(
            f"The {method} method has no setting {', '.join(unknown)}; it has {', '.join(known)}.\n"
            "Leave that out, or choose another --method."
        )
    box = Box.covering(sightlines.box_size, sightlines.spacing / 5 if cell is None else cell)
    require_memory(f"A map of {sightlines.source} with {by(box.shape)} cells", 16.0 * box.cells, "Raise --cell.")
    delta, used = METHODS[method](**settings).solve(sightlines, box)
    attributes = {"mean_flux": sightlines.mean_flux, "settings": {"method": method, **used}}
    return Grid(box, {"delta_flux": delta}, sightlines.redshift, sightlines.cosmology, attributes)
