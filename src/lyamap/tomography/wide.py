"""The map of a wide field: one true comoving box, filled from patches that are solved alone."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lyamap.core import progress
from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import Box, dimensions
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid
from lyamap.core.machine import machine_memory, require_memory
from lyamap.core.sightlines import Sightlines
from lyamap.core.sky import WIDEST_TILT, ComovingFrame
from lyamap.core.survey_index import SurveyIndex
from lyamap.tomography.cleaning import BATCH_PIXELS, Cleaning, NothingLeft
from lyamap.tomography.findings import Findings
from lyamap.tomography.patch_map import PatchMap, along_patch, local_bounds, map_patch
from lyamap.tomography.patches import FEWEST_RINGS, Patch
from lyamap.tomography.plan import MapPlan, closing_attributes

# These are shares of the distance beyond which a pixel hardly changes the map.
BLEND = 0.25  # either side of a border
HALO = 0.5  # beyond that, from which a patch takes sightlines
EDGE = 0.2  # likewise, within which it must have one
WIDEST_HALO = 15.0  # degrees
NARROWEST = 1.0  # degrees, of a patch
HELD_PER_PIXEL = 100  # bytes, for the copies of a patch's pixels


@dataclass(frozen=True, eq=False)
class WidePlan:
    """A `plan` for a whole survey's box, with the `cleaning` that each patch gets.

    `blank` is each field's value where no patch reaches. Patches are `90 / rings` degrees wide.
    """

    index: SurveyIndex
    plan: MapPlan
    cleaning: Cleaning
    blank: dict[str, float]
    rings: int = FEWEST_RINGS

    @classmethod
    def of(
        cls, index: SurveyIndex, method: str | None, cleaning: Cleaning, **settings: Any
    ) -> WidePlan:
        """The plan for `reconstruct`'s arguments. Defaults come from a full part of the field."""
        outline = index.outline
        if settings.get("realisations"):
            raise InputError(
                f"{outline.source} is mapped in patches, in which `realisations` would not join.\n"
                f"Leave them out, or map a field within {WIDEST_TILT:g} degrees of its centre."
            )
        sample = _sample(index)
        with suppress(NothingLeft):
            sample, _ = cleaning(sample)
        cell = settings.pop("cell", None)
        cell = outline.spacing / 5 if cell is None else cell
        plan = MapPlan.of(sample, method, cleaning, cell=cell, **settings)
        attributes = {**plan.attributes, "sightline_ends": outline.ends.astype(np.float32)}
        plan = replace(plan, box=Box.covering(outline.box_size, cell), attributes=attributes)

        blank = dict.fromkeys(("delta_flux", "constrained", "sightline_weight"), 0.0)
        if plan.error_draws:
            variance = plan.method.spectrum(sample).variance_beyond
            in_cell = cell / math.sqrt(12)
            smoothed = math.hypot(in_cell, plan.error_smoothing_sigma)
            blank["delta_flux_sigma"] = math.sqrt(variance(1e-3, in_cell))
            blank["delta_flux_smoothed"] = 0.0
            blank["delta_flux_smoothed_sigma"] = math.sqrt(variance(1e-3, smoothed))
            blank["sightline_distance"] = BLEND * plan.reach(outline)
        return cls(index, plan, cleaning, blank)

    @property
    def job(self) -> str:
        """The map, as an error message calls it."""
        return f"A map of {self.index.outline.source} with {dimensions(self.plan.box.shape)} cells"

    @cached_property
    def _reach(self) -> float:
        """The angle in degrees beyond which a pixel hardly changes the nearest part of the map."""
        outline = self.index.outline
        near = float(np.quantile(_frame(outline).depth(outline.ends[:, 0]), 0.05))
        return math.degrees(self.plan.reach(outline) / max(near, 1.0))

    @cached_property
    def patches(self) -> list[tuple[Patch, IntArray]]:
        """The patches that have a sightline within or beside them, and those in their halos."""
        from scipy.spatial import KDTree

        outline = self.index.outline
        towards = _directions(outline)
        tree = KDTree(towards)
        halo = min(HALO * self._reach, WIDEST_HALO)
        patches = list(Patch.all(_frame(outline), self.rings, BLEND * self._reach))
        radius = math.radians(1.25 * 90 / self.rings + 1.5 * halo)
        nearest, _ = tree.query([patch.centre for patch in patches], distance_upper_bound=radius)
        found = []
        for patch in (patches[number] for number in np.flatnonzero(np.isfinite(nearest))):
            lines = np.sort(tree.query_ball_point(patch.centre, radius))
            if patch.reaches(towards[lines], min(EDGE * self._reach, halo)).any():
                found.append((patch, lines[patch.reaches(towards[lines], halo)]))
        return found

    @cached_property
    def _extents(self) -> list[tuple[tuple[float, ...], int]]:
        """Each patch's sides in Mpc/h, and its number of pixels."""
        outline = self.index.outline
        extents = []
        for patch, lines in self.patches:
            seen = (outline.ends[lines].reshape(-1, 3) + patch.survey.origin) @ patch.rotation
            _, size = local_bounds(seen, outline.spacing)
            extents.append((size, int(self.index.counts[lines].sum())))
        return extents

    @property
    def bytes_for_patch(self) -> float:
        """The memory for the largest patch."""
        per_volume = 4 * (self.plan.field_count + 2) / math.prod(self.plan.box.cell_size)
        return max(
            self.plan.bytes_for(self.index.outline, size, pixels)
            + HELD_PER_PIXEL * pixels
            + per_volume * math.prod(size)
            for size, pixels in self._extents
        )

    @property
    def filled_cells(self) -> float:
        """About the most cells that the patches fill."""
        volume = sum(math.prod(size) for size, _ in self._extents)
        return min(volume / math.prod(self.plan.box.cell_size), self.plan.box.cells)

    def within(self, budget: float, held: float) -> WidePlan:
        """The plan with the widest patches that fit a budget, beside `held` other bytes."""
        wide = self
        while (needed := held + wide.bytes_for_patch) > budget:
            if held > budget or 90 / wide.rings < max(HALO * self._reach, NARROWEST):
                raise InputError(
                    f"{self.job} needs {needed / 1e9:.3g} GB even in {len(wide.patches)} patches, "
                    f"but the budget is {budget / 1e9:.3g} GB.\nRaise `memory` or `cell`."
                )
            wide = replace(wide, rings=math.ceil(1.2 * wide.rings))
        return wide

    def jobs(self) -> Iterator[tuple[Any, ...]]:
        """The arguments of `map_patch` for each patch, whose pixels are read as it comes."""
        plan = replace(self.plan, attributes={**self.plan.attributes, "sightline_ends": None})
        for patch, lines in self.patches:
            yield plan, self.cleaning, self.blank, patch, self.index.read(lines)

    def attributes(self, maps: list[PatchMap]) -> dict[str, Any]:
        """The whole map's attributes, from the patches' maps."""
        findings = Findings.combined([one.findings for one in maps])
        solved = [one.attributes for one in maps if one.attributes]
        if not solved:
            raise NothingLeft(self.index.outline.source, findings)
        fullest = max(maps, key=lambda one: (bool(one.attributes), one.findings.pixels))
        return {
            **fullest.attributes,
            **closing_attributes(solved),
            **findings.attributes(self.index.outline),
            "sightline_ends": self.plan.attributes["sightline_ends"],
            "patches": len(solved),
            "patch_width": 90 / self.rings,
        }

    def run(self) -> Grid:
        """The whole map, in memory."""
        box = self.plan.box
        whole = 4.0 * len(self.blank) * box.cells
        remedy = "Use larger cells, or reconstruct_file, which holds one patch at a time."
        require_memory(self.job, whole + self.bytes_for_patch / 4, remedy)
        wide = self.within(machine_memory(), whole)
        fields = {name: np.full(box.shape, value, np.float32) for name, value in self.blank.items()}
        maps = []
        for done, job in enumerate(wide.jobs()):
            progress.report("Mapping patches", done / len(wide.patches))
            with progress.silenced():
                maps.append(map_patch(*job))
            maps[-1].move_into(fields)
        progress.report("Mapping patches", 1)
        return Grid.made_from(self.index.outline, box, fields, wide.attributes(maps), "The map")


def _frame(survey: Sightlines) -> ComovingFrame:
    assert isinstance(survey.frame, ComovingFrame)
    return survey.frame


def _directions(survey: Sightlines) -> FloatArray:
    return _frame(survey).line_of_sight(survey.ends.mean(axis=1))


def _sample(index: SurveyIndex) -> Sightlines:
    """The sightlines nearest to the middle of a full patch, along that patch's axes."""
    towards = _directions(index.outline)
    stride = len(towards) // 5000 + 1
    patches = list(Patch.all(_frame(index.outline), FEWEST_RINGS, 0))
    nearest = np.argmax(towards[::stride] @ np.array([one.centre for one in patches]).T, axis=1)
    patch = patches[np.bincount(nearest, index.counts[::stride]).argmax()]
    lines = np.flatnonzero(towards @ patch.centre > math.cos(math.radians(patch.height)))
    lines = lines[np.argsort(-towards[lines] @ towards[lines].mean(axis=0), kind="stable")]
    count = np.searchsorted(np.cumsum(index.counts[lines]), BATCH_PIXELS)
    return along_patch(index.read(lines[: max(count, 1)]).distinct(), patch)
