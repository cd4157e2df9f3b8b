"""Named 3D fields on one mesh."""

import hashlib
from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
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
    missing = [name for name in needed if name not in present]
    if missing:
        raise InputError(
            f"{source} has no {', '.join(missing)}; it holds {', '.join(present) or 'nothing'}.\n"
            "Add what is missing, or use a file that has it."
        )


def require_shape(shapes: Mapping[str, tuple[int, ...]], box: Box) -> None:
    """Refuse fields whose shapes are not the box's."""
    for name, shape in shapes.items():
        if shape != box.shape:
            raise InputError(
                f"{name} has the shape {shape}, but the box has {box.shape}.\n"
                "Give every field the same shape."
            )


def main_field(present: Iterable[str]) -> str:
    """The field that is meant when none is named: flux, else a map, else dark matter, and so on."""
    present = list(present)
    return next(name for name in [*STANDARD_FIELDS, *present] if name in present)


@dataclass(frozen=True, eq=False, repr=False)
class Grid(Observed):
    """Fields on a box, as float32 arrays that are looked up by name: `grid["flux_redshift"]`.

    Parameters
    ----------
    box
        The mesh on which the fields lie.
    fields
        Arrays of the box's shape, by name. Densities are over their mean, velocities are in km/s,
        temperatures are in K, and flux runs from 0 to 1. If there is a field `constrained`, only
        the cells in which it is 1 count in statistics.
    redshift
        The redshift of the fields.
    cosmology
        The background cosmology.
    attributes
        The settings and the seed that made the grid. By default there are none.
    source
        What error messages call the grid, by default "The grid".
    kinds
        What each field is, by name, such as "flux", "density" or "velocity". The kind sets a
        field's units, its allowed values and its contrast. By default it follows from a standard
        name such as `dm_density`, and is "unknown" for any other name.
    frame
        The sky frame that ties the box to right ascension, declination and redshift, if any.
    blinding
        The name of the scheme with which the data were blinded, if they were.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> box = lyamap.Box(16, (8, 8, 8))
    >>> fields = {"dm_density": np.ones(box.shape)}
    >>> grid = lyamap.Grid(box, fields, 2.0, lyamap.Cosmology(omega_m=0.3, hubble=0.685))
    >>> grid
    <Grid of 8 x 8 x 8 cells over 16 x 16 x 16 Mpc/h at z = 2: dm_density>
    >>> grid["dm_density"].dtype
    dtype('float32')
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
        declared = {**STANDARD_FIELDS, **self.kinds}
        kinds = {
            name: choose("kind of field", declared.get(name, "unknown"), KINDS)
            for name in self.fields
        }
        fields = {name: checked(name, self.fields[name], KINDS[kinds[name]]) for name in kinds}
        object.__setattr__(self, "kinds", kinds)
        object.__setattr__(self, "fields", fields)
        super().__post_init__()

    @classmethod
    def made_from(
        cls,
        parent: Grid | Sightlines,
        box: Box,
        fields: Mapping[str, FloatArray],
        attributes: Mapping[str, Any],
        source: str,
        kinds: Mapping[str, str] | None = None,
    ) -> Grid:
        """A new grid with the redshift, cosmology, sky frame and blinding of its `parent`."""
        return cls(
            box,
            fields,
            parent.redshift,
            parent.cosmology,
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
        """A mask of the cells that `constrained` marks, or None if every cell counts."""
        if "constrained" not in self:
            return None
        known = self["constrained"] > 0.5
        if known.all():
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
        """The mean of a field over the constrained cells.

        Parameters
        ----------
        name
            The name of the field.

        Returns
        -------
        float
            The mean, in the field's own units.

        Examples
        --------
        >>> import lyamap
        >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
        >>> round(grid.mean("dm_density"), 3)
        1.0
        """
        if self.known is not None:
            return float(self.known_values(name).mean(dtype=np.float64))
        return float(self[name].sum(axis=-1).sum(dtype=np.float64)) / self.box.cells

    def normalisation(self, name: str) -> float:
        """What statistics divide a field by: its mean for flux and densities, and otherwise 1."""
        divisor = self.mean(name) if self.kind(name).relative else 1.0
        if divisor <= 0:
            raise InputError(
                f"{self.source}: {name} is 0 everywhere, so it has no contrast. Use another field."
            )
        return divisor

    def contrast(self, name: str) -> FloatArray:
        """The fluctuations of a field, which are what its statistics measure.

        Parameters
        ----------
        name
            The name of the field.

        Returns
        -------
        ndarray
            Value / mean - 1 for flux, densities and temperature. Any other field is as it is.

        Examples
        --------
        >>> import lyamap
        >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
        >>> print(abs(grid.contrast("dm_density").mean()).round(3))
        0.0
        """
        return self[name] / self.normalisation(name) - 1 if self.kind(name).relative else self[name]

    def fingerprint(self, name: str) -> str:
        """A short hash of a field, by which a training box can be recognised later."""
        two_faces = self[name][0].tobytes() + self[name][:, 0].tobytes()
        return hashlib.blake2b(two_faces, digest_size=8).hexdigest()


def recorded_rows(grid: Grid, name: str, *shape: int) -> FloatArray:
    """An attribute that holds rows of this `shape`, such as a map's peaks. It may have none."""
    rows = np.asarray(grid.attributes.get(name, ()))
    if rows.size and (rows.dtype.kind not in "iuf" or rows.shape[1:] != shape):
        raise InputError(
            f"The attribute {name} of {grid.source} is not rows of {dimensions(shape)} numbers.\n"
            "Copy or make the file again."
        )
    return rows.astype(float).reshape(-1, *shape)


def on_common_volume(first: Grid, second: Grid) -> tuple[Grid, Grid]:
    """Two grids of one mesh, constrained only where both are, and periodic only if both are."""
    if first.known is None and second.known is None and first.box.periodic == second.box.periodic:
        return first, second
    masks = [grid.known for grid in (first, second) if grid.known is not None]
    mask = {"constrained": np.all(masks, axis=0).astype(np.float32)} if masks else {}
    periodic = first.box.periodic and second.box.periodic

    def restricted(grid: Grid) -> Grid:
        box = replace(grid.box, periodic=periodic)
        return replace(grid, box=box, fields={**grid.fields, **mask})

    return restricted(first), restricted(second)


def by_redshift(grids: Sequence[Grid]) -> list[list[Grid]]:
    """The grids in groups of one redshift, from the lowest."""
    redshifts: list[float] = []
    for redshift in sorted(grid.redshift for grid in grids):
        if not redshifts or redshift > redshifts[-1] + REDSHIFT_TOLERANCE:
            redshifts.append(redshift)
    groups: list[list[Grid]] = [[] for _ in redshifts]
    for grid in grids:
        groups[bisect(redshifts, grid.redshift) - 1].append(grid)
    return groups


def require_same_redshift(grid: Grid, truth: Grid) -> None:
    """Refuse to compare grids from different times."""
    if abs(grid.redshift - truth.redshift) > REDSHIFT_TOLERANCE:
        raise InputError(
            f"{grid.source} is at redshift {grid.redshift:g}, "
            f"but {truth.source} is at {truth.redshift:g}.\n"
            "Use the truth of the same box and redshift."
        )
