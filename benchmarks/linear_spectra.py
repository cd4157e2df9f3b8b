"""Rebuild the package's two linear spectra with CAMB."""

from pathlib import Path

import camb
import numpy as np

from lyamap.core.cosmology import FIDUCIAL
from lyamap.forest.fits import PIVOT, PLANCK
from lyamap.simulation.linear_spectrum import FIDUCIAL_TABLE, linear_spectrum

NEUTRINO_MASS = 0.06  # eV
UNITS = "k [h/Mpc] and linear P [(Mpc/h)^3]"


def write_fiducial(path: Path) -> None:
    spectrum = linear_spectrum("camb", FIDUCIAL, None, None)
    header = f"{UNITS} at z = 0, from CAMB for {FIDUCIAL}"
    np.savetxt(path, np.column_stack([spectrum.k, spectrum.power]), "%.5e", header=header)


def write_planck(path: Path) -> None:
    h2 = PLANCK.hubble**2
    cold = (PLANCK.omega_m - PLANCK.omega_b) * h2 - NEUTRINO_MASS / 93.14
    background = {"H0": 100 * PLANCK.hubble, "ombh2": PLANCK.omega_b * h2, "omch2": cold}
    output = {"redshifts": [PIVOT, 0], "kmax": 100, "WantCls": False}
    settings = camb.set_params(mnu=NEUTRINO_MASS, ns=0.9649, As=2.1e-9, **background, **output)
    table = camb.get_results(settings).get_matter_power_interpolator(False, extrap_kmax=1e3)
    k = np.geomspace(1e-4, 100, 600)
    header = f"{UNITS} at z = {PIVOT}, from CAMB for Planck 2018 with 0.06 eV of neutrinos"
    np.savetxt(path, np.column_stack([k, table.P(PIVOT, k)]), "%.5e", header=header)


if __name__ == "__main__":
    write_fiducial(FIDUCIAL_TABLE)
    write_planck(FIDUCIAL_TABLE.with_name("planck_power.txt"))
