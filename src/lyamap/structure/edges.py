"""Where a catalogue's spheres lie, and whether they meet a face or a hole."""

import math
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.structure.spheres import neighbourhood

if TYPE_CHECKING:
    from astropy.table import Table

CENTRES = 2**15  # sampled, to measure the volume in which a sphere fits


def positions(catalogue: "Table") -> FloatArray:
    """A catalogue's centres as (objects, 3), in Mpc/h."""
    return np.column_stack([np.asarray(catalogue[axis], float) for axis in "xyz"])


def fitting_volume(box: Box, known: NDArray[np.bool_] | None, radius: FloatArray) -> FloatArray:
    """The volume in (Mpc/h)^3 of the centres about which each sphere would meet no face or hole."""
    if known is None:
        margin = np.zeros_like(radius) if box.periodic else 2 * radius
        # A sphere that just fits still has one plane of cells to sit on.
        return np.prod(np.maximum(box.size - margin[:, None], box.cell_size), axis=1)
    from scipy.spatial import KDTree

    # A sphere fits if it reaches none of the unconstrained cells that border the constrained ones.
    beside_known = np.zeros_like(known)
    for axis, step in product(range(3), (-1, 1)):
        beside_known |= np.roll(known, step, axis)
    rim = (np.argwhere(beside_known & ~known) + 0.5) * box.cell_size
    cells = np.flatnonzero(known)
    cells_per_centre = max(1.0, len(cells) / CENTRES)
    if cells_per_centre > 1:
        cells = cells[np.random.default_rng(0).integers(len(cells), size=CENTRES)]
    centres = (np.column_stack(np.unravel_index(cells, box.shape)) + 0.5) * box.cell_size
    tree = KDTree(rim, boxsize=box.size if box.periodic else None)
    room = tree.query(centres, distance_upper_bound=radius.max(initial=0) + 1)[0] - 2e-6
    if not box.periodic:
        room = np.minimum(room, np.minimum(centres, box.size - centres).min(axis=1))
    fitting = len(room) - np.searchsorted(np.sort(room), radius)
    return np.maximum(fitting, 1) * cells_per_centre * math.prod(box.cell_size)


def touches_edge(
    box: Box, known: NDArray[np.bool_] | None, position: FloatArray, radius: FloatArray
) -> NDArray[np.bool_]:
    """Whether each sphere reaches out of an open box, or into an unconstrained cell."""
    touches = np.zeros(len(radius), bool)
    if not box.periodic:
        touches |= np.minimum(position, box.size - position).min(axis=1) < radius
    if known is not None:
        for row, (centre, reach) in enumerate(zip(position, radius, strict=True)):
            touches[row] |= not neighbourhood(known, box, centre, reach)[1].all()
    return touches
