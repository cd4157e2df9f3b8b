"""Rebuild the package's ready model from box A, and its fiducial spectrum with CAMB."""

from dataclasses import replace

import numpy as np
from gravity import CELLS, REDSHIFT
from reference import Reference

import lyamap
from lyamap.core.cosmology import FIDUCIAL
from lyamap.io.hdf5 import READY_FOLDER, READY_MODELS
from lyamap.simulation.evolve import evolve
from lyamap.simulation.linear_spectrum import FIDUCIAL_TABLE, linear_spectrum


def trained(reference: Reference) -> lyamap.Model:
    """A model of box A's gas on the default solver's dark matter, with its limits."""
    truth = reference.read("grid_a_z2.0")
    dark = evolve(reference.read("linear_a"), cells=CELLS, redshift=REDSHIFT)
    model = lyamap.train(truth, dark_matter=dark, seed=1)
    limits = (
        "For testing methods, not for precision cosmology. Trained on one box of 50 Mpc/h, "
        "run with the Nyx code (Almgren et al. 2013): too coarse for the Jeans scale, "
        "with no feedback and no self-shielded HI. "
        f"It holds for z = {REDSHIFT:g}, cells of {50 / CELLS:g} Mpc/h, "
        f"a mean flux of {truth.mean('flux_redshift'):.3f} and "
        "evolve's default cosmology. Its bias on scales beyond that box is untested."
    )
    return replace(model, attributes={**model.attributes, "limits": limits})


if __name__ == "__main__":
    model = trained(Reference(__doc__))
    lyamap.write(model, READY_FOLDER / f"{READY_MODELS[0]}.h5", overwrite=True)
    spectrum = linear_spectrum("camb", FIDUCIAL, None, None)
    header = f"k [h/Mpc] and linear P [(Mpc/h)^3] at z = 0, from CAMB for {FIDUCIAL}"
    np.savetxt(FIDUCIAL_TABLE, np.column_stack([spectrum.k, spectrum.power]), "%.5e", header=header)
