"""Rebuild the tests' compact copies of box B's linear field and gas, from the full simulation."""

from pathlib import Path

import h5py
import numpy as np
from reference import Reference

import lyamap
from lyamap.io.hdf5 import write_header
from lyamap.workflows.demo import DATA

FOLDER = Path(__file__).parents[1] / "tests" / "fixtures" / "nyx"
LINEAR_STEP = 2  # the rounding adds 0.1% to the power from k = 1 to 2 h/Mpc, and 0.4% from 2 to 4


def write_compact(name: str, grid: lyamap.Grid, fields: dict[str, np.ndarray], note: str) -> None:
    """Write these fields under the grid's header, compressed and in their own types."""
    limits = lyamap.read(DATA / "box_b.h5").attributes["note"]
    attributes = {"box_size": grid.box.size, "periodic": True, "note": f"{limits} {note}"}
    packing = {"compression": "gzip", "compression_opts": 9, "shuffle": True}
    with h5py.File(FOLDER / f"{name}.h5", "w") as file:
        write_header(file, "grid", grid.redshift, grid.cosmology, attributes)
        for field, values in fields.items():
            file.create_dataset(field, data=values, chunks=(32, *values.shape[1:]), **packing)


if __name__ == "__main__":
    reference = Reference(__doc__)
    FOLDER.mkdir(exist_ok=True)

    linear = reference.read("linear_b")
    rounded = LINEAR_STEP * np.rint(linear["linear_overdensity"] / LINEAR_STEP)
    note = f"Rounded to multiples of {LINEAR_STEP}."
    write_compact("linear_b", linear, {"linear_overdensity": rounded.astype(np.int8)}, note)

    truth = reference.read("grid_b_z2.0")
    fields = {name: truth[name] for name in ("hii_density", "hi_density")}
    fields["dm_velocity_x"] = np.rint(truth["dm_velocity_x"]).astype(np.int16)
    write_compact("rest_of_b", truth, fields, "The velocity is rounded to 1 km/s.")
