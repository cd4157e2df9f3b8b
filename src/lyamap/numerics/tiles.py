"""Cut a box into tiles. By default each runs its whole depth, so that no sightline is split."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

from lyamap.core.errors import InputError

Spans = tuple[slice, ...]
MOST_TILES = 100_000
BLOCK_CELLS = 32  # along each side of the blocks in which a wide field is filled and stored


def lengths(spans: Spans) -> tuple[int, ...]:
    """The shape of a block of cells."""
    return tuple(span.stop - span.start for span in spans)


def inside(spans: Spans, outer: Spans) -> Spans:
    """A block of cells, counted from the corner of a block that holds it."""
    parts = zip(spans, outer, strict=True)
    return tuple(slice(span.start - first.start, span.stop - first.start) for span, first in parts)


@dataclass(frozen=True)
class Tiling:
    """A box of `shape` cells, cut into `counts` tiles along x, y and perhaps z.

    Each tile is worked on with `halo` more cells on every side.
    """

    shape: tuple[int, ...]
    counts: tuple[int, ...]
    halo: int

    @classmethod
    def within(
        cls,
        shape: tuple[int, ...],
        halo: int,
        cost: Callable[[Tiling], float],
        budget: float,
        job: str,
        axes: int = 2,
    ) -> Tiling:
        """About the fewest tiles for which the `cost` of any one, in bytes, fits the budget.

        Only the first so many `axes` are cut.
        """
        counts = [1] * axes
        while True:
            tiling = cls(shape, tuple(counts), halo)
            needed = cost(tiling)
            if needed <= budget:
                return tiling
            widths = [cells / count for cells, count in zip(shape, counts, strict=False)]
            if max(widths) <= max(halo, 2) or math.prod(counts) > MOST_TILES:
                raise InputError(
                    f"{job} needs {needed / 1e9:.3g} GB even in {math.prod(counts)} tiles, but the "
                    f"budget is {budget / 1e9:.3g} GB.\nRaise `memory`, or use fewer cells."
                )
            widest = widths.index(max(widths))
            counts[widest] += 1 + counts[widest] // 10

    @property
    def cuts(self) -> tuple[int, ...]:
        """The number of tiles along each of the three axes."""
        return (*self.counts, 1)[:3]

    @property
    def cores(self) -> list[Spans]:
        """The cells that each tile fills."""

        def cut(axis: int) -> list[slice]:
            cells, count = self.shape[axis], self.cuts[axis]
            return [slice(cells * n // count, cells * (n + 1) // count) for n in range(count)]

        return list(product(cut(0), cut(1), cut(2)))

    @property
    def halos(self) -> tuple[int, ...]:
        """The halo along each axis. One that is not cut has none."""
        return tuple(self.halo if count > 1 else 0 for count in self.cuts)

    @property
    def largest(self) -> tuple[int, ...]:
        """The shape of the largest tile, with its halo."""
        parts = zip(self.shape, self.cuts, self.halos, strict=True)
        return tuple(-(-cells // count) + 2 * halo for cells, count, halo in parts)

    def wrapped(self, core: Spans) -> Spans:
        """A tile with all of its halo, which may run past the faces of a periodic box."""
        parts = zip(core, self.halos, strict=True)
        return tuple(slice(span.start - halo, span.stop + halo) for span, halo in parts)

    def padded(self, core: Spans) -> Spans:
        """A tile with as much of its halo as lies in the box."""
        parts = zip(core, self.halos, self.shape, strict=True)
        return tuple(
            slice(max(span.start - halo, 0), min(span.stop + halo, cells))
            for span, halo, cells in parts
        )

    def attributes(self) -> dict[str, Sequence[int]]:
        """The layout, as a file records it."""
        return {"tiles": self.cuts, "tile_halo": self.halos}
