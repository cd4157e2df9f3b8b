"""From files to a file: the matter, and mock galaxies with which to test it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from lyamap.core.box import dimensions
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid, require_same_redshift
from lyamap.core.sightlines import Sightlines
from lyamap.inference.galaxies import VELOCITY_ERROR, Galaxies
from lyamap.inference.matter import infer_matter
from lyamap.io.catalogue import catalogue_format, read_objects, write_catalogue
from lyamap.io.grid import field_names, read_grid, write_grid
from lyamap.io.masks import read_absorbers, read_masks
from lyamap.io.output import require_writable
from lyamap.io.sightlines import read_sightlines
from lyamap.io.table import find_columns
from lyamap.survey.galaxies import NEEDS, observe_galaxies

MOST_SAMPLES = 30


def matter_file(
    sightlines: Path,
    output: Path,
    galaxies: Sequence[Path] = (),
    *,
    bias: Sequence[float] = (),
    velocity_error: Sequence[float] = (),
    randoms: Sequence[Path] = (),
    sample_column: str | None = None,
    masks: Path | None = None,
    absorbers: Path | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Grid:
    """Write the map that `infer_matter` makes with these `settings`, and return it.

    `bias`, `velocity_error` and `randoms` each hold nothing, one value for all the catalogues, or
    one for each. `sample_column` splits each catalogue into samples with their own selection.
    """
    inputs = [sightlines, *galaxies, *randoms, masks, absorbers]
    require_writable(output, overwrite, [path for path in inputs if path])
    if len({path.resolve() for path in galaxies}) < len(galaxies):
        raise InputError("A catalogue is given twice as `galaxies`. Give each one once.")
    if sample_column and (randoms or not galaxies):
        raise InputError("`sample_column` needs `galaxies`, and no `randoms`. Leave it out.")
    samples = []
    for path, own_bias, error, unclustered in zip(
        galaxies,
        _for_each("bias", bias, galaxies, None),
        _for_each("velocity_error", velocity_error, galaxies, VELOCITY_ERROR),
        _for_each("randoms", randoms, galaxies, None),
        strict=True,
    ):
        points = read_objects(unclustered) if unclustered else None
        for name, table in _split(path, sample_column).items():
            samples.append(Galaxies(table, own_bias, error, points, name))
    settings |= {"masks": masks and read_masks(masks)}
    settings |= {"absorbers": absorbers and read_absorbers(absorbers)}
    grid = infer_matter(read_sightlines(sightlines), samples, **settings)
    write_grid(grid, output, overwrite)
    return grid


def _for_each(
    name: str, values: Sequence[Any], galaxies: Sequence[Path], default: Any
) -> list[Any]:
    if values and (not galaxies or len(values) not in (1, len(galaxies))):
        raise InputError(
            f"`{name}` is given {len(values)} time(s), and `galaxies` {len(galaxies)}. "
            "Give it once for all the catalogues, or once for each."
        )
    return list(values) if len(values) > 1 else list(values or [default]) * len(galaxies)


def _split(path: Path, column: str | None) -> dict[str, Any]:
    """A catalogue's samples, by name."""
    table = read_objects(path)
    if column is None:
        return {str(path): table}
    found = [table[column]] if column in table.colnames else find_columns(table, [column])
    if not found:
        raise InputError(
            f"{path} has no column {column}. Give one of these as `sample_column`: "
            f"{', '.join(table.colnames)}."
        )
    labels = np.ma.filled(found[0].astype(str), "")
    # Names that differ only in their case or spacing are one sample, as it is first spelled.
    keys = [normalize("NFKC", label).strip().casefold() for label in labels.tolist()]
    _, first, sample = np.unique(keys, return_index=True, return_inverse=True)
    if len(first) > MOST_SAMPLES:
        raise InputError(
            f"{column} in {path} has {len(first)} values. "
            f"Give a `sample_column` with at most {MOST_SAMPLES}, such as each galaxy's survey."
        )
    return {f"{path}, {name}": table[sample == n] for n, name in enumerate(labels[first])}


def write_galaxies(
    hosts: Path,
    flux: Grid,
    sightlines: Sightlines,
    output: Path,
    others: Sequence[Path],
    overwrite: bool,
    **settings: Any,
) -> None:
    """Draw galaxies beside the mock `sightlines` of a `flux`, with their seed, and write them.

    The dark matter is in the file `hosts`. `others` are the run's other files, which are kept.
    """
    if output.resolve() in [path.resolve() for path in others]:
        raise InputError(f"{output} is also another file of this run. Give `galaxies` its own.")
    require_writable(output, overwrite, [hosts])
    catalogue_format(output)
    if not set(NEEDS) <= set(field_names(hosts)):
        raise InputError(
            f"{hosts} lacks {' or '.join(NEEDS)}, from which galaxies are drawn. "
            "Give the grid that was painted as `dark_matter`."
        )
    dark = read_grid(hosts, NEEDS)
    require_same_redshift(dark, flux)
    too_small = np.any(np.array(sightlines.box_size) > np.array(dark.box.size) * (1 + 1e-6))
    if too_small or not np.allclose(dark.box.size, flux.box.size, rtol=1e-4):
        raise InputError(
            f"{hosts} spans {dimensions(dark.box.size)} Mpc/h, the flux {dimensions(flux.box.size)}"
            f" and the survey {dimensions(sightlines.box_size)}.\n"
            "For `galaxies`, give the flux's own dark matter, in a box that holds the survey."
        )
    table = observe_galaxies(dark, seed=sightlines.attributes["seed"], **settings)
    write_catalogue(table, output, overwrite)
