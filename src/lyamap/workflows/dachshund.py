"""Do what dachshund does with a configuration file."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box, dimensions
from lyamap.core.cosmology import Cosmology
from lyamap.core.errors import InputError
from lyamap.core.fields import NUMBER, checked
from lyamap.core.forests import is_possible
from lyamap.core.machine import require_memory
from lyamap.core.sightlines import SIGMA, Sightlines
from lyamap.io.dachshund import Config, read_config, read_pixels
from lyamap.io.output import require_writable, staged_file
from lyamap.io.reading import reading
from lyamap.numerics.threads import serial_blas
from lyamap.survey.geometry import trace_sightlines
from lyamap.tomography.wiener import Wiener

LOWEST_MEAN_FLUX = 0.3  # the pixels do not say their redshift
COVARIANCE, NOISE_COVARIANCE = Path("map_covar.bin"), Path("map_covar_nd.bin")


@dataclass(frozen=True)
class DachshundRun:
    """What a run of `dachshund` did.

    It wrote the `files`, for a map of this `shape`. Of the pixels `stored` in the input, it `read`
    some or all, and `dropped` those whose delta was impossible.
    """

    files: tuple[Path, ...]
    shape: tuple[int, ...]
    stored: int
    read: int
    dropped: int


def dachshund(path: str | Path, *, overwrite: bool = False) -> DachshundRun:
    """Write the Wiener map, and any covariance files, that a dachshund configuration asks for.

    The solver always runs to convergence, so the `pcg` keys can only tighten it.

    Parameters
    ----------
    path
        The configuration file. Its lengths are in Mpc/h, and its paths are relative to the
        working directory.
    overwrite
        Whether to replace existing output files. By default they are refused.

    Returns
    -------
    DachshundRun
        The `files` written and the map's `shape`, and the numbers of pixels that were `stored`,
        `read` and `dropped` as impossible.

    Examples
    --------
    Each pixel is x, y, z, sigma and delta.

    >>> import lyamap
    >>> import numpy as np
    >>> from pathlib import Path
    >>> np.array([[5, 5, z, 0.1, -0.2] for z in range(10)]).tofile("pixel_data.bin")
    >>> _ = Path("input.cfg").write_text("map_nz = 20")
    >>> run = lyamap.dachshund("input.cfg")
    >>> run.files[0].name, run.shape, run.read
    ('map.bin', (10, 10, 20), 10)
    """
    config = read_config(Path(path))
    source, target = Path(config.pixel_data_path), Path(config.map_path)
    outputs = [target]
    if config.option_map_covar:
        outputs.append(COVARIANCE)
    if config.option_noise_covar:
        outputs.append(NOISE_COVARIANCE)
    if len({os.path.realpath(output) for output in outputs}) < len(outputs):
        raise InputError(
            f"{path}: map_path is {target}, which is a covariance file's name. Choose another."
        )
    for output in outputs:
        require_writable(output, overwrite, [source, Path(path)])
    shape = (config.map_nx, config.map_ny, config.map_nz)
    box = Box((config.lx, config.ly, config.lz), shape, periodic=False)
    job = f"The map of {dimensions(box.shape)} cells in {path}"
    require_memory(job, 32.0 * box.cells, "Lower map_nx, map_ny or map_nz.")
    with reading(source):
        rows = read_pixels(source)
        if config.num_pixels > len(rows):
            raise InputError(
                f"It has {len(rows)} pixels, but {path} has num_pixels = {config.num_pixels}. "
                "Lower that."
            )
        used = checked("the pixels", rows[: config.num_pixels or None], NUMBER, np.float64)
        checked("sigma, the fourth column,", used[:, 3], SIGMA)
        possible = is_possible(used[:, 4], used[:, 3], LOWEST_MEAN_FLUX)
        if not possible.any():
            raise InputError("No pixel has a possible delta. Check the order of its columns.")

    results = [_map(used[possible], box, config), *_variances(used[possible], box, config)]
    with ExitStack() as stack:
        for output, values in zip(outputs, results, strict=True):
            values.astype("<f8").tofile(stack.enter_context(staged_file(output, overwrite)))
    return DachshundRun(tuple(outputs), box.shape, len(rows), len(used), int(np.sum(~possible)))


@serial_blas()
def _map(rows: FloatArray, box: Box, config: Config) -> FloatArray:
    """Pixels may lie outside the map, so both move into a box that holds them."""
    low = rows[:, :3].min(axis=0)
    position = rows[:, :3] - low
    size = tuple(position.max(axis=0) + 1)
    sigma, delta = rows[:, 3], rows[:, 4]
    line = trace_sightlines(position)
    # With every setting given, the filter does not use the redshift, mean flux or cosmology.
    survey = Sightlines(position, delta, sigma, line, size, 0, 0.5, 0, Cosmology(1, 1))
    tolerance = min(config.pcg_tol or 1, Wiener.tolerance)
    wiener = Wiener(
        variance=config.corr_var_s,
        sigma_perp=config.corr_l_perp,
        sigma_par=config.corr_l_para,
        tolerance=max(tolerance, 1e-12),
        max_iterations=max(config.pcg_max_iter, Wiener.max_iterations),
    )
    shifted = Box(box.size, box.shape, False, tuple(-low))
    estimate = wiener.estimator(survey, shifted, np)
    return estimate(survey.delta)[0]


def _variances(rows: FloatArray, box: Box, config: Config) -> list[FloatArray]:
    if not (config.option_map_covar or config.option_noise_covar):
        return []
    from lyamap.tomography.variance import explained_variance, noise_dominated_variance

    lengths = (config.corr_l_perp, config.corr_l_perp, config.corr_l_para)
    arguments = (rows[:, :3], rows[:, 3], box, config.corr_var_s, lengths)
    variances = []
    if config.option_map_covar:
        variances.append(explained_variance(*arguments))
    if config.option_noise_covar:
        variances.append(noise_dominated_variance(*arguments))
    return variances
