"""A survey's forests by tile of sky, in memory while they fit and otherwise in temporary files."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import LyamapError
from lyamap.stats.forest_pixels import ForestPixels

LEVELS = 6  # of division into four, from a tile down to a place's own region


class PixelStore(ExitStack):
    """Keeps up to `budget` bytes of pixels in memory. Its file goes when it is closed."""

    def __init__(self, budget: float) -> None:
        super().__init__()
        self._room = budget
        self._pieces: dict[int, list[ForestPixels | int]] = defaultdict(list)
        self._places: dict[int, list[NDArray[Any]]] = defaultdict(list)
        self._file: IO[bytes] | None = None
        self.nearest, self.pixels = np.inf, 0

    def add(self, forests: ForestPixels) -> None:
        """Take in more forests."""
        self.nearest = forests.pixels["distance"].min(initial=self.nearest)
        self.pixels += len(forests.pixels)
        tiles = forests.places["region"] >> 2 * LEVELS
        for tile in np.unique(tiles).tolist():
            piece = forests.take(np.flatnonzero(tiles == tile))
            self._room -= piece.pixels.nbytes
            self._pieces[tile].append(piece if self._room > 0 else self._spill(piece))
            self._places[tile].append(piece.places)

    @property
    def tiles(self) -> list[int]:
        """The tiles that have forests, in order."""
        return sorted(self._places)

    def places(self, tile: int) -> NDArray[Any]:
        """The places of a tile's forests."""
        return np.concatenate(self._places[tile])

    def within(self, tiles: list[int], centre: FloatArray, chord: float) -> ForestPixels:
        """The forests of these tiles whose directions are within a `chord` of a `centre`."""
        pieces = (piece for tile in tiles for piece in self._read(tile))
        return ForestPixels.joined([piece.within(centre, chord) for piece in pieces])

    def _spill(self, piece: ForestPixels) -> int:
        try:
            self._file = self._file or self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            offset = self._file.seek(0, 2)
            for array in (piece.places, piece.starts, piece.pixels):
                np.save(self._file, array)
        except OSError as error:
            raise LyamapError(
                f"Could not keep the pixels in {tempfile.gettempdir()}: {error}.\n"
                "Set TMPDIR elsewhere, or raise `memory`."
            ) from error
        return offset

    def _read(self, tile: int) -> Iterator[ForestPixels]:
        for piece in self._pieces[tile]:
            if isinstance(piece, ForestPixels):
                yield piece
            elif self._file:
                self._file.seek(piece)
                yield ForestPixels(*(np.load(self._file) for _ in range(3)))
