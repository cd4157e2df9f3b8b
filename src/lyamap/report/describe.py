"""What a file holds, and what a job did, in words."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from lyamap.core.box import dimensions
from lyamap.core.sightlines import Sightlines
from lyamap.io import hdf5
from lyamap.io.files import kind
from lyamap.io.hdf5 import located
from lyamap.report.tables import markdown

if TYPE_CHECKING:
    from lyamap.mock.model import Model


PIECE_CELLS = 2**24
MOST_CELLS = 2**30  # larger datasets are listed without being read


def describe(path: str | Path) -> str:
    """Say what a file holds.

    The values of a grid or a survey are not checked, so that this can show what is wrong with them.

    Parameters
    ----------
    path
        Any file that `read` takes, a ready model's name, or a light cone's folder.

    Returns
    -------
    str
        The file's attributes, and then its datasets with the range of each, a model's steps and
        errors, or some of a catalogue's rows.

    Examples
    --------
    >>> import lyamap
    >>> lyamap.write(lyamap.evolve(box=25, cells=32, redshift=2, seed=1), "box.h5")
    >>> "format: lyamap-grid" in lyamap.describe("box.h5").splitlines()
    True
    """
    path = located(path)
    if path.is_dir():
        from lyamap.report.cones import describe_cone

        return describe_cone(path)
    found = kind(path)
    if found == "catalogue":
        from lyamap.io.catalogue import read_catalogue

        table = read_catalogue(path)
        lines = [f"{name}: {value}" for name, value in table.meta.items()]
        lines += [f"{len(table)} objects", "", *table.pformat(max_lines=16, max_width=-1)]
        return "\n".join(lines)
    with hdf5.opened(path) as file:
        lines = [f"{name}: {_text(hdf5.attribute(file, name))}" for name in file.attrs]
        rows = [
            (name, dimensions(array.shape), _units(array), *_range(array))
            for name, array in hdf5.datasets(file).items()
        ]
    if found == "model":
        from lyamap.io.model import read_model

        return "\n".join([*lines, "", describe_model(read_model(path))])
    if found == "skewer-model":
        from lyamap.io.model import read_skewer_model
        from lyamap.report.cones import describe_skewer_model

        return "\n".join([*lines, "", describe_skewer_model(read_skewer_model(path))])
    header = ("dataset", "shape", "units", "lowest", "mean", "highest", "not finite")
    return "\n".join([*lines, "", markdown(header, rows)])


def describe_model(model: "Model") -> str:
    """What a model needs and paints, and the errors that training left."""
    from lyamap.mock.bias import BiasStep
    from lyamap.mock.redshift_space import ShiftStep

    rows, shifts = [], []
    for step in model.steps:
        if isinstance(step, ShiftStep):
            shifts.append((step.target, step.source, step.shift))
            continue
        counts = ("-", "-")
        if isinstance(step, BiasStep):
            counts = (str(len(step.errors) - 1 or "-"), f"{step.cells_per_filled_bin:.0f}")
            for source in step.properties.sources:
                if source.shift:
                    shifts.append((step.target, source.name, source.shift))
        rows.append((step.target, *counts, f"{step.errors[-1]:.1%}"))

    lines = []
    for cell_size in model.cell_sizes:
        redshifts = " to ".join(dict.fromkeys(f"{z:g}" for z in model.redshift_range(cell_size)))
        lines.append(
            f"Paints on {', '.join(model.needs)} at z = {redshifts}, "
            f"in cells of {dimensions(cell_size)} Mpc/h."
        )
    if model.dark_matter:
        options = " ".join(f"--{name} {value}" for name, value in model.solver_settings.items())
        origin = f"`lyamap evolve {options}`" if options else "a simulation like its reference"
        lines.append(f"Needs dark matter from {origin}.")
    header = ("step", "kernel iterations", "cells per filled bin", "remaining rms monopole error")
    if model.others:
        lines.append(f"The fit at z = {model.redshift:g}, in cells of {model.cell_size[0]:g}:")
    lines.append(markdown(header, rows))
    for target, name, shift in shifts:
        lines.append(
            f"For {target}, {name} moves with velocity bias {shift.bias:.2f} and dispersion "
            f"{shift.dispersion:.3g} km/s x density^{shift.exponent:.2f}."
        )
    held_out, fitted = model.held_out_error, model.fitted_error
    lines.append(f"rms flux error: {held_out:.4f} in held-out volume, {fitted:.4f} in fitted.")
    if model.calibrations:
        lines.append(describe_calibration(model))
    return "\n".join(lines)


def describe_calibration(model: "Model") -> str:
    """The errors that a model's calibration left."""
    from lyamap.mock.calibration import ERRORS

    rows = [
        (f"{step.cell:.4g}", f"{step.redshift:g}", *(f"{error:+z.1%}" for error in step.errors))
        for step in model.calibrations
    ]
    table = markdown(("cell [Mpc/h]", "z", *ERRORS), rows)
    return f"Errors that remain after calibration:\n{table}"


