"""Compare mocks with the simulation on whose dark matter they were painted."""

import dataclasses
import math
from collections.abc import Iterable
from itertools import chain, combinations_with_replacement

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError
from lyamap.core.fields import FieldKind
from lyamap.core.grid import (
    Grid,
    main_field,
    on_common_volume,
    require_fields,
    require_same_redshift,
)
from lyamap.core.machine import require_memory
from lyamap.numerics.threads import serial_blas
from lyamap.stats.binned import Binned
from lyamap.stats.bispectrum import bispectrum, triangles_by_angle
from lyamap.stats.distribution import pdf, value_edges
from lyamap.stats.power import PowerSpectrum, power_spectrum, require_same_mesh
from lyamap.stats.window import Window

BAND_EDGES = np.array([0.05, 0.35, 0.6, 1.0, 1.5, 2.0, 3.0])  # h/Mpc, for cells near 0.8 Mpc/h
TRIANGLE_SIDES = (0.4, 0.65, 0.9, 1.15, 1.4)
ANGLE_SIDES = ((0.4, 0.4), (0.4, 0.8), (0.8, 1.2))
POLES = ("monopole", "quadrupole", "hexadecapole")
CDF_POINTS = 4096
BYTES_PER_CELL = 56


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison(Binned):
    """One statistic against `x`, for the truth and for each mock (one row each)."""

    x: FloatArray
    truth: FloatArray
    mocks: FloatArray


@dataclasses.dataclass(frozen=True, eq=False)
class Validation:
    """The outcome of `validate`.

    `scores` holds the errors of the mocks' mean. Each is a single number, or has one value for each
    band between the `band_edges` in h/Mpc. `curves` holds the statistics in fine bins, and
    `example` is the first mock.
    """

    field: str
    truth: Grid = dataclasses.field(repr=False)
    example: Grid = dataclasses.field(repr=False)
    mocks: int
    truth_is_training_box: bool
    band_edges: FloatArray = dataclasses.field(repr=False)
    scores: dict[str, float | FloatArray] = dataclasses.field(repr=False)
    curves: dict[str, Comparison] = dataclasses.field(repr=False)


@serial_blas()
def validate(mocks: Grid | Iterable[Grid], truth: Grid, field: str | None = None) -> Validation:
    """Score mocks against the simulation on whose dark matter they were painted, cell for cell.

    Parameters
    ----------
    mocks
        One mock or several, with the truth's mesh and redshift. They are taken one at a time, so a
        generator saves memory.
    truth
        The simulation.
    field
        The name of the field to compare, by default the mocks' flux.

    Returns
    -------
    Validation
        Its `scores` hold fractional errors by name. Those of spectra have one value for each band
        between its `band_edges`, in h/Mpc. With two or more mocks, the scores include their scatter
        and their `randomness`, which is 1 when two mocks differ from each other as much as each
        does from the truth. `write_validation` writes the tables and figures.

    Examples
    --------
    >>> import lyamap
    >>> truth = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> rough = lyamap.evolve(box=25, cells=32, redshift=2, seed=1, solver="2lpt")
    >>> validation = lyamap.validate(rough, truth)
    >>> validation
    Validation(field='dm_density', mocks=1, truth_is_training_box=False)
    >>> validation.scores["monopole_error"].shape
    (6,)
    """
    remaining = iter([mocks] if isinstance(mocks, Grid) else mocks)
    example = next(remaining, None)
    if example is None:
        raise InputError("There are no mocks. Give at least one.")
    field = field or main_field(example.fields)
    size = BYTES_PER_CELL * truth.box.cells
    require_memory(f"Validating against {truth.source}", size, "Use a smaller box.")
    require_same_mesh(example, truth)
    example, truth = on_common_volume(example, truth)
    measure = _Measure(truth, field, [name for name in example.fields if name in truth])
    true = measure(truth)
    found = []
    total = np.zeros(truth.box.shape, np.float32)
    is_training_box = False
    for mock in chain([example], remaining):
        require_same_mesh(mock, truth)
        require_same_redshift(mock, truth)
        require_fields(mock.source, mock.fields, list(measure.edges))
        mock = on_common_volume(mock, truth)[0]
        found.append(measure(mock))
        total += mock.contrast(field)
        trained_on = str(mock.attributes.get("trained_on"))
        is_training_box |= any(truth.fingerprint(name) in trained_on for name in truth.fields)

    stats = {}
    for name, (x, values) in true.items():
        stats[name] = Comparison(x, values, np.array([one[name][1] for one in found]))
    curves = {name: stat for name, stat in stats.items() if not name.startswith(("band ", "cdf "))}
    mean_mock = PowerSpectrum.of(truth.box, total / len(found), window=Window.of(truth))
    bands = measure.bands
    scores = _scores(truth.kind(field), stats, mean_mock.multipoles(bands).monopole)
    return Validation(field, truth, example, len(found), is_training_box, bands, scores, curves)


