"""The T-web: classes from the eigenvalues of the tidal tensor k_i k_j delta(k) / k^2."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import fft

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid, main_field
from lyamap.core.machine import require_memory
from lyamap.numerics import fourier
from lyamap.numerics.threads import by_planes, thread_count
from lyamap.structure.eigen import COMPONENTS, diagonalise
from lyamap.structure.fields import filled_contrast, is_flux, require_smoothing, smallest_scale

VOID_FRACTION = 0.22
CLASSES = ("void", "sheet", "filament", "node")
CUT = 5.5  # k sigma beyond which smoothing leaves less than 3e-7 of a mode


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
    reverse = is_flux(grid, field)
    smoothing_sigma = smallest_scale(box) if smoothing_sigma is None else smoothing_sigma
    require_smoothing(smoothing_sigma, box)
    if threshold is not None and (void_fraction is not None or not math.isfinite(threshold)):
        raise InputError(
            f"The threshold is {threshold:g}. "
            "Give either a finite `threshold` or a `void_fraction`."
        )
    fraction = VOID_FRACTION if void_fraction is None else void_fraction
    if not 0 < fraction < 1:
        raise InputError(f"void_fraction is {fraction:g}. Give a fraction between 0 and 1.")
    bytes_per_cell = 76 if eigenvectors else 44
    require_memory(f"The web of {grid.source}", bytes_per_cell * box.cells, "Use larger cells.")

    tidal_tensor = _periodic_tensor if box.periodic else _mirrored_tensor
    tensor = tidal_tensor(filled_contrast(grid, field), box, smoothing_sigma)
    values, vectors = diagonalise(list(tensor), eigenvectors)
    if threshold is None:
        # A cell is a void by its largest eigenvalue in a density, and by its smallest in flux.
        deciding = values[2 if reverse else 0].ravel()
        deciding = deciding if grid.known is None else deciding[grid.known.ravel()]
        rank = int((1 - fraction if reverse else fraction) * len(deciding))
        threshold = float(np.partition(deciding, rank)[rank])

    def classify(*eigenvalues: FloatArray) -> FloatArray:
        collapsing = [one <= threshold if reverse else one > threshold for one in eigenvalues]
        return np.sum(collapsing, axis=0, dtype=np.uint8)

    fields = {"web_class": by_planes(classify, *values)}
    if "constrained" in grid:
        fields["constrained"] = grid["constrained"]
    if eigenvalues:
        fields |= {f"web_eigenvalue_{rank + 1}": one for rank, one in enumerate(values)}
    if vectors is not None:
        for rank, axis in np.ndindex(3, 3):
            fields[f"web_eigenvector_{rank + 1}_{'xyz'[axis]}"] = vectors[rank, axis]
    settings = {"field": field, "smoothing_sigma": smoothing_sigma, "threshold": threshold}
    kinds = {name: "number" for name in fields if name not in ("web_class", "constrained")}
    return Grid.made_from(grid, box, fields, {"settings": settings}, "The web", kinds)


def _green(k: tuple[FloatArray, ...], sigma: float) -> FloatArray:
    """Gaussian smoothing over k^2, and 0 for the mean."""
    squared = k[0] ** 2 + k[1] ** 2 + k[2] ** 2
    squared[0, 0, 0] = np.inf
    return math.prod(np.exp(-0.5 * (sigma * axis) ** 2) for axis in k) / squared


def _periodic_tensor(contrast: FloatArray, box: Box, sigma: float) -> Iterator[FloatArray]:
    """The tidal tensor's components one at a time, in the order of `COMPONENTS`."""
    frequencies = [fft.fftfreq(box.shape[0]), fft.fftfreq(box.shape[1]), fft.rfftfreq(box.shape[2])]
    wavenumbers = (2 * np.pi * f / cell for f, cell in zip(frequencies, box.cell_size, strict=True))
    k = np.ix_(*(axis.astype(np.float32) for axis in wavenumbers))
    kept = slice(int(np.sum(k[2] * sigma < CUT)))
    k = (k[0], k[1], k[2][..., kept])
    potential = fourier.forward(contrast)[..., kept] * _green(k, sigma)
    # A wave at the Nyquist frequency has no sign, so its first derivative is 0.
    odd = [
        np.where(abs(f) < 0.5, 1, 0)[: axis.size].reshape(axis.shape) * axis
        for f, axis in zip(frequencies, k, strict=True)
    ]
    for i, j in COMPONENTS:
        second_derivative = (k[i] ** 2 if i == j else odd[i] * odd[j]).astype(np.float32)
        yield fourier.inverse(potential * second_derivative, box.shape)


def _mirrored_tensor(contrast: FloatArray, box: Box, sigma: float) -> Iterator[FloatArray]:
    """The same between mirrored faces.

    The field is then a cosine series, which one derivative along an axis turns into a sine series.
    """
    workers = thread_count()
    k: list[FloatArray] = []
    potential = contrast
    for axis in (2, 1, 0):
        wavenumbers = (np.arange(box.shape[axis]) * np.pi / box.size[axis]).astype(np.float32)
        k.insert(0, wavenumbers[wavenumbers * sigma < CUT])
        potential = fft.dct(potential, axis=axis, workers=workers).take(np.arange(len(k[0])), axis)
    mesh = np.ix_(*k)
    potential *= _green(mesh, sigma)
    for i, j in COMPONENTS:
        component = potential * ((1 if i == j else -1) * mesh[i] * mesh[j])
        for axis, cells in enumerate(box.shape):
            inverse = fft.idct
            if i != j and axis in (i, j):
                # The sine series starts at the first wavenumber above 0. The term at 0, which is
                # zero, is rolled round to pad its end.
                component = np.roll(component, -1, axis)
                inverse = fft.idst
            component = inverse(component, n=cells, axis=axis, overwrite_x=True, workers=workers)
        yield np.ascontiguousarray(component)
