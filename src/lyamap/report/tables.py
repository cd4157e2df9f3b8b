"""Tables of results, as CSV, Markdown and JSON."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

BLINDING_FILE = "blinding.txt"


def write_blinding(blinding: str | None, folder: Path) -> None:
    """Name the blinding scheme, if there is one, beside tables that have no place for it."""
    if blinding:
        notice = f"These results are from blinded data: {blinding}\n"
        (folder / BLINDING_FILE).write_text(notice, "utf-8")


def write_csv(result: Any, path: Path) -> None:
    """A dataclass of numbers or arrays of one shape, as one column for each."""
    names = [field.name for field in fields(result)]
    columns = [np.ravel(getattr(result, name)) for name in names]
    formats = ["%d" if column.dtype.kind in "iu" else "%.8g" for column in columns]
    np.savetxt(path, np.column_stack(columns), formats, ",", header=",".join(names), comments="")


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table whose columns also line up as plain text."""
    table = [list(header), *map(list, rows)]
    widths = [max(3, *map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "| " + " | ".join(map(str.ljust, row, widths, strict=True)) + " |" for row in table
    )


def write_report(title: str, tables: str, figures: Iterable[str], path: Path) -> None:
    """A Markdown page of tables, followed by the figures beside it."""
    images = [f"![{Path(name).stem}]({name})" for name in figures]
    path.write_text("\n\n".join([f"# {title}", tables, *images]) + "\n")


def write_json(content: Mapping[str, Any], path: Path) -> None:
    """Strict JSON, with null for NaN."""
    path.write_text(json.dumps(_plain(content), indent=1, allow_nan=False) + "\n")


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value