class _Measure:
    """The statistics of one grid as (x, values), in bins that the truth sets."""

    def __init__(self, truth: Grid, field: str, shared: list[str]) -> None:
        self.truth = truth
        self.field = field
        if np.ptp(truth[field]) == 0:
            raise InputError(
                f"{truth.source}: {field} is the same everywhere. Use a truth that varies."
            )
        # The bands and the triangles follow the size of the cells, in factors of two.
        self.scale = 2.0 ** math.floor(math.log2(truth.box.nyquist / BAND_EDGES[-1]))
        self.bands = self.scale * BAND_EDGES
        sides = combinations_with_replacement(self.scale * np.array(TRIANGLE_SIDES), 3)
        self.triangles = np.array([(a, b, c) for a, b, c in sides if c <= a + b])
        self.edges = {
            name: value_edges(truth.kind(name), truth.known_values(name)) for name in shared
        }
        self.ranks = {}
        for name in shared:
            ordered = np.sort(truth.known_values(name), axis=None)
            self.ranks[name] = ordered[:: max(1, len(ordered) // CDF_POINTS)].copy()

    def __call__(self, grid: Grid) -> dict[str, tuple[FloatArray, FloatArray]]:
        own = power_spectrum(grid, self.field)
        cross = power_spectrum(grid, self.field, other=self.truth)
        stats = dict[str, tuple[FloatArray, FloatArray]]()
        stats["band mean"] = np.zeros(1), np.array([grid.mean(self.field)])
        for prefix, edges in (("", None), ("band ", self.bands)):
            poles = own.multipoles(edges)
            line = own.power_1d(edges)
            stats |= {prefix + name: (poles.k, getattr(poles, name)) for name in POLES}
            stats[prefix + "power_1d"] = line.k, line.power
            stats[prefix + "cross"] = poles.k, cross.multipoles(edges).monopole
        reduced = bispectrum(grid, self.triangles, self.field).reduced
        stats["band bispectrum"] = self.triangles, reduced
        for k1, k2 in self.scale * np.array(ANGLE_SIDES):
            result = bispectrum(grid, triangles_by_angle(k1, k2), self.field)
            stats[f"bispectrum k1 = {k1:g}, k2 = {k2:g} h/Mpc"] = result.angle, result.reduced
        for name, edges in self.edges.items():
            stats[f"pdf {name}"] = edges, pdf(grid, name, edges).density
            ordered = np.sort(grid.known_values(name), axis=None)
            below = np.searchsorted(ordered, self.ranks[name], "right")
            stats[f"cdf {name}"] = self.ranks[name], below / len(ordered)
        return stats


@np.errstate(divide="ignore", invalid="ignore")
def _scores(
    kind: FieldKind, stats: dict[str, Comparison], power_of_mean: FloatArray
) -> dict[str, float | FloatArray]:
    """The errors of the mocks. `power_of_mean` is the monopole of their mean field in each band."""
    mean = stats["band mean"]
    monopole = stats["band monopole"]
    reduced = stats["band bispectrum"]
    count = len(mean.mocks)
    scores: dict[str, float | FloatArray] = {}
    if kind.relative:
        scores["mean_error"] = float(mean.mocks.mean() / mean.truth[0] - 1)
    for name, stat in stats.items():
        if name.startswith("cdf "):
            distance = abs(stat.mocks.mean(axis=0) - stat.truth).max()
            scores[f"cdf_distance_{name.removeprefix('cdf ')}"] = float(distance)
    norm = np.linalg.norm(np.nan_to_num(reduced.truth))
    errors = np.nan_to_num(reduced.mocks - reduced.truth) / norm
    scores["bispectrum_error"] = float(np.linalg.norm(errors.mean(axis=0)))
    if count > 1:
        scores["bispectrum_scatter"] = float(np.linalg.norm(errors.std(axis=0, ddof=1)))
    for name in (*POLES, "power_1d"):
        stat = stats[f"band {name}"]
        errors = (stat.mocks - stat.truth) / (stat.truth if name == "power_1d" else monopole.truth)
        scores[f"{name}_error"] = errors.mean(axis=0)
        if count > 1:
            scores[f"{name}_scatter"] = errors.std(axis=0, ddof=1)
    power = monopole.mocks.mean(axis=0)
    cross = stats["band cross"].mocks.mean(axis=0)
    scores["correlation"] = cross / np.sqrt(power * monopole.truth)
    if count > 1:
        # The power of the difference of two mocks, over that of a mock's difference from the truth.
        between_mocks = 2 * count / (count - 1) * np.maximum(power - power_of_mean, 0)
        scores["randomness"] = between_mocks / (power + monopole.truth - 2 * cross)
    return scores
