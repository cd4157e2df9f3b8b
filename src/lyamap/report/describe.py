"""What a file holds, and what a job did, in words."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from lyamap.core.box import dimensions
from lyamap.core.sightlines import Sightlines
from lyamap.io import hdf5
from lyamap.io.files import kind, read
from lyamap.io.hdf5 import located
from lyamap.report.tables import markdown

if TYPE_CHECKING:
    from lyamap.mock.model import Model


PIECE_CELLS = 2**24
MOST_CELLS = 2**30  # larger datasets are listed without being read


def describe(path: str | Path) -> str:
    """A file's attributes and datasets, with the range of each, or a model's steps and errors.

    The values of a grid or a survey are not checked, so that this can show what is wrong with them.
    """
    path = located(path)
    if kind(path) == "catalogue":
        table = read(path)
        lines = [f"{name}: {value}" for name, value in table.meta.items()]
        return "\n".join(
            [*lines, f"{len(table)} objects", "", *table.pformat(max_lines=16, max_width=-1)]
        )
    is_model = kind(path) == "model"
    with hdf5.opened(path) as file:
        lines = [f"{name}: {_text(hdf5.attribute(file, name))}" for name in file.attrs]
        rows = [
            (name, dimensions(array.shape), _units(array), *_range(array))
            for name, array in hdf5.datasets(file).items()
        ]
    header = ("dataset", "shape", "units", "lowest", "mean", "highest", "not finite")
    return "\n".join(
        [*lines, "", describe_model(read(path)) if is_model else markdown(header, rows)]
    )


def describe_model(model: "Model") -> str:
    """What a model needs and paints, and the errors that training left."""
    from lyamap.mock.bias import BiasStep
    from lyamap.mock.redshift_space import ShiftStep

    options = " ".join(f"--{name} {value}" for name, value in model.solver_settings.items())
    origin = f"`lyamap evolve {options}`" if options else "a simulation like its reference"
    rows, shifts = [], []
    for step in model.steps:
        if isinstance(step, ShiftStep):
            shifts.append((step.target, step.source, step.shift))
            continue
        counts = ("-", "-")
        if isinstance(step, BiasStep):
            counts = (str(len(step.errors) - 1 or "-"), f"{step.cells_per_filled_bin:.0f}")
            shifts += [
                (step.target, source.name, source.shift)
                for source in step.properties.sources
                if source.shift
            ]
        rows.append((step.target, *counts, f"{step.errors[-1]:.1%}"))
    return "\n".join(
        [
            f"Paints on {', '.join(model.needs)} at z = {model.redshift:g}, in cells of {dimensions(model.cell_size)} Mpc/h.",
            *([f"Needs dark matter from {origin}."] if model.dark_matter else []),
            markdown(
                (
                    "step",
                    "kernel iterations",
                    "cells per filled bin",
                    "remaining rms monopole error",
                ),
                rows,
            ),
            *(
                f"For {target}, {name} moves with velocity bias {shift.bias:.2f} and dispersion "
                f"{shift.dispersion:.3g} km/s x density^{shift.exponent:.2f}."
                for target, name, shift in shifts
            ),
            f"rms flux error: {model.held_out_error:.4f} in held-out volume, {model.fitted_error:.4f} in fitted.",
        ]
    )


def _text(value: Any) -> str:
    return (
        np.array2string(value, precision=5, separator=", ", threshold=24, edgeitems=1).replace(
            "\n", ""
        )
        if isinstance(value, np.ndarray)
        else str(value)
    )


def _units(array: h5py.Dataset) -> str:
    return _text(hdf5.attribute(array, "units")) if "units" in array.attrs else ""


def _range(array: h5py.Dataset) -> tuple[str, ...]:
    """The lowest, mean and highest finite value, and the count of the others."""
    if array.dtype.kind not in "biuf" or not 0 < array.size <= MOST_CELLS:
        return ("",) * 4
    rows, lowest, highest, total, count = (
        max(1, PIECE_CELLS * len(array) // array.size),
        np.inf,
        -np.inf,
        0.0,
        0,
    )
    for start in range(0, len(array), rows):
        piece = array[start : start + rows]
        if len(piece := piece[np.isfinite(piece)]):
            lowest, highest = min(lowest, float(piece.min())), max(highest, float(piece.max()))
            total, count = total + piece.sum(dtype=float), count + len(piece)
    values = [f"{value:.5g}" for value in (lowest, total / count, highest)] if count else [""] * 3
    return (*values, str(array.size - count))


def describe_ingestion(sightlines: Sightlines) -> str:
    """The pixels that each cut removed, and the survey that is left."""
    attributes, settings = sightlines.attributes, sightlines.attributes["settings"]
    rows = [
        (name, str(pixels), str(settings["sightlines_removed"].get(name, 0)))
        for name, pixels in settings["pixels_removed"].items()
    ]
    lines = [
        markdown(("cut", "pixels removed", "sightlines removed"), rows),
        f"Kept {len(sightlines.delta)} pixels in {sightlines.count} sightlines from {settings['files']} file(s).",
        f"Box: {dimensions(sightlines.box_size)} Mpc/h at z = {sightlines.redshift:.3g}. "
        f"Spacing: {sightlines.spacing:.3g} Mpc/h.",
        f"Noise: {attributes['noise_rule']}.",
    ]
    if "weight_variance_factor" in attributes:
        factor = attributes["weight_variance_factor"]
        lines.append(
            f"The pixels' scatter shows that WEIGHT counts {factor:.2g} times the forest's variance."
        )
    if "scatter_over_sigma" in attributes:
        lines.append(
            f"The pixels' own scatter is {attributes['scatter_over_sigma']:.2f} times this noise."
        )
    if blinding := sightlines.blinding:
        lines.append(f"Blinding: {blinding}.")
    ids = [one for one in sightlines.columns.get("id", []) if one != -1]
    if repeats := len(ids) - len(set(ids)):
        lines.append(
            f"{repeats} sightline(s) repeat an earlier ID. Maps drop only exact copies of a pixel."
        )
    return "\n".join(lines)
