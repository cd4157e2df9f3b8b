"""Compare two fields, or their webs, from sums over a few planes at a time."""

from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import Array, FloatArray
from lyamap.core.grid import Grid
from lyamap.structure.eigen import diagonalise
from lyamap.structure.tidal import Tensor, TidalField, over_tensors
from lyamap.structure.web import VOID_FRACTION, WebRule

COSINE_EDGES = np.linspace(0, 1, 11)
SLABS = 6


def products(true: FloatArray, found: FloatArray) -> FloatArray:
    """The sums of the products of 1, the true values, the found ones and their difference."""
    rows = np.ones((4, true.size))
    rows[1], rows[2] = true.ravel(), found.ravel()
    rows[3] = rows[2] - rows[1]
    return rows @ rows.T


def regression(sums: FloatArray) -> tuple[float, float, float]:
    """The Pearson correlation, the slope and the rms error, from the sum of some `products`."""
    means = sums / sums[0, 0]
    covariance = means - np.outer(means[0], means[0])
    pearson = np.clip(covariance[1, 2] / np.sqrt(covariance[1, 1] * covariance[2, 2]), -1, 1)
    return float(pearson), float(covariance[1, 2] / covariance[1, 1]), float(np.sqrt(means[3, 3]))


@dataclass(frozen=True, eq=False)
class WebComparison:
    """Two webs, the truth's first, and how alike they are in the constrained cells.

    `counts[i, j]` is the number of cells of true class i that are found in class j. The others
    have an entry for each eigenvalue, as in a `Score`.
    """

    webs: tuple[Grid, Grid]
    counts: FloatArray
    eigenvalue_correlation: FloatArray
    alignment: FloatArray
    alignment_pdf: FloatArray


def compare_webs(true_rule: WebRule, found_rule: WebRule) -> WebComparison:
    """Compare the webs of two grids with the same mesh and constrained cells."""
    rules = true_rule, found_rule
    box, known = true_rule.grid.box, true_rule.grid.known
    fields = [rule.tidal_field() for rule in rules]
    thresholds = [_threshold(rule, field) for rule, field in zip(rules, fields, strict=True)]
    classes = np.empty((2, *box.shape), np.float32)

    def sums(planes: slice, tensors: list[Tensor]) -> tuple[Array, ...]:
        counted = slice(None) if known is None else known[planes].ravel()
        values, vectors = zip(*(diagonalise(tensor, True) for tensor in tensors), strict=True)
        for n, rule in enumerate(rules):
            classes[n, planes] = rule.classes(values[n], thresholds[n])
        both = (4 * classes[0, planes] + classes[1, planes]).astype(np.uint8).ravel()[counted]
        cosines = np.einsum("ij...,ij...->i...", *vectors).reshape(3, -1)[:, counted]
        cosines = np.minimum(abs(cosines), 1)
        pairs = zip(*values, strict=True)
        return (
            np.bincount(both, minlength=16).reshape(4, 4),
            np.array([products(a.ravel()[counted], b.ravel()[counted]) for a, b in pairs]),
            cosines.sum(axis=1, dtype=float),
            np.array([np.histogram(cosine, COSINE_EDGES)[0] for cosine in cosines]),
        )

    parts = zip(*over_tensors(sums, fields, SLABS), strict=True)
    counts, eigenvalue_sums, cosine_sums, histograms = (np.sum(part, axis=0) for part in parts)
    true, found = (rules[n].web({"web_class": classes[n]}, thresholds[n]) for n in range(2))
    return WebComparison(
        (true, found),
        counts,
        eigenvalue_correlation=np.array([regression(one)[0] for one in eigenvalue_sums]),
        alignment=cosine_sums / counts.sum(),
        alignment_pdf=histograms / counts.sum() / np.diff(COSINE_EDGES),
    )


def _threshold(rule: WebRule, field: TidalField) -> float:
    deciding = np.empty(field.box.shape, np.float32)

    def fill(planes: slice, tensors: list[Tensor]) -> None:
        deciding[planes] = diagonalise(tensors[0])[0][rule.deciding]

    over_tensors(fill, [field], SLABS // 2)
    return rule.threshold(deciding, VOID_FRACTION)
