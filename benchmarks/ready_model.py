"""Rebuild the package's ready models from box A. It takes about ten minutes."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
from reference import Reference

import lyamap
from lyamap.io.hdf5 import READY_FOLDER, READY_MODELS

REFERENCES = (2.0, 3.0)
CALIBRATIONS = (2.0, 2.3, 2.6, 3.0, 3.3, 3.6)
CELLS = (64, 32)
LIMITS = (
    "The mean flux, bias, beta and 3D power are calibrated to the real forest. The shape of the "
    "flux's distribution, its bispectrum and the gas come from one coarse box of 50 Mpc/h at z = 2 "
    "and 3, run with the Nyx code (Almgren et al. 2013). Above z = 3 they are those of z = 3."
)
SKEWER_LIMITS = (
    "The mean flux, bias, beta, 1D power and 3D power are calibrated to the real forest. The shape "
    "of the flux's distribution comes from one coarse box of 50 Mpc/h at z = 2.5, run with the Nyx "
    "code (Almgren et al. 2013)."
)


def coarsened(grid: lyamap.Grid, cells: int) -> lyamap.Grid:
    """The grid's cell averages on a coarser mesh."""
    blocks = (cells, grid.box.shape[0] // cells) * 3
    means = {name: one.reshape(blocks).mean(axis=(1, 3, 5)) for name, one in grid.fields.items()}
    return replace(grid, box=lyamap.Box(grid.box.size, (cells,) * 3), fields=means)


def trained(reference: Reference, cells: int) -> lyamap.Model:
    """A model of box A's gas on the default solver's dark matter."""
    linear = reference.read("linear_a")
    truths = [coarsened(reference.read(f"grid_a_z{z}"), cells) for z in REFERENCES]
    dark = [lyamap.evolve(linear, cells=cells, redshift=z) for z in REFERENCES]
    return lyamap.train(truths, dark_matter=dark, seed=1)


def rounded(part: Any) -> Any:
    """A part of a model with its large arrays cut to 10 bits, so that they compress well."""
    if isinstance(part, tuple):
        return tuple(map(rounded, part))
    if is_dataclass(part):
        return replace(part, **{one.name: rounded(getattr(part, one.name)) for one in fields(part)})
    if isinstance(part, np.ndarray) and part.dtype.kind == "f" and part.size > 4096:
        mantissa, exponent = np.frexp(part)
        return np.ldexp(np.round(mantissa * 2**10), exponent - 10)
    return part


def box_model(reference: Reference) -> lyamap.Model:
    """The model that paints boxes."""
    fine, coarse = (trained(reference, cells) for cells in CELLS)
    model = fine.with_fits([rounded(fit) for fit in (*fine.fits, *coarse.fits)])
    model = replace(model, attributes={**model.attributes, "limits": LIMITS})
    return lyamap.calibrate(model, redshifts=CALIBRATIONS, cells=192, seed=1000)


def skewer_model(reference: Reference) -> lyamap.SkewerModel:
    """The model that paints light cones."""
    flux, linear = reference.read("flux_a_z2.5"), reference.read("linear_a")
    model = rounded(lyamap.train_skewers(flux, linear, seed=1))
    return lyamap.calibrate(
        replace(model, attributes={**model.attributes, "limits": SKEWER_LIMITS})
    )


if __name__ == "__main__":
    reference = Reference(__doc__)
    for name, build in zip(READY_MODELS, (box_model, skewer_model), strict=True):
        lyamap.write(build(reference), READY_FOLDER / f"{name}.h5", overwrite=True)
        print(lyamap.describe(name))
