"""The periodic mesh on which a model's steps work."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

import numpy as np
from scipy.fft import next_fast_len

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.grid import Grid
from lyamap.numerics.filters import REACH, CompactFilter
from lyamap.numerics.random import stream_key, white_noise


@dataclass(eq=False)
class Canvas:
    """The fields known so far. Each step reads some and adds one.

    `indices` are the cells' places in the whole box along each axis, on which the random numbers depend, and `inner`
    is the part that is not padding. A tile is a canvas with its own of both. An `antithetic` canvas has its
    seed's noise with the sign turned. `derived` keeps one step's network inputs for the next.
    """

    fields: dict[str, FloatArray]
    cells_per_velocity: float
    seed: int
    indices: tuple[IntArray, ...]
    inner: tuple[slice, ...]
    antithetic: bool = False
    derived: dict[Hashable, FloatArray] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, grid: Grid, names: Iterable[str], seed: int) -> "Canvas":
        """A canvas with the named fields of a grid. An open box is mirrored at its faces, so that they do not meet."""
        shape, before = grid.box.shape, 0 if grid.box.periodic else REACH
        padded = shape if grid.box.periodic else [next_fast_len(cells + 2 * REACH, real=True) for cells in shape]
        padding = [(before, total - cells - before) for cells, total in zip(shape, padded, strict=True)]
        return cls(
            {name: np.pad(grid[name], padding, "symmetric") if before else grid[name] for name in names},
            grid.cosmology.length_per_velocity(grid.redshift) / grid.box.cell_size[2],
            seed,
            tuple((np.arange(total) - before) % total for total in padded),
            tuple(slice(before, before + cells) for cells in shape),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the fields, with any padding."""
        return tuple(len(index) for index in self.indices)

    def noise(self, label: str, correlation: CompactFilter | None = None) -> FloatArray:
        """Gaussian noise, independent for each label, and white unless it is filtered."""
        key = stream_key(self.seed, label)
        return correlation(self._white(key)) if correlation else self._white(key)

    def _white(self, key: int) -> FloatArray:
        noise = white_noise(key, self.indices)
        return -noise if self.antithetic else noise


@dataclass(frozen=True, eq=False)
class Example:
    """A canvas to learn from, the canvas that holds its truth, and the planes of x that cell-by-cell fits may use."""

    canvas: Canvas
    truth: Canvas
    fitted: slice

    def fitted_part(self, field: FloatArray) -> FloatArray:
        """The cells of a field that fits may use."""
        return field[(self.fitted, *self.truth.inner[1:])]

    def held_out_part(self, field: FloatArray) -> FloatArray:
        """The cells of a field that are kept back to measure the error."""
        return field[(slice(self.fitted.stop, self.truth.inner[0].stop), *self.truth.inner[1:])]

    def columns(self, cells: int) -> tuple[IntArray, IntArray]:
        """The x and y of random fitted columns that hold about this many cells."""
        x, y = np.mgrid[self.fitted, self.truth.inner[1]].reshape(2, -1)
        rng = np.random.default_rng(stream_key(self.canvas.seed, "columns"))
        chosen = np.sort(rng.permutation(len(x))[: max(1, cells // self.canvas.shape[2])])
        return x[chosen], y[chosen]
