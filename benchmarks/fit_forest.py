"""Fit the coefficients in `lyamap.forest.fits` to the published tables, and print them."""

from unittest import mock

import numpy as np
from reference import Reference
from scipy.optimize import least_squares

from lyamap.forest import fits

K = np.geomspace(0.01, 5, 60)[:, None, None]  # h/Mpc
MU = np.linspace(0, 1, 11)[:, None]
REDSHIFTS = np.arange(2, 4.01, 0.1)


def fit_3d(yardstick: object) -> None:
    """Cubed residuals come near the fit with the least worst error."""
    target = np.concatenate([yardstick.target_power(K, MU, z) for z in REDSHIFTS], axis=-1)
    start = np.array(list(fits.POWER_3D.values()))

    def errors(values: np.ndarray) -> np.ndarray:
        rows = dict(zip(fits.POWER_3D, values.reshape(start.shape), strict=True))
        with mock.patch.object(fits, "POWER_3D", rows):
            power = fits.power(K, MU, REDSHIFTS, fits.bias(REDSHIFTS), fits.beta(REDSHIFTS))
        return np.log(power / target).ravel()

    def residuals(values: np.ndarray) -> np.ndarray:
        return np.append((errors(values) / 0.02) ** 3, 0.3 * (values - start.ravel()))

    best = least_squares(residuals, start.ravel(), max_nfev=20).x
    worst = [abs(errors(one)).max() for one in (start.ravel(), best)]
    print("3D power, worst error: {:.1%} as shipped, {:.1%} for".format(*worst))
    print(best.reshape(start.shape).round(5))


def fit_1d(yardstick: object) -> None:
    """DESI's measurement, with high-resolution spectra beyond its reach.

    Cubed residuals in broad bands hold down the worst of those, and the cutoff stays near its
    value at z = 3, so that the fit may be used beyond the data.
    """
    desi = np.loadtxt(yardstick.TARGETS / "p1d_desi_dr1_qmle_snr3.txt")
    lines = (yardstick.TARGETS / "p1d_hires_karacayli2022.txt").read_text().splitlines()[1:]
    fine = np.array([line.strip("| ").split("|") for line in lines], float)
    fine = fine[(fine[:, 1] > 0.025) & (fine[:, 0] < 4.3) & (fine[:, 2] > 0)]
    z, k, power, error = np.vstack([desi, fine]).T

    edges, redshifts = yardstick.P1D_EDGES, np.array(yardstick.P1D_REDSHIFTS)[:, None]
    mesh = np.geomspace(edges[0], edges[-1], 300)
    bands = ((mesh >= edges[:-1, None]) & (mesh < edges[1:, None])) * mesh
    measured = [np.interp(mesh, *desi[abs(desi[:, 0] - one) < 0.01, 1:3].T) for one in redshifts]

    def residuals(values: np.ndarray) -> np.ndarray:
        table = values[:-5].reshape(np.shape(fits.POWER_1D))
        changes = {"POWER_1D": table, "THERMAL_CUTOFF": values[-5:-3], "SILICON": values[-3:]}
        with mock.patch.multiple(fits, HIGHEST_REDSHIFT=5, **changes):
            points = (fits.power_1d(k, z) - power) / np.hypot(error, 0.01 * power)
            in_bands = fits.power_1d(mesh, redshifts) @ bands.T / (measured @ bands.T) - 1
        return np.concatenate([points, (in_bands.ravel() / 0.015) ** 3, [values[-4] / 3]])

    start = np.array([*np.ravel(fits.POWER_1D), *fits.THERMAL_CUTOFF, *fits.SILICON])
    best = least_squares(residuals, start).x
    chi2 = [np.sum(residuals(one)[: len(z)] ** 2) for one in (start, best)]
    print("1D power, chi-squared of {} points: {:.0f} as shipped, {:.0f} for".format(len(z), *chi2))
    print(best.round(4))


if __name__ == "__main__":
    targets = Reference(__doc__).forest_yardstick
    fit_3d(targets)
    fit_1d(targets)
