"""CSV tables whose rows are labelled, such as a mean and its covariance."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lyamap.core.arrays import FloatArray


def write_rows(path: Path, columns: Mapping[str, Iterable[Any]]) -> None:
    """Write named columns of words or numbers."""
    with path.open("w", newline="") as text:
        rows = zip(*(map(_word, column) for column in columns.values()), strict=True)
        csv.writer(text, lineterminator="\n").writerows([list(columns), *rows])


def write_covariance(
    path: Path, labels: Mapping[str, Iterable[Any]], matrix: FloatArray, note: str
) -> None:
    """Write a matrix that `numpy.loadtxt` reads, below comments: a `note`, and its rows' labels."""
    with path.open("w") as text:
        text.write(f"# {note}\n# row,{','.join(labels)}\n")
        for number, row in enumerate(zip(*labels.values(), strict=True)):
            text.write(f"# {number},{','.join(map(_word, row))}\n")
        np.savetxt(text, matrix, "%.10g", ",")


def _word(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.15g}"
