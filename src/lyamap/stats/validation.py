"""Compare mocks with the simulation on whose dark matter they were painted."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, combinations_with_replacement

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError
from lyamap.core.fields import FieldKind
from lyamap.core.grid import Grid, main_field, on_common_volume, require_same_redshift
from lyamap.core.machine import require_memory
from lyamap.numerics.threads import serial_blas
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


@dataclass(frozen=True, eq=False)
class Comparison:
    """One statistic against `x`, for the truth and for each mock (one row each)."""

    x: FloatArray
    truth: FloatArray
    mocks: FloatArray


@dataclass(frozen=True, eq=False)
class Validation:
    """The outcome of `validate`.

    `scores` holds errors of the mocks' mean, as single numbers or one for each band between `band_edges` (h/Mpc).
    `curves` holds the statistics in fine bins, and `example` is the first mock.
    """

    field: str
    truth: Grid
    example: Grid
    mocks: int
    truth_is_training_box: bool
    band_edges: FloatArray
    scores: dict[str, float | FloatArray]
    curves: dict[str, Comparison]


@serial_blas()
def validate(mocks: Grid | Iterable[Grid], truth: Grid, field: str | None = None) -> Validation:
    """Score mocks against the truth, cell for cell. Mocks are taken one at a time, so a generator saves memory.

    `field` is by default the mocks' flux. With two or more mocks the scores include their scatter and randomness.
    Errors are fractions, in bands of h/Mpc.
    """
    remaining = iter([mocks] if isinstance(mocks, Grid) else mocks)
    if (example := next(remaining, None)) is None:
        raise InputError("There are no mocks. Give at least one.")
    field = field or main_field(example.fields)
    require_memory(
        f"Validating against {truth.source}", BYTES_PER_CELL * truth.box.cells, "Use a smaller box."
    )
    require_same_mesh(example, truth)
    example, truth = on_common_volume(example, truth)
    measure = _Measure(truth, field, [name for name in example.fields if name in truth])
    true, found, total, trained = measure(truth), [], np.zeros(truth.box.shape, np.float32), False
    for mock in chain([example], remaining):
        require_same_mesh(mock, truth)
        require_same_redshift(mock, truth)
        mock = on_common_volume(mock, truth)[0]
        found.append(measure(mock))
        total += mock.contrast(field)
        trained |= any(
            truth.fingerprint(name) in str(mock.attributes.get("trained_on"))
            for name in truth.fields
        )
    stats = {
        name: Comparison(*true[name], np.array([one[name][1] for one in found])) for name in true
    }
    mean_power = (
        PowerSpectrum.of(truth.box, total / len(found), window=Window.of(truth))
        .multipoles(measure.bands)
        .monopole
    )
    curves = {name: stat for name, stat in stats.items() if not name.startswith(("band ", "cdf "))}
    return Validation(
        field,
        truth,
        example,
        len(found),
        trained,
        measure.bands,
        _scores(truth.kind(field), stats, mean_power),
        curves,
    )


class _Measure:
    """The statistics of one grid as (x, values), in bins that the truth sets."""

    def __init__(self, truth: Grid, field: str, shared: list[str]) -> None:
        self.truth, self.field = truth, field
        if np.ptp(truth[field]) == 0:
            raise InputError(
                f"{truth.source}: {field} is the same everywhere. Use a truth that varies."
            )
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
        own, cross = (
            power_spectrum(grid, self.field),
            power_spectrum(grid, self.field, other=self.truth),
        )
        stats = dict[str, tuple[FloatArray, FloatArray]]()
        stats["band mean"] = np.zeros(1), np.array([grid.mean(self.field)])
        for prefix, edges in (("", None), ("band ", self.bands)):
            poles, line = own.multipoles(edges), own.power_1d(edges)
            stats |= {prefix + name: (poles.k, getattr(poles, name)) for name in POLES}
            stats[prefix + "power_1d"] = line.k, line.power
            stats[prefix + "cross"] = poles.k, cross.multipoles(edges).monopole
        stats["band bispectrum"] = (
            self.triangles,
            bispectrum(grid, self.triangles, self.field).reduced,
        )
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
    kind: FieldKind, stats: dict[str, Comparison], mean_power: FloatArray
) -> dict[str, float | FloatArray]:
    mean, monopole, shapes = stats["band mean"], stats["band monopole"], stats["band bispectrum"]
    count, scores = len(mean.mocks), dict[str, float | FloatArray]()
    if kind.relative:
        scores["mean_error"] = float(mean.mocks.mean() / mean.truth[0] - 1)
    for name, stat in stats.items():
        if name.startswith("cdf "):
            scores[f"cdf_distance_{name[4:]}"] = float(
                abs(stat.mocks.mean(axis=0) - stat.truth).max()
            )
    errors = np.nan_to_num(shapes.mocks - shapes.truth) / np.linalg.norm(
        np.nan_to_num(shapes.truth)
    )
    scores["bispectrum_error"] = float(np.linalg.norm(errors.mean(axis=0)))
    if count > 1:
        scores["bispectrum_scatter"] = float(np.linalg.norm(errors.std(axis=0, ddof=1)))
    for name in (*POLES, "power_1d"):
        stat = stats[f"band {name}"]
        errors = (stat.mocks - stat.truth) / (stat.truth if name == "power_1d" else monopole.truth)
        scores[f"{name}_error"] = errors.mean(axis=0)
        if count > 1:
            scores[f"{name}_scatter"] = errors.std(axis=0, ddof=1)
    power, cross = monopole.mocks.mean(axis=0), stats["band cross"].mocks.mean(axis=0)
    scores["correlation"] = cross / np.sqrt(power * monopole.truth)
    if count > 1:
        between = 2 * count / (count - 1) * np.maximum(power - mean_power, 0)
        scores["randomness"] = between / (power + monopole.truth - 2 * cross)
    return scores
