"""Write a sightlines file from forests that come a few at a time."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray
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
    """Write the forests in the smallest box that has this frame's axes.

    A write cannot be interrupted, so each is short, and the forests are made between them.
    """
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    count, pixels, redshift = 0, 0, 0.0
    with staged_file(path, overwrite) as scratch:
        for batch in batches:
            rows = []
            for part in batch:
                angles = part.columns["ra"], part.columns["dec"]
                position = frame.to_box(*angles, part.redshift, part.line)
                low = np.minimum(low, [axis.min() for axis in position.T])
                high = np.maximum(high, [axis.max() for axis in position.T])
                values = {"position": position, "delta": part.delta, "sigma": part.sigma}
                rows.append({**part.columns, **values, "sightline": part.line + count})
                count += part.count
                pixels += len(position)
                redshift += float(part.redshift.sum())
            hdf5.write_hdf5(scratch, partial(_append, rows))

        origin, size = box_about(low, high)
        for first in range(0, pixels, ROWS_AT_ONCE):
            hdf5.write_hdf5(scratch, partial(_move, slice(first, first + ROWS_AT_ONCE), origin))
        redshift /= pixels
        header = {**attributes, **replace(frame, origin=tuple(origin.tolist())).attributes()}
        header |= {"box_size": size, "mean_flux": observed_mean_flux(redshift)}
        header |= {"resolution_sigma": resolution_sigma, "blinding": "none"}
        hdf5.write_file(scratch, "sightlines", redshift, cosmology, header, lambda _: None)


def _move(rows: slice, origin: FloatArray, file: h5py.File) -> None:
    file["position"][rows] -= origin


def _append(parts: Sequence[Mapping[str, NDArray[Any]]], file: h5py.File) -> None:
    for name, rows in (item for arrays in parts for item in arrays.items()):
        shape = rows.shape[1:]
        if name not in file:
            layout = {"maxshape": (None, *shape), "chunks": (CHUNK_ROWS, *shape)}
            file.create_dataset(name, (0, *shape), rows.dtype, **layout)
        dataset = file[name]
        dataset.resize(len(dataset) + len(rows), axis=0)
        dataset[-len(rows) :] = rows
