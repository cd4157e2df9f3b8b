"""Gather from a mesh, or from the sightlines, at the pixels, and scatter back.

The array API has neither, so this is the only part of the solvers that depends on the library.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lyamap.core.arrays import Array, FloatArray, IntArray, Namespace
from lyamap.numerics.threads import compiled, over_range

DEVICE_ENTRIES = 2**21  # pairs of a pixel and a node that a GPU works on at once


def spline_weights(fraction: FloatArray, order: int) -> FloatArray:
    """B-spline weights of `order` nodes, for points `fraction` past the lower middle node."""
    coefficients = np.ones((1, 1))  # [power of the fraction, node], by the Cox-de Boor recursion
    for degree in range(1, order):
        node = np.arange(degree + 1)
        rising = np.pad(coefficients, ((0, 1), (1, 0)))
        falling = np.pad(coefficients, ((0, 1), (0, 1)))
        times_fraction = np.roll(rising - falling, 1, 0)
        coefficients = ((degree - node) * rising + (node + 1) * falling + times_fraction) / degree
    return np.polynomial.polynomial.polyvander(fraction, order - 1) @ coefficients


class Stencil(NamedTuple):
    """Pixels in runs that share one transverse position, and so one set of transverse weights."""

    runs: IntArray  # rows of first pixel, last pixel + 1, first node in the flat mesh, nodes in z
    across: FloatArray  # (runs, 2, order)
    offset: IntArray  # each pixel's first node along z, from its run's first
    along: FloatArray  # (pixels, order)
    plane: int
    row: int


class PixelOperator:
    """Spline interpolation from a mesh to the pixels, and its transpose.

    The `order` is even, and 2 is trilinear. `position` is (pixels, 3), in cells from the first
    node. Points are moved inside if the spline would leave the mesh.
    """

    def __init__(
        self,
        position: FloatArray,
        shape: tuple[int, ...],
        order: int,
        xp: Namespace = np,
        dtype: str = "float32",
    ) -> None:
        if min(shape) < order:
            raise ValueError(f"a mesh of {shape} nodes cannot hold a spline of order {order}")
        self.shape, self.xp, self.dtype = shape, xp, dtype
        x, y, z = position.T
        depth, along = spline(z, shape[2], order)
        ends_run = (x[1:] != x[:-1]) | (y[1:] != y[:-1]) | (abs(np.diff(depth)) > order)
        first = np.flatnonzero(np.append(True, ends_run))
        del ends_run
        last = np.append(first[1:], len(z))
        near, far = np.minimum.reduceat(depth, first), np.maximum.reduceat(depth, first)
        i, x_weights = spline(x[first], shape[0], order)
        j, y_weights = spline(y[first], shape[1], order)
        runs = np.column_stack(
            [first, last, np.ravel_multi_index((i, j, near), shape), far - near + order]
        )
        by_slab = np.argsort(i // order * shape[1] + j, kind="stable")
        starts = np.searchsorted(i[by_slab] // order, np.arange(i.max() // order + 2))
        self._slabs = np.stack([starts[:-1], starts[1:]], axis=1)
        self._stencil = Stencil(
            runs[by_slab].astype(np.uint64),
            np.stack([x_weights, y_weights], axis=1, dtype=dtype)[by_slab],
            (depth - near.repeat(last - first)).astype(np.uint64),
            along.astype(dtype, copy=False),
            shape[1] * shape[2],
            shape[2],
        )
        self._gather, self._scatter = _kernels(order)

    def gather(self, mesh: Array) -> Array:
        """The mesh's value at each pixel."""
        values = np.empty(len(self._stencil.along), self.dtype)
        flat = np.from_dlpack(mesh).ravel()
        over_range(self._gather, len(self._stencil.runs), self._stencil, flat, values)
        return self.xp.asarray(values)

    def scatter(self, values: Array, out: Array | None = None) -> Array:
        """The mesh on which each pixel's value has been spread, which may reuse `out`."""
        mesh = out if isinstance(out, np.ndarray) else np.empty(self.shape, self.dtype)
        mesh.fill(0)
        values = np.from_dlpack(values)
        # Slabs two apart share no node, so the even ones can scatter at once, and then the odd.
        for slabs in (self._slabs[::2].copy(), self._slabs[1::2].copy()):
            over_range(self._scatter, len(slabs), slabs, self._stencil, values, mesh.ravel())
        return self.xp.asarray(mesh)


class DevicePixelOperator:
    """`PixelOperator` for a GPU library with NumPy's indexing and `bincount`, such as CuPy."""

    def __init__(
        self,
        position: FloatArray,
        shape: tuple[int, ...],
        order: int,
        xp: Namespace = np,
        dtype: str = "float32",
    ) -> None:
        self.shape, self.xp, self.dtype = shape, xp, dtype
        splines = [spline(at, nodes, order) for at, nodes in zip(position.T, shape, strict=True)]
        self._weights = [xp.asarray(weights.astype(dtype)) for _, weights in splines]
        self._first = xp.asarray(np.ravel_multi_index([first for first, _ in splines], shape))
        cube = np.indices((order,) * 3).reshape(3, -1)
        self._offsets = xp.asarray(np.ravel_multi_index(tuple(cube), shape))

    def _pieces(self) -> Iterator[tuple[slice, Array, Array]]:
        """Some pixels at a time, with their nodes and weights. All at once would fill a GPU."""
        step = DEVICE_ENTRIES // len(self._offsets)
        for start in range(0, len(self._first), step):
            pixels = slice(start, start + step)
            x, y, z = (weights[pixels] for weights in self._weights)
            nodes = self._first[pixels, None] + self._offsets
            weights = x[:, :, None, None] * y[:, None, :, None] * z[:, None, None, :]
            yield pixels, nodes, weights.reshape(nodes.shape)

    def gather(self, mesh: Array) -> Array:
        """The mesh's value at each pixel."""
        flat = mesh.ravel()
        parts = [(flat[nodes] * weights).sum(axis=1) for _, nodes, weights in self._pieces()]
        return self.xp.concatenate(parts)

    def scatter(self, values: Array, out: Array | None = None) -> Array:
        """The mesh on which each pixel's value has been spread, which may reuse `out`."""
        total = self.xp.zeros(math.prod(self.shape), self.dtype)
        for pixels, nodes, weights in self._pieces():
            self.xp.add.at(total, nodes.ravel(), (weights * values[pixels, None]).ravel())
        return total.reshape(self.shape)


