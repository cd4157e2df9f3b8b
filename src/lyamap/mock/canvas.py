"""The periodic mesh on which a model's steps work."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

import numpy as np
from scipy.fft import next_fast_len

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.grid import Grid
from lyamap.numerics.filters import REACH, CompactFilter
from lyamap.numerics.random import stream_key, white_noise

VELOCITY = "dm_velocity_z"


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
        fields = {name: np.pad(grid[name], padding, "symmetric") if before else grid[name] for name in names}
        if before and VELOCITY in fields:
            fields[VELOCITY][
                ..., (np.arange(padded[2]) - before) // shape[2] % 2 == 1
            ] *= -1  # a mirror reverses motion
        return cls(
            fields,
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
