"""Flux along any path through a grid, at the mean flux of each point's own redshift."""

from dataclasses import dataclass, replace

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid
from lyamap.forest.fits import MEAN_FLUX_LAW, observed_mean_flux
from lyamap.numerics.random import AXIS_BITS, stream_key, white_noise
from lyamap.numerics.threads import in_threads, thread_count
from lyamap.survey.pipeline import Spectra

POWERS = np.geomspace(1e-3, 1e3, 241)
LEVELS = 2000
FADE = 3  # cells


@dataclass(frozen=True)
class Mosaic:
    """Space filled with copies of a periodic box, each shifted, turned and mirrored at random.

    Plain repetition would show a sightline the same structure again at a lag of one box, and fake a
    peak in the correlation function. The copy at the origin is the box itself, and `key` seeds the
    others.
    """

    box: Box
    key: int

    def __call__(self, field: FloatArray, position: FloatArray, odd: bool = False) -> FloatArray:
        """A field at positions in Mpc/h. An `odd` one, like the z velocity, flips in a mirror."""
        tile = np.floor(position / self.box.size).astype(np.int64)
        values = self._in_tiles(field, position, tile, odd)
        # A sudden change of copy would add small-scale power, so each fades into the next in depth.
        side = self.box.size[2]
        fade = FADE * self.box.cell_size[2]
        depth = position[:, 2] - tile[:, 2] * side
        share = np.maximum(0.5 - depth / fade, 0.5 - (side - depth) / fade)
        near = np.flatnonzero(share > 0)
        neighbour = tile[near]
        neighbour[:, 2] += np.where(depth[near] < side / 2, -1, 1)
        beyond = self._in_tiles(field, position[near], neighbour, odd)
        values[near] += share[near] * (beyond - values[near])
        return values

    def _in_tiles(
        self, field: FloatArray, position: FloatArray, tile: IntArray, odd: bool
    ) -> FloatArray:
        from scipy.special import ndtr

        if len(tile) == 0:
            return np.zeros(0, field.dtype)
        low = tile.min(axis=0)
        indices = [
            np.arange(first, last + 1) % 2**AXIS_BITS
            for first, last in zip(low, tile.max(axis=0), strict=True)
        ]
        # Each copy has seven uniform numbers: three for its shift, three for mirrors, one to turn.
        normal = [white_noise(stream_key(self.key, f"tile {n}"), indices) for n in range(7)]
        draws = ndtr(np.stack(normal, axis=-1))
        draws[np.ix_(*(index == 0 for index in indices))] = 0
        shift, mirror, turn = np.split(draws[tuple((tile - low).T)], [3, 6], axis=1)
        sign = np.where(mirror < 0.5, 1, -1)
        inside = sign * (position - tile * self.box.size)
        turned = turn[:, 0] > 0.5
        if self.box.size[0] == self.box.size[1]:
            inside[turned, :2] = inside[turned, 1::-1]
        values = sample(self.box, field, inside + shift * self.box.size)
        return values * sign[:, 2].astype(values.dtype) if odd else values


def sample(box: Box, field: FloatArray, position: FloatArray) -> FloatArray:
    """A field at positions in Mpc/h, by trilinear interpolation. A periodic box wraps."""
    from scipy.ndimage import map_coordinates

    def part(points: FloatArray) -> FloatArray:
        cells = box.in_cells(points)
        if box.periodic:
            cells = cells % box.shape
        mode = "grid-wrap" if box.periodic else "nearest"
        return map_coordinates(field, cells.T, order=1, mode=mode, prefilter=False)

    return np.concatenate(in_threads(part, np.array_split(position, thread_count())))


def columns(box: Box, field: FloatArray, where: FloatArray) -> FloatArray:
    """A field along whole lines of sight at transverse positions, much quicker than by `sample`."""
    lower, fraction = np.divmod(where / box.cell_size[:2] - 0.5, 1)
    face = np.array(box.shape[:2])
    skewers = np.zeros((len(where), box.shape[2]))
    for corner in np.ndindex(2, 2):
        index = lower.astype(int) + corner
        x, y = (index % face if box.periodic else index.clip(0, face - 1)).T
        weight = np.where(corner, fraction, 1 - fraction).prod(axis=1)
        skewers += weight[:, None] * field[x, y]
    return skewers


class MeanFluxScaling:
    """Scales the optical depth of a grid's skewers, so that their mean flux follows a `law`."""

    def __init__(self, grid: Grid, field: str, law: tuple[float, float] = MEAN_FLUX_LAW) -> None:
        points = np.random.default_rng(0).random((200 * LEVELS, 3)) * grid.box.size
        ordered = np.sort(sample(grid.box, grid[field], points))
        levels = ordered.reshape(LEVELS, -1).mean(axis=1, dtype=float).clip(0, 1)
        self.means = np.mean(levels ** POWERS[:, None], axis=1)
        self.source = grid.source
        self.law = law

    def __call__(self, spectra: Spectra) -> Spectra:
        assert spectra.redshift is not None
        with np.errstate(over="ignore"):
            wanted = observed_mean_flux(spectra.redshift, self.law)
        if not self.means[-1] <= wanted.min() <= wanted.max() <= self.means[0]:
            raise InputError(
                f"The flux in {self.source} cannot be scaled to the mean at redshifts "
                f"{spectra.redshift.min():.3g} to {spectra.redshift.max():.3g}.\n"
                "Use a flux that varies, from a redshift near these."
            )
        powers = np.exp(np.interp(-wanted, -self.means, np.log(POWERS))).astype(np.float32)
        return replace(spectra, flux=spectra.flux.clip(0, 1) ** powers)
