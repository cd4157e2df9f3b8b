"""The T-web: classes from the eigenvalues of the tidal tensor k_i k_j delta(k) / k^2."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid, main_field
from lyamap.core.machine import require_memory
from lyamap.numerics.threads import by_planes
from lyamap.structure.eigen import diagonalise
from lyamap.structure.fields import filled_contrast, is_flux, require_smoothing, smallest_scale
from lyamap.structure.tidal import Tensor, TidalField, over_tensors

VOID_FRACTION = 0.22
CLASSES = ("void", "sheet", "filament", "node")


@dataclass(frozen=True, eq=False)
class WebRule:
    """How a grid's `field` is classified, after smoothing by `sigma` Mpc/h."""

    grid: Grid
    field: str
    sigma: float

    def __post_init__(self) -> None:
        is_flux(self.grid, self.field)  # refuses a field that traces nothing
        require_smoothing(self.sigma, self.grid.box)

    @property
    def is_reversed(self) -> bool:
        """Whether matter collapses where the eigenvalues are low, as in flux."""
        return is_flux(self.grid, self.field)

    @property
    def deciding(self) -> int:
        """The eigenvalue that makes a cell a void: a density's largest, or a flux's smallest."""
        return 2 if self.is_reversed else 0

    def tidal_field(self) -> TidalField:
        """The smoothed contrast's tidal tensor."""
        return TidalField(filled_contrast(self.grid, self.field), self.grid.box, self.sigma)

    def threshold(self, deciding: FloatArray, fraction: float) -> float:
        """The threshold at which voids fill this share. The eigenvalues may be left reordered."""
        values = deciding.ravel() if self.grid.known is None else deciding[self.grid.known]
        rank = int((1 - fraction if self.is_reversed else fraction) * len(values))
        values.partition(rank)
        return float(values[rank])

    def classes(self, eigenvalues: Sequence[FloatArray], threshold: float) -> FloatArray:
        """The number of axes along which each cell collapses."""
        is_collapsing = np.less_equal if self.is_reversed else np.greater
        return np.sum([is_collapsing(one, threshold) for one in eigenvalues], 0, dtype=np.uint8)

    def web(self, found: Mapping[str, FloatArray], threshold: float) -> Grid:
        """The grid that holds the classes, and any other fields that were `found`."""
        grid = self.grid
        mask = {"constrained": grid["constrained"]} if "constrained" in grid else {}
        settings = {"field": self.field, "smoothing_sigma": self.sigma, "threshold": threshold}
        kinds = {name: "number" for name in found if name != "web_class"}
        fields = {**found, **mask}
        return Grid.made_from(grid, grid.box, fields, {"settings": settings}, "The web", kinds)


def find_web(
    grid: Grid,
    field: str | None = None,
    *,
    smoothing_sigma: float | None = None,
    threshold: float | None = None,
    void_fraction: float | None = None,
    eigenvalues: bool = False,
    eigenvectors: bool = False,
) -> Grid:
    """Classify each cell of a flux or a density as void, sheet, filament or node.

    A density's class is the number of its tidal tensor's eigenvalues that lie above a threshold.
    For flux the order is reversed, since high flux means little matter. An open box's faces act as
    mirrors.

    Parameters
    ----------
    grid
        A map or a simulation.
    field
        The name of the field. By default it is the flux, or else the grid's main field.
    smoothing_sigma
        The sigma of the Gaussian that first smooths the contrast, in Mpc/h. By default it is 2, or
        two cells if one is larger than that.
    threshold
        The threshold for the eigenvalues, whose sum is the smoothed contrast. By default it is set
        by `void_fraction`.
    void_fraction
        In place of `threshold`, the share of the constrained volume that voids should fill. By
        default it is 0.22.
    eigenvalues
        Whether to add the fields `web_eigenvalue_1` (the largest) to `web_eigenvalue_3`. By default
        they are left out.
    eigenvectors
        Whether to add the fields `web_eigenvector_1_x` to `web_eigenvector_3_z`, whose signs are
        arbitrary. By default they are left out.

    Returns
    -------
    Grid
        A grid on the same box with the field `web_class`: 0 void, 1 sheet, 2 filament or 3 node.

    Examples
    --------
    >>> import lyamap
    >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> web = lyamap.find_web(grid)
    >>> print((web["web_class"] == 0).mean().round(2))
    0.22
    """
    field = field or main_field(grid.fields)
    box = grid.box
    smoothing_sigma = smallest_scale(box) if smoothing_sigma is None else smoothing_sigma
    rule = WebRule(grid, field, smoothing_sigma)
    if threshold is not None and (void_fraction is not None or not math.isfinite(threshold)):
        raise InputError(
            f"The threshold is {threshold:g}. "
            "Give either a finite `threshold` or a `void_fraction`."
        )
    fraction = VOID_FRACTION if void_fraction is None else void_fraction
    if not 0 < fraction < 1:
        raise InputError(f"void_fraction is {fraction:g}. Give a fraction between 0 and 1.")
    bytes_per_cell = 72 if eigenvectors else 36
    require_memory(f"The web of {grid.source}", bytes_per_cell * box.cells, "Use larger cells.")

    values = [np.empty(box.shape, np.float32) for _ in range(3)]
    vectors = np.empty((3 if eigenvectors else 0, 3, *box.shape), np.float32)

    def fill(planes: slice, tensors: list[Tensor]) -> None:
        found, axes = diagonalise(tensors[0], eigenvectors)
        values[0][planes], values[1][planes], values[2][planes] = found
        if axes is not None:
            vectors[:, :, planes] = axes

    over_tensors(fill, [rule.tidal_field()])
    if threshold is None:
        threshold = rule.threshold(values[rule.deciding].copy(), fraction)
    fields = {"web_class": by_planes(lambda *some: rule.classes(some, threshold), *values)}
    if eigenvalues:
        fields |= {f"web_eigenvalue_{rank + 1}": one for rank, one in enumerate(values)}
    for rank, axis in np.ndindex(len(vectors), 3):
        fields[f"web_eigenvector_{rank + 1}_{'xyz'[axis]}"] = vectors[rank, axis]
    return rule.web(fields, threshold)
