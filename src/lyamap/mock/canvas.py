"""The periodic mesh on which a model's steps work."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

import numpy as np
from scipy.fft import next_fast_len

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import Box
from lyamap.core.grid import Grid
from lyamap.numerics.filters import REACH, CompactFilter
from lyamap.numerics.random import stream_key, white_noise
from lyamap.numerics.tiles import Spans

DM, VELOCITY = "dm_density", "dm_velocity_z"


def padded_cells(cells: int, periodic: bool) -> int:
    """The length of a whole axis on a canvas."""
    return cells if periodic else next_fast_len(cells + 2 * REACH, real=True)


@dataclass(eq=False)
class Canvas:
    """The fields known so far. Each step reads some and adds one.

    `indices` are the cells' places in the whole box along each axis, on which the random numbers
    depend. `inner` is the part that is not padding. A tile is a canvas with its own of both. An
    `antithetic` canvas has its seed's noise with the sign reversed. `derived` keeps one step's
    network inputs for the next step.
    """

    fields: dict[str, FloatArray]
    cells_per_velocity: float
    seed: int
    indices: tuple[IntArray, ...]
    inner: tuple[slice, ...]
    antithetic: bool = False
    derived: dict[Hashable, FloatArray] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, grid: Grid, names: Iterable[str], seed: int) -> Canvas:
        """A canvas with the named fields of a grid.

        An open box is mirrored at its faces, so that opposite faces do not meet.
        """
        whole = tuple(slice(0, cells) for cells in grid.box.shape)

        def columns(x: IntArray, y: IntArray) -> dict[str, FloatArray]:
            if grid.box.periodic:
                return {name: grid[name] for name in names}
            return {name: grid[name][x[:, None], y] for name in names}

        return cls.tile(columns, grid.box, grid, whole, (0, 0, 0), seed)

    @classmethod
    def tile(
        cls,
        columns: Callable[[IntArray, IntArray], dict[str, FloatArray]],
        box: Box,
        like: Grid,
        core: Spans,
        halos: tuple[int, ...],
        seed: int,
    ) -> Canvas:
        """The part of a box's canvas that holds the `core` cells and the `halos` about them.

        `columns(x, y)` reads the box's fields at those indices.
        """
        places, indices, inner = [], [], []
        for cells, span, halo in zip(box.shape, core, halos, strict=True):
            total = padded_cells(cells, box.periodic)
            width = span.stop - span.start
            before = halo or (0 if box.periodic else REACH)
            length = next_fast_len(width + 2 * halo, real=True) if halo else total
            at = span.start - before + np.arange(length)
            mirrored = np.minimum(at % (2 * cells), (-1 - at) % (2 * cells))
            places.append(at % cells if box.periodic else mirrored)
            indices.append(at % total)
            inner.append(slice(before, before + width))
        fields = columns(places[0], places[1])
        if not box.periodic:
            fields = {name: values.take(places[2], axis=2) for name, values in fields.items()}
            if VELOCITY in fields:
                # A mirror reverses motion. The loop left `at` and `cells` on the z axis.
                fields[VELOCITY][..., at // cells % 2 == 1] *= -1
        cells_per_velocity = like.cosmology.length_per_velocity(like.redshift) / box.cell_size[2]
        return cls(fields, cells_per_velocity, seed, tuple(indices), tuple(inner))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the fields, with any padding."""
        return tuple(len(index) for index in self.indices)

    def noise(self, label: str, correlation: CompactFilter | None = None) -> FloatArray:
        """Gaussian noise, independent for each label, and white unless it is filtered."""
        noise = white_noise(stream_key(self.seed, label), self.indices)
        if self.antithetic:
            np.negative(noise, out=noise)
        return correlation(noise, out=noise) if correlation else noise
