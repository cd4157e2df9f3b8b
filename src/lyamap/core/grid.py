"""Named 3D fields on one mesh."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box, dimensions
from lyamap.core.cosmology import Cosmology
from lyamap.core.errors import InputError, choose, require_positive
from lyamap.core.fields import KINDS, STANDARD_FIELDS, FieldKind, checked
from lyamap.core.sightlines import Sightlines
from lyamap.core.sky import Observed

REDSHIFT_TOLERANCE = 0.02  # grids this close count as being at one redshift


def require_fields(source: str, present: Iterable[str], needed: Iterable[str]) -> None:
    """Refuse a grid or file that lacks any of the needed datasets."""
    present = list(present)
    if missing := [name for name in needed if name not in present]:
        raise InputError(
            f"{source} has no {', '.join(missing)}; it holds {', '.join(present) or 'nothing'}.\n"
            "Add what is missing, or use a file that has it."
        )


def require_shape(shapes: Mapping[str, tuple[int, ...]], box: Box) -> None:
    """Refuse fields whose shapes are not the box's."""
    for name, shape in shapes.items():
        if shape != box.shape:
            raise InputError(
                f"{name} has the shape {shape}, but the box has {box.shape}.\nGive every field the same shape."
            )


def main_field(present: Iterable[str]) -> str:
    """The field that is meant when none is named: flux, else a map, else dark matter, and so on."""
    present = list(present)
    return next(name for name in [*STANDARD_FIELDS, *present] if name in present)


@dataclass(frozen=True, eq=False, repr=False)
class Grid(Observed):
    """Fields on a box, as float32 arrays looked up by name: `grid["flux_redshift"]`.

    Densities are over their mean, velocities in km/s, temperatures in K and flux from 0 to 1. `attributes` holds the
    settings and seed that made it, and `source` is what error messages call it.
    """

    box: Box
    fields: Mapping[str, FloatArray]
    redshift: float
    cosmology: Cosmology
    attributes: Mapping[str, Any] = field(default_factory=dict)
    source: str = "The grid"
    kinds: Mapping[str, str] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        require_positive("redshift", self.redshift, or_zero=True)
        if not self.fields:
            raise InputError("There are no fields. A grid needs at least one 3D array.")
        require_shape({name: np.shape(values) for name, values in self.fields.items()}, self.box)
        kinds = {
            name: self.kinds.get(name, STANDARD_FIELDS.get(name, "unknown")) for name in self.fields
        }
        kinds = {name: choose("kind of field", kind, KINDS) for name, kind in kinds.items()}
        fields = {
            name: checked(name, values, KINDS[kinds[name]]) for name, values in self.fields.items()
        }
        object.__setattr__(self, "kinds", kinds)
        object.__setattr__(self, "fields", fields)
        super().__post_init__()

    @classmethod
    def made_from(
        cls,
        parent: "Grid | Sightlines",
        box: Box,
        fields: Mapping[str, FloatArray],
        attributes: Mapping[str, Any],
        source: str,
        kinds: Mapping[str, str] | None = None,
    ) -> "Grid":
        """A new grid with the redshift, cosmology, sky frame and blinding of its `parent`."""
        epoch = (parent.redshift, parent.cosmology)
        return cls(
            box,
            fields,
            *epoch,
            attributes,
            source,
            kinds=kinds or {},
            frame=parent.frame,
            blinding=parent.blinding,
        )

    def __repr__(self) -> str:
        return (
            f"<Grid of {dimensions(self.box.shape)} cells over {dimensions(self.box.size)} Mpc/h "
            f"at z = {self.redshift:.4g}: {', '.join(self.fields)}>"
        )

    def kind(self, name: str) -> FieldKind:
        """The declared kind of a field."""
        require_fields(self.source, self.fields, [name])
        return KINDS[self.kinds[name]]

    def __getitem__(self, name: str) -> FloatArray:
        require_fields(self.source, self.fields, [name])
        return self.fields[name]

    def __contains__(self, name: str) -> bool:
        return name in self.fields

    @cached_property
    def known(self) -> NDArray[np.bool_] | None:
        """The cells that `constrained` marks, if there are any others."""
        if "constrained" not in self or np.all(known := self["constrained"] > 0.5):
            return None
        if not known.any():
            raise InputError(
                f"No cell of {self.source} is constrained. Make the map with smaller cells."
            )
        return known

    def known_values(self, name: str) -> FloatArray:
        """A field's values in the constrained cells."""
        return self[name] if self.known is None else self[name][self.known]

    def mean(self, name: str) -> float:
        """The mean of a field over the constrained cells, in its own units."""
        if self.known is not None:
            return float(self.known_values(name).mean(dtype=np.float64))
        return float(self[name].sum(axis=-1).sum(dtype=np.float64)) / self.box.cells

    def normalisation(self, name: str) -> float:
        """What a field is divided by in its statistics: its mean for flux and densities, otherwise 1."""
        unit = self.mean(name) if self.kind(name).relative else 1.0
        if unit <= 0:
            raise InputError(
                f"{self.source}: {name} is 0 everywhere, so it has no contrast. Use another field."
            )
        return unit

    def contrast(self, name: str) -> FloatArray:
        """Value / mean - 1 for flux and densities; any other field as it is."""
        return self[name] / self.normalisation(name) - 1 if self.kind(name).relative else self[name]

    def fingerprint(self, name: str) -> str:
        """A short hash of a field, by which a training box can be recognised later."""
        return hashlib.blake2b(
            self[name][0].tobytes() + self[name][:, 0].tobytes(), digest_size=8
        ).hexdigest()


def on_common_volume(first: Grid, second: Grid) -> tuple[Grid, Grid]:
    """Two grids of one mesh, each constrained only where both are, and periodic only if both are."""
    if first.known is None and second.known is None and first.box.periodic == second.box.periodic:
        return first, second
    masks = [grid.known for grid in (first, second) if grid.known is not None]
    mask = {"constrained": np.all(masks, axis=0).astype(np.float32)} if masks else {}
    periodic = first.box.periodic and second.box.periodic

    def restricted(grid: Grid) -> Grid:
        return replace(
            grid, box=replace(grid.box, periodic=periodic), fields={**grid.fields, **mask}
        )

    return restricted(first), restricted(second)


def require_same_redshift(grid: Grid, truth: Grid) -> None:
    """Refuse to compare grids from different times."""
    if abs(grid.redshift - truth.redshift) > REDSHIFT_TOLERANCE:
        raise InputError(
            f"{grid.source} is at redshift {grid.redshift:g}, but {truth.source} is at {truth.redshift:g}.\n"
            "Use the truth of the same box and redshift."
        )