def pixel_operator(
    position: FloatArray,
    shape: tuple[int, ...],
    order: int,
    xp: Namespace = np,
    dtype: str = "float32",
) -> PixelOperator | DevicePixelOperator:
    """The operator that suits the array library."""
    operator = DevicePixelOperator if on_device(xp) else PixelOperator
    return operator(position, shape, order, xp, dtype)


class LineOperator:
    """Sums over the pixels that share a number, such as that of their sightline."""

    def __init__(self, line: IntArray, xp: Namespace = np) -> None:
        self.xp = xp
        self._library = xp if on_device(xp) else np
        self._line = self._library.asarray(line)

    def totals(self, values: Array) -> Array:
        """At each pixel, the sum over its sightline."""
        return self.spread(self.sums(values))

    def sums(self, values: Array, count: int = 0) -> Array:
        """The sum for each number, of which there are at least `count`."""
        values = self._own(values)
        sums = self._library.bincount(self._line, values, count)
        return self.xp.asarray(sums.astype(values.dtype))

    def spread(self, sums: Array) -> Array:
        """At each pixel, the value for its number."""
        return self.xp.asarray(self._own(sums)[self._line])

    def _own(self, values: Array) -> Array:
        return self._library.asarray(values) if on_device(self.xp) else np.from_dlpack(values)


def on_device(xp: Namespace) -> bool:
    """Whether a library has its own indexed sums. The others' arrays are within NumPy's reach."""
    return xp is not np and hasattr(xp, "bincount")


def spline(position: FloatArray, nodes: int, order: int) -> tuple[IntArray, FloatArray]:
    """The first node that each point touches along one axis, and the weights from there on."""
    position = np.clip(position - (order // 2 - 1), 0, nodes - order + 1)
    first = np.minimum(position.astype(np.int64), nodes - order)
    return first, spline_weights(position - first, order)


@functools.cache
def _kernels(order: int) -> tuple[Callable[..., None], Callable[..., None]]:
    """Kernels with the order fixed at compile time, so that their loops over it unroll.

    To gather, a run's columns of the mesh are summed into one line, which its pixels then read.
    Scattering does the reverse.
    """

    @compiled
    def gather(
        start: int, stop: int, stencil: Stencil, mesh: FloatArray, values: FloatArray
    ) -> None:
        runs, across, offset, along, plane, row = stencil
        line = np.empty(row, mesh.dtype)
        for run in range(start, stop):
            for k in range(runs[run, 3]):
                line[k] = 0
            for i in range(order):
                first = runs[run, 2] + np.uint64(i * plane)
                for k in range(runs[run, 3]):
                    total = across[run, 1, 0] * mesh[first + k]
                    for j in range(1, order):
                        total += across[run, 1, j] * mesh[first + k + np.uint64(j * row)]
                    line[k] += across[run, 0, i] * total
            for pixel in range(runs[run, 0], runs[run, 1]):
                total = along[pixel, 0] * line[offset[pixel]]
                for n in range(1, order):
                    total += along[pixel, n] * line[offset[pixel] + np.uint64(n)]
                values[pixel] = total

    @compiled
    def scatter(
        start: int,
        stop: int,
        slabs: IntArray,
        stencil: Stencil,
        values: FloatArray,
        mesh: FloatArray,
    ) -> None:
        runs, across, offset, along, plane, row = stencil
        line = np.empty(row, mesh.dtype)
        for slab in range(start, stop):
            for run in range(slabs[slab, 0], slabs[slab, 1]):
                pixel = runs[run, 0]
                if runs[run, 1] - pixel == 1:  # as on an oblique sightline; these loops unroll
                    for i in range(order):
                        for j in range(order):
                            first = runs[run, 2] + np.uint64(i * plane + j * row)
                            total = across[run, 0, i] * across[run, 1, j] * values[pixel]
                            for n in range(order):
                                mesh[first + np.uint64(n)] += along[pixel, n] * total
                    continue
                for k in range(runs[run, 3]):
                    line[k] = 0
                for pixel in range(runs[run, 0], runs[run, 1]):
                    for n in range(order):
                        line[offset[pixel] + np.uint64(n)] += along[pixel, n] * values[pixel]
                for i in range(order):
                    first = runs[run, 2] + np.uint64(i * plane)
                    for k in range(runs[run, 3]):
                        total = across[run, 0, i] * line[k]
                        for j in range(order):
                            mesh[first + k + np.uint64(j * row)] += across[run, 1, j] * total

    return gather, scatter
