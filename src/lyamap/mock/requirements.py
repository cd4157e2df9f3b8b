"""The cells, redshift, units and cosmology that a grid needs for a model to hold on it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lyamap.core.box import Box, dimensions
from lyamap.core.cosmology import FIDUCIAL, Cosmology
from lyamap.core.errors import InputError
from lyamap.core.fields import DENSITY, standard_kind
from lyamap.core.grid import Grid, require_fields
from lyamap.core.linear_theory import SIGMA_8, TILT
from lyamap.mock.recipes import HI

CELL_TOLERANCE = 0.01


def cosmology_differences(
    grid: Grid, cosmology: Cosmology, attributes: Mapping[str, Any]
) -> list[tuple[str, float, float]]:
    """The name, the grid's value and a model's, of each known parameter in which they differ."""
    values = [
        ("omega_m", grid.cosmology.omega_m, cosmology.omega_m),
        ("omega_b", grid.cosmology.omega_b, cosmology.omega_b),
        ("hubble", grid.cosmology.hubble, cosmology.hubble),
    ]
    for name, usual in (("sigma_8", SIGMA_8), ("tilt", TILT)):
        # A model that does not record these can only be held to them in the default cosmology.
        assumed = usual if cosmology == FIDUCIAL else None
        values.append((name, recorded_setting(grid, name), attributes.get(name, assumed)))
    return [(name, a, b) for name, a, b in values if a and b and abs(a / b - 1) > 0.01]


def recorded_setting(grid: Grid, name: str) -> float | None:
    """A number among the settings that made a grid, if it records one."""
    settings = grid.attributes.get("settings")
    value = settings.get(name) if isinstance(settings, Mapping) else None
    return float(value) if isinstance(value, int | float) else None


def require_like(
    grid: Grid, box: Box, needs: Sequence[str], cell_sizes: Sequence[tuple[float, ...]], other: str
) -> None:
    """Refuse a grid that lacks a field, has other units, or has none of these cell sizes.

    `grid` is the whole of `box` or a part of it. In messages, `other` introduces the expected
    values, as in "the model was trained".
    """
    require_fields(grid.source, grid.fields, needs)
    wanted = nearest_cell(cell_sizes, box.cell_size)
    if not np.allclose(box.cell_size, wanted, rtol=CELL_TOLERANCE):
        cells = [max(1, round(side / cell)) for side, cell in zip(box.size, wanted, strict=True)]
        raise InputError(
            f"{grid.source} has cells of {sides(box.cell_size)} Mpc/h, "
            f"but {other} on {' or '.join(map(sides, cell_sizes))} Mpc/h.\n"
            f"Make the grid with {dimensions(cells)} cells, or train a model at this cell size."
        )
    # A few self-shielded cells can rule the mean of HI, so it may be in any unit.
    densities = [name for name in needs if standard_kind(name) is DENSITY and name != HI]
    require_unit_mean(grid.source, {name: grid.mean(name) for name in densities}, grid.box.periodic)


def nearest_cell(choices: Sequence[tuple[float, ...]], cell: Sequence[float]) -> tuple[float, ...]:
    """The cell size that is most like this one."""
    return min(choices, key=lambda choice: abs(np.log(np.divide(choice, cell))).sum())


def require_unit_mean(source: str, means: Mapping[str, float], periodic: bool) -> None:
    """Refuse densities that are not in units of the cosmic mean.

    An open box is given more room, since it may have been cut from a void or a cluster.
    """
    limit = 1.1 if periodic else 5.0
    for name, mean in means.items():
        if standard_kind(name) is DENSITY and not 1 / limit < mean < limit:
            raise InputError(
                f"{source}: {name} has a mean of {mean:.4g}, not 1.\nDivide it by the cosmic mean."
            )


def sides(cell_size: tuple[float, ...]) -> str:
    """A cell's size as text: one number for a cube."""
    return dimensions(cell_size[:1] if len(set(cell_size)) == 1 else cell_size)
