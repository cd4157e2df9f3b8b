"""How much a map can show in each place, and how well, from what it records of its survey."""

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid
from lyamap.forest.fits import power_growth
from lyamap.structure.fields import smoothed

RMS, ERROR = 2, 3  # in the entries of a map's `expectation`, after the weight and the smoothing
# Far from all sightlines both a map and its rms vanish, and their ratio would mean nothing.
LEAST_RMS = 0.4  # times the mean


def knows_survey(grid: Grid, field: str) -> bool:
    """Whether a field is a map that records what its survey would show of the real forest."""
    is_map = field in ("delta_flux", "delta_flux_smoothed")
    table = np.shape(grid.attributes.get("expectation", ()))
    return is_map and "sightline_weight" in grid and len(table) == 3 and table[2] == 4


def require_survey(grid: Grid, purpose: str) -> None:
    """Refuse a grid that is not such a map."""
    if "delta_flux" not in grid or not knows_survey(grid, "delta_flux"):
        raise InputError(
            f"{grid.source} is not a map that describes its survey, which {purpose} need.\n"
            "Make the map with this version's reconstruct, or search for spherical clusters."
        )


def expected_rms(grid: Grid, sigma: float) -> FloatArray:
    """The rms that each cell would have after smoothing by `sigma` Mpc/h, in the real forest."""
    rms = _expected(grid, sigma, RMS)
    mean = rms.mean(dtype=float, where=True if grid.known is None else grid.known)
    return np.maximum(rms, np.float32(max(LEAST_RMS * mean, 1e-12))) * _growth(grid)


def smoothed_error(grid: Grid, sigma: float) -> FloatArray:
    """The error of a map that is smoothed by `sigma` Mpc/h.

    It follows the map's simulated errors if it has them, and otherwise its sightlines' weight.
    """
    if "delta_flux_smoothed_sigma" not in grid or not _has_falloff(grid):
        return _expected(grid, sigma, ERROR) * _growth(grid)
    name, ratio = error_falloff(grid, np.array(sigma))
    done = float(grid.attributes["error_smoothing_sigma"])
    further = np.sqrt(max(sigma**2 - done**2, 0))
    return np.maximum(smoothed(grid[name], grid.box, further) * np.float32(ratio), 1e-12)


def error_falloff(grid: Grid, width: FloatArray) -> tuple[str, FloatArray]:
    """An error field's name, and what it is multiplied by for smoothings of `width` Mpc/h.

    A map that does not record how its errors fall with smoothing gets those of single cells, which
    is the cautious choice.
    """
    if "delta_flux_smoothed_sigma" not in grid or not _has_falloff(grid):
        return "delta_flux_sigma", np.ones_like(width)
    widths, ratios = np.asarray(grid.attributes["error_falloff"]).T
    return "delta_flux_smoothed_sigma", np.exp(np.interp(width, widths, np.log(ratios)))


def _has_falloff(grid: Grid) -> bool:
    return np.shape(grid.attributes.get("error_falloff", ()))[1:] == (2,)


def _expected(grid: Grid, sigma: float, column: int) -> FloatArray:
    """One column of the map's `expectation`, for each cell's weight, at the survey's redshift."""
    table = np.asarray(grid.attributes["expectation"])
    logs = [np.interp(sigma, row[:, 1], np.log(row[:, column] + 1e-30)) for row in table]
    weights = table[:, 0, 0]
    result = np.empty(grid.box.shape, np.float32)
    for plane, weight in zip(result, grid["sightline_weight"], strict=True):
        plane[:] = np.exp(np.interp(np.log(np.maximum(weight, weights[0])), np.log(weights), logs))
    return result


def _growth(grid: Grid) -> FloatArray:
    """The forest's amplitude in each cell, over that at the survey's redshift."""
    if not grid.frame:
        return np.ones(1, np.float32)
    return np.sqrt(power_growth(grid.frame.cell_redshifts(grid.box), grid.redshift))
