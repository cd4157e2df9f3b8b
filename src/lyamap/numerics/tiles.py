"""Cut a box into tiles that each run its whole depth, so that no sightline is split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

from lyamap.core.errors import InputError

Spans = tuple[slice, ...]
MOST_TILES = 100_000
BLOCK_CELLS = 32  # along each side of the blocks in which a wide field is filled and stored


@dataclass(frozen=True)
class Tiling:
    """A box of `shape` cells, cut into `counts` tiles along x and y.

    Each tile is worked on with `halo` more cells on every side.
    """

    shape: tuple[int, ...]
    counts: tuple[int, int]
    halo: int

    @classmethod
    def within(
        cls,
        shape: tuple[int, ...],
        halo: int,
        cost: Callable[["Tiling"], float],
        budget: float,
        job: str,
    ) -> "Tiling":
        """About the fewest tiles for which the `cost` of any one, in bytes, fits the budget."""
        nx, ny = 1, 1
        while True:
            tiling = cls(shape, (nx, ny), halo)
            needed = cost(tiling)
            if needed <= budget:
                return tiling
            width_x, width_y = shape[0] / nx, shape[1] / ny
            if max(width_x, width_y) <= halo or nx * ny > MOST_TILES:
                raise InputError(
                    f"{job} needs {needed / 1e9:.3g} GB even in {nx * ny} tiles, but the budget is "
                    f"{budget / 1e9:.3g} GB.\nRaise `memory`, or use fewer cells."
                )
            if width_x >= width_y:
                nx += 1 + nx // 10
            else:
                ny += 1 + ny // 10

    @property
    def cores(self) -> list[Spans]:
        """The cells that each tile fills."""

        def cut(axis: int) -> list[slice]:
            cells, count = self.shape[axis], self.counts[axis]
            return [slice(cells * n // count, cells * (n + 1) // count) for n in range(count)]

        return list(product(cut(0), cut(1), [slice(0, self.shape[2])]))

    @property
    def halos(self) -> tuple[int, ...]:
        """The halo along each axis. One that is not cut has none."""
        return tuple(self.halo if count > 1 else 0 for count in (*self.counts, 1))

    @property
    def largest(self) -> tuple[int, ...]:
        """The shape of the largest tile, with its halo."""
        parts = zip(self.shape, (*self.counts, 1), self.halos, strict=True)
        return tuple(-(-cells // count) + 2 * halo for cells, count, halo in parts)

    def padded(self, core: Spans) -> Spans:
        """A tile with as much of its halo as lies in the box."""
        parts = zip(core, self.halos, self.shape, strict=True)
        return tuple(
            slice(max(span.start - halo, 0), min(span.stop + halo, cells))
            for span, halo, cells in parts
        )

    def attributes(self) -> dict[str, Sequence[int]]:
        """The layout, as a file records it."""
        return {"tiles": (*self.counts, 1), "tile_halo": self.halos}
