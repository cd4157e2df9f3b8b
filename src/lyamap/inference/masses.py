"""The mass in any sphere or region of a matter map, with its error."""

import math
from typing import TYPE_CHECKING

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import dimensions
from lyamap.core.errors import InputError, require_within
from lyamap.core.fields import FieldKind, checked
from lyamap.core.grid import Grid, recorded_rows, require_fields
from lyamap.numerics.threads import serial_blas
from lyamap.structure.catalogues import as_table, place_columns
from lyamap.structure.masses import CRITICAL_DENSITY
from lyamap.structure.objects import box_positions

if TYPE_CHECKING:
    from astropy.table import Table

DENSITY, ERROR = "matter_density", "matter_density_smoothed_sigma"
RADIUS = FieldKind("Mpc/h", 1e-6, 1e6, "Give each sphere a radius above 0, in Mpc/h.")
# A sphere's mean is as uncertain as that in a Gaussian whose width is this share of its radius.
GAUSSIAN_WIDTH = 0.49


@serial_blas()
def matter_masses(grid: Grid, where: "Table | Grid", *, radius: float | None = None) -> "Table":
    """The mass of all the matter in spheres or in protoclusters, with its error.

    Parameters
    ----------
    grid
        A map from `infer_matter`. It must have been made with `errors` for the masses to have any.
    where
        A table of spheres, with `x`, `y` and `z` in Mpc/h or with `ra`, `dec` and `redshift`. Or
        the `protocluster_regions` of a flux map of the same survey, in cells of any size.
    radius
        The radius of every sphere in Mpc/h. By default it is the table's column `radius`.

    Returns
    -------
    astropy.table.Table
        A row for each sphere or region. `volume` is the part within the box in (Mpc/h)^3, `density`
        is its mean over the cosmic one, and `mass` and `mass_error` are in Msun/h. `seen` is the
        share of that volume that lies near data. A sphere outside the box has NaN for its mass.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> from astropy.table import Table
    >>> box = lyamap.Box(20, (20, 20, 20))
    >>> fields = {"matter_density": np.full(box.shape, 2.0)}
    >>> grid = lyamap.Grid(box, fields, 2.4, lyamap.Cosmology(0.3, 0.7))
    >>> centres = Table({"x": [10], "y": [10], "z": [10]})
    >>> found = lyamap.matter_masses(grid, centres, radius=6)
    >>> print(f"{found['mass'][0]:.1e}")
    1.5e+14
    """
    require_fields(grid.source, grid.fields, [DENSITY])
    ones = np.broadcast_to(np.float32(1), grid.box.shape)
    seen = ones if grid.known is None else grid.known.astype(np.float32)
    fields: list[FloatArray] = [ones, grid[DENSITY], seen]
    has_errors = ERROR in grid and "error_falloff" in grid.attributes
    if has_errors:
        fields.append(grid[ERROR] ** 2)
    if isinstance(where, Grid):
        if radius is not None:
            raise InputError(f"{where.source} holds regions, not spheres. Leave out `radius`.")
        columns, sums = _in_regions(grid, where, fields)
    else:
        columns, sums = _in_spheres(grid, where, radius, fields)

    volume = sums[0] * math.prod(grid.box.cell_size)
    means = np.divide(sums, sums[0], out=np.full(sums.shape, np.nan), where=sums[0] > 0)
    mean_mass = CRITICAL_DENSITY * grid.cosmology.omega_m * volume
    columns |= {"volume": volume, "seen": np.nan_to_num(means[2]), "density": means[1]}
    columns["mass"] = means[1] * mean_mass
    if has_errors:
        width = GAUSSIAN_WIDTH * np.cbrt(3 * volume / (4 * np.pi))
        widths, falloff = np.log(recorded_rows(grid, "error_falloff", 2)).T
        ratio = np.exp(np.interp(np.log(np.maximum(width, 1e-3)), widths, falloff))
        columns["mass_error"] = np.sqrt(means[3]) * ratio * mean_mass
    return as_table(grid, columns, {"kind": "masses", "masses": "Msun/h"})


def _in_spheres(
    grid: Grid, spheres: "Table", radius: float | None, fields: list[FloatArray]
) -> tuple[dict[str, FloatArray], FloatArray]:
    """The spheres' columns, and each field's sums over them as (fields, spheres)."""
    box = grid.box
    position = box_positions(spheres, grid)
    radii = _radii(spheres, radius)
    step = math.prod(box.cell_size) ** (1 / 3)
    sums = np.zeros((len(fields), len(radii)))
    for row, (centre, size) in enumerate(zip(position, radii, strict=True)):
        # Even a periodic box has no part in a sphere that is wholly outside it.
        if not np.all((centre > -size) & (centre < np.add(box.size, size))):
            continue
        offsets = [box.centres(axis) - centre[axis] for axis in range(3)]
        if box.periodic:
            offsets = [
                (one + side / 2) % side - side / 2
                for one, side in zip(offsets, box.size, strict=True)
            ]
        # A sphere that is smaller than the cells takes the mean of those about it.
        reach = max(size, step)
        near = [abs(offset) < reach + step for offset in offsets]
        spans = np.ix_(*near)
        offsets = list(np.ix_(*(offset[kept] for offset, kept in zip(offsets, near, strict=True))))
        distance = np.sqrt(sum(offset**2 for offset in offsets))
        # A cell on the surface counts in part. That adds volume, which is taken off again.
        share = np.clip(0.5 + (reach - distance) / step, 0, 1) / (1 + (step / reach) ** 2 / 4)
        sums[:, row] = [np.sum(share * field[spans]) * (size / reach) ** 3 for field in fields]
    columns = {"id": np.asarray(spheres["id"])} if "id" in spheres.colnames else {}
    return columns | place_columns(grid, position, radii), sums


def _radii(spheres: "Table", radius: float | None) -> FloatArray:
    if radius is not None:
        require_within("`radius`", radius, RADIUS.lowest, RADIUS.highest, "Mpc/h")
        return np.full(len(spheres), float(radius))
    if "radius" not in spheres.colnames:
        raise InputError("The catalogue has no column of radii. Give `radius` in Mpc/h.")
    return checked("radius", spheres["radius"], RADIUS, np.float64) if len(spheres) else np.zeros(0)


def _in_regions(
    grid: Grid, regions: Grid, fields: list[FloatArray]
) -> tuple[dict[str, FloatArray], FloatArray]:
    """The regions' columns, and each field's sums over them as (fields, regions)."""
    box = grid.box
    if not np.allclose(regions.box.size, box.size, rtol=1e-4) or regions.frame != grid.frame:
        raise InputError(
            f"{regions.source} covers {dimensions(regions.box.size)} Mpc/h, and {grid.source} "
            f"another volume of {dimensions(box.size)}. Make both from the same sightlines."
        )
    ids = np.unique(regions["protocluster"])
    if len(wrong := ids[ids != np.floor(ids)]):
        raise InputError(
            f"{regions.source} has the protocluster {wrong[0]:g}. "
            "Number the regions with whole numbers, and do not smooth or interpolate them."
        )
    ids = ids[ids > 0]
    nearest = ((box.centres(n) / regions.box.cell_size[n]).astype(int) for n in range(3))
    labels = regions["protocluster"][np.ix_(*nearest)]
    inside = labels > 0
    row = np.searchsorted(ids, labels[inside])
    sums = np.array([np.bincount(row, field[inside], len(ids)) for field in fields], float)
    return {"id": ids.astype(np.int64)}, sums
