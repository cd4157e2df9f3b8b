"""Solve one patch of a wide field along its own axes, and resample it into the survey's box."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.fields import standard_kind
from lyamap.core.grid import Grid
from lyamap.core.sightlines import Sightlines
from lyamap.numerics.random import stream_key
from lyamap.numerics.tiles import BLOCK_CELLS, Spans
from lyamap.tomography.cleaning import Cleaning, NothingLeft
from lyamap.tomography.findings import Findings
from lyamap.tomography.ordered import Mask
from lyamap.tomography.patches import Patch
from lyamap.tomography.plan import MapPlan

MARGIN = 3.0  # spacings beyond its pixels, out to which a patch is mapped
SPLINE_ORDERS = {"mask": 0, "flux_contrast": 3}  # the other kinds are smooth, and take 1


@dataclass(frozen=True, eq=False)
class PatchMap:
    """What a patch adds to the blank map, as `blocks` of cells, with its `findings`.

    It has no `attributes` if cleaning left it no pixel.
    """

    blocks: list[tuple[Spans, dict[str, FloatArray]]]
    findings: Findings
    attributes: Mapping[str, Any]

    def move_into(self, fields: Mapping[str, Any]) -> None:
        """Add the blocks to the whole map's arrays or datasets, and let go of them."""
        while self.blocks:
            spans, changes = self.blocks.pop()
            for name, change in changes.items():
                kind = standard_kind(name)
                fields[name][spans] = (fields[name][spans] + change).clip(kind.lowest, kind.highest)


def local_bounds(seen: FloatArray, spacing: float) -> tuple[FloatArray, tuple[float, ...]]:
    """The lowest corner and the sides of a patch's own box, for its pixels' positions in Mpc/h."""
    low = np.array([axis.min() for axis in seen.T]) - MARGIN * spacing
    high = np.array([axis.max() for axis in seen.T]) + MARGIN * spacing
    return low, tuple((high - low).tolist())


def along_patch(sightlines: Sightlines, patch: Patch) -> Sightlines:
    """Sightlines from the survey's box, in a box whose z axis points at the patch's centre."""
    seen = np.einsum("pa,ab->pb", sightlines.position + patch.survey.origin, patch.rotation)
    low, size = local_bounds(seen, sightlines.spacing)
    seen -= low
    return replace(sightlines, position=seen, box_size=size, frame=patch.frame(low))


def map_patch(
    plan: MapPlan,
    cleaning: Cleaning,
    blank: Mapping[str, float],
    patch: Patch,
    sightlines: Sightlines,
) -> PatchMap:
    """Clean and map the sightlines of a patch and of its halo, which come in the survey's box."""
    sightlines = sightlines.distinct()
    try:
        sightlines, findings = cleaning(sightlines, _own_lines(sightlines, patch))
    except NothingLeft as nothing:
        return PatchMap([], nothing.findings, {})
    own = _own_lines(sightlines, patch)[sightlines.line]
    sightlines = along_patch(sightlines, patch)
    box = Box.covering(sightlines.box_size, min(plan.box.cell_size))
    seed = stream_key(plan.seed, f"patch {patch.latitude} {patch.longitude}")
    local = replace(plan, seed=seed).run(sightlines, box, own)
    assert local.frame
    attributes = dict(local.attributes)
    if "shuffled_peaks" in attributes:
        peaks = attributes["shuffled_peaks"]
        seen = (peaks[:, :3] + local.frame.origin) @ patch.rotation.T
        peaks[:, :3] = seen - patch.survey.origin
        attributes["shuffled_peaks"] = peaks[patch.owns(seen)]
    return PatchMap(list(_resampled(local, patch, plan.box, blank)), findings, attributes)


def _own_lines(sightlines: Sightlines, patch: Patch) -> Mask:
    return patch.owns(sightlines.ends.mean(axis=1) + patch.survey.origin)


def _resampled(
    local: Grid, patch: Patch, box: Box, blank: Mapping[str, float]
) -> Iterator[tuple[Spans, dict[str, FloatArray]]]:
    """The patch's weight times its map's excess over the `blank`, in blocks of the survey's box."""
    from scipy.ndimage import map_coordinates, spline_filter

    assert local.frame
    orders = {name: SPLINE_ORDERS.get(local.kinds[name], 1) for name in blank}
    splines = {
        name: spline_filter(local[name], 3, np.float32, "mirror") if order == 3 else local[name]
        for name, order in orders.items()
    }
    for spans in _blocks_near(local, patch, box):
        axes = np.meshgrid(*(box.centres(n)[spans[n]] for n in range(3)), indexing="ij")
        seen = np.stack(axes, axis=-1) + patch.survey.origin
        position = np.einsum("...a,ab->...b", seen, patch.rotation) - local.frame.origin
        inside = np.all((position > 0) & (position < local.box.size), axis=-1)
        weight = np.zeros(inside.shape)
        weight[inside] = patch.weight(seen[inside])
        used = weight > 0
        if not used.any():
            continue
        cells = local.box.in_cells(position[used]).T
        changes = {}
        for name, order in orders.items():
            values = map_coordinates(splines[name], cells, None, order, "mirror", prefilter=False)
            if name == "sightline_distance":  # a patch cannot see beyond its halo
                values = values.clip(0, blank[name])
            share = weight[used] if order else patch.owns(seen[used])
            changes[name] = np.zeros(used.shape, np.float32)
            changes[name][used] = share * (values - blank[name])
        yield spans, changes


def _blocks_near(local: Grid, patch: Patch, box: Box) -> Iterator[Spans]:
    """The blocks of the survey's cells that may overlap the patch's own box."""
    assert local.frame
    corners = np.array(list(product((0, 1), repeat=3))) * local.box.size + local.frame.origin
    corners = corners @ patch.rotation.T - patch.survey.origin
    covered = box.spans(corners.min(axis=0), corners.max(axis=0))
    ranges = (range(s.start - s.start % BLOCK_CELLS, s.stop, BLOCK_CELLS) for s in covered)
    firsts = np.array(list(product(*ranges)))
    half_side = BLOCK_CELLS / 2 * np.array(box.cell_size)
    middles = (firsts * box.cell_size + half_side + patch.survey.origin) @ patch.rotation
    apart = abs(middles - local.frame.origin - np.divide(local.box.size, 2))
    is_near = np.all(apart < np.divide(local.box.size, 2) + half_side @ abs(patch.rotation), axis=1)
    for first in firsts[is_near].tolist():
        stops = np.minimum(np.add(first, BLOCK_CELLS), box.shape).tolist()
        yield tuple(slice(*ends) for ends in zip(first, stops, strict=True))