def _text(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return str(value)
    text = np.array2string(value, precision=5, separator=", ", threshold=24, edgeitems=1)
    return text.replace("\n", "")


def _units(array: h5py.Dataset) -> str:
    return _text(hdf5.attribute(array, "units")) if "units" in array.attrs else ""


def _range(array: h5py.Dataset) -> tuple[str, ...]:
    """The lowest, mean and highest finite value, and the count of the others."""
    if array.dtype.kind not in "biuf" or not 0 < array.size <= MOST_CELLS:
        return ("",) * 4
    rows = max(1, PIECE_CELLS * len(array) // array.size)
    lowest, highest = np.inf, -np.inf
    total, count = 0.0, 0
    for start in range(0, len(array), rows):
        piece = array[start : start + rows]
        piece = piece[np.isfinite(piece)]
        if len(piece):
            lowest = min(lowest, float(piece.min()))
            highest = max(highest, float(piece.max()))
            total += piece.sum(dtype=float)
            count += len(piece)
    values = [f"{value:.5g}" for value in (lowest, total / count, highest)] if count else [""] * 3
    return (*values, str(array.size - count))


def describe_ingestion(sightlines: Sightlines) -> str:
    """The pixels that each cut removed, and the survey that is left."""
    attributes = sightlines.attributes
    settings = attributes["settings"]
    rows = [
        (name, str(pixels), str(settings["sightlines_removed"].get(name, 0)))
        for name, pixels in settings["pixels_removed"].items()
    ]
    lines = [
        markdown(("cut", "pixels removed", "sightlines removed"), rows),
        f"Kept {len(sightlines.delta)} pixels in {sightlines.count} sightlines from "
        f"{settings['files']} file(s).",
        f"Box: {dimensions(sightlines.box_size)} Mpc/h at z = {sightlines.redshift:.3g}. "
        f"Spacing: {sightlines.spacing:.3g} Mpc/h.",
        f"Noise: {attributes['noise_rule']}.",
    ]
    if "weight_variance_factor" in attributes:
        factor = attributes["weight_variance_factor"]
        lines.append(
            f"The pixels' scatter shows that WEIGHT counts {factor:.2g} times the forest's "
            "variance."
        )
    if "scatter_over_sigma" in attributes:
        ratio = attributes["scatter_over_sigma"]
        lines.append(f"The pixels' own scatter is {ratio:.2f} times this noise.")
    if blinding := sightlines.blinding:
        lines.append(f"Blinding: {blinding}.")
    ids = [one for one in sightlines.columns.get("id", []) if one != -1]
    if repeats := len(ids) - len(set(ids)):
        lines.append(
            f"{repeats} sightline(s) repeat an earlier ID. Maps drop only exact copies of a pixel."
        )
    return "\n".join(lines)
