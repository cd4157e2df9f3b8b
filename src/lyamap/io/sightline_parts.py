"""Write a sightlines file from forests that come a few at a time."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from lyamap.core.cosmology import Cosmology
from lyamap.core.forests import Forests
from lyamap.core.sky import ComovingFrame
from lyamap.forest.fits import observed_mean_flux
from lyamap.io import hdf5
from lyamap.io.output import staged_file
from lyamap.survey.geometry import box_about

CHUNK_ROWS = 2**13
ROWS_AT_ONCE = 2**21


def write_parts(
    batches: Iterable[Sequence[Forests]],
    frame: ComovingFrame,
    cosmology: Cosmology,
    resolution_sigma: float,
    attributes: Mapping[str, Any],
    path: Path,
    overwrite: bool,
) -> None:
    """Write the forests in the smallest box that has this frame's axes."""

    def fill(file: h5py.File) -> None:
        low, high = np.full(3, np.inf), np.full(3, -np.inf)
        count, redshift = 0, 0.0
        for part in (part for batch in batches for part in batch):
            position = frame.to_box(
                part.columns["ra"], part.columns["dec"], part.redshift, part.line
            )
            low = np.minimum(low, [axis.min() for axis in position.T])
            high = np.maximum(high, [axis.max() for axis in position.T])
            pixels = {"position": position, "delta": part.delta, "sigma": part.sigma}
            _append(file, {**part.columns, **pixels, "sightline": part.line + count})
            count += part.count
            redshift += float(part.redshift.sum())

        origin, size = box_about(low, high)
        position = file["position"]
        for first in range(0, len(position), ROWS_AT_ONCE):
            position[first : first + ROWS_AT_ONCE] -= origin
        redshift /= len(position)
        header = {**attributes, **replace(frame, origin=tuple(origin.tolist())).attributes()}
        header |= {"box_size": size, "mean_flux": observed_mean_flux(redshift)}
        header |= {"resolution_sigma": resolution_sigma, "blinding": "none"}
        hdf5.write_header(file, "sightlines", redshift, cosmology, header)

    with staged_file(path, overwrite) as scratch:
        hdf5.write_hdf5(scratch, fill)


def _append(file: h5py.File, arrays: Mapping[str, NDArray[Any]]) -> None:
    for name, rows in arrays.items():
        shape = rows.shape[1:]
        if name not in file:
            layout = {"maxshape": (None, *shape), "chunks": (CHUNK_ROWS, *shape)}
            file.create_dataset(name, (0, *shape), rows.dtype, **layout)
        dataset = file[name]
        dataset.resize(len(dataset) + len(rows), axis=0)
        dataset[-len(rows) :] = rows
