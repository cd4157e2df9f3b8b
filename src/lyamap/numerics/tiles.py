"""Cut a box into tiles that each run its whole depth, so that no sightline is split."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

from lyamap.core.errors import InputError

Spans = tuple[slice, ...]
MOST_TILES = 100_000


@dataclass(frozen=True)
class Tiling:
    """`counts` tiles along x and y of a box of `shape` cells, each worked on with `halo` more cells on every side."""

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
        """The tiling with about the fewest tiles for which the `cost` of any one, in bytes, fits the budget."""
        counts = (1, 1)
        while (needed := cost(tiling := cls(shape, counts, halo))) > budget:
            widths = [cells / count for cells, count in zip(shape, counts, strict=False)]
            if max(widths) <= halo or math.prod(counts) > MOST_TILES:
                raise InputError(
                    f"{job} needs {needed / 1e9:.3g} GB even in {math.prod(counts)} tiles, but the budget is "
                    f"{budget / 1e9:.3g} GB.\nRaise `memory`, or use fewer cells."
                )
            more = [count + 1 + count // 10 for count in counts]
            counts = (more[0], counts[1]) if widths[0] >= widths[1] else (counts[0], more[1])
        return tiling

    @property
    def cores(self) -> list[Spans]:
        """The cells that each tile fills."""
        edges = [
            [cells * n // count for n in range(count + 1)]
            for cells, count in zip(self.shape, self.counts, strict=False)
        ]
        return [
            (slice(*x), slice(*y), slice(0, self.shape[2]))
            for x, y in product(*map(pairwise, edges))
        ]

    @property
    def halos(self) -> tuple[int, ...]:
        """The halo along each axis. One that is not cut has none."""
        return (*(self.halo * (count > 1) for count in self.counts), 0)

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
