"""Fit the built-in flux spectrum's parameters to simulations at several redshifts."""

import argparse
from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares

import lyamap
from lyamap.stats.response import pooled_wedges
from lyamap.tomography.prior import ForestSpectrum

START = {"bias": 0.12, "beta": 1.5, "q": 0.5, "b_v": 1.6, "k_p": 5.0}
START |= {"bias_slope": 1.0, "beta_slope": 0.0, "q_slope": 0.0}
# A small box leaves large scales open, so each parameter is drawn to its start; beta, which surveys
# measure, firmly.
FREEDOM = {"beta": 0.05}
FORM_ERROR = 0.05  # how well the formula can be expected to fit a bin with many modes


def main() -> None:
    """Print the best parameters and the misfit that is left."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grids", nargs="+")
    grids = [lyamap.read_grid(path, ["flux_redshift"]) for path in parser.parse_args().grids]
    edges = [np.append(0, np.geomspace(0.22, grid.box.nyquist, 14)) for grid in grids]
    measured = [
        pooled_wedges([lyamap.power_spectrum(grid)], own)
        for grid, own in zip(grids, edges, strict=True)
    ]

    widths = [FREEDOM.get(name, 0.5) * (start or 1) for name, start in START.items()]

    def residuals(values: np.ndarray) -> np.ndarray:
        misfits = []
        for grid, own, true in zip(grids, edges, measured, strict=True):
            spectrum = replace(
                ForestSpectrum(grid.redshift, grid.mean("flux_redshift")),
                **dict(zip(START, values, strict=True)),
            )
            model = pooled_wedges([spectrum.on_grid(grid)], own)
            misfits.append(
                np.log(true.power / model.power) / np.sqrt(2 / true.modes + FORM_ERROR**2)
            )
        return np.concatenate([*misfits, (values - list(START.values())) / widths])

    lowest = [-np.inf if name.endswith("slope") else 0.01 for name in START]
    fit = least_squares(residuals, list(START.values()), bounds=(lowest, np.inf), diff_step=1e-3)
    print({name: round(float(value), 3) for name, value in zip(START, fit.x, strict=True)})
    print(f"chi-squared {2 * fit.cost:.0f} for {len(fit.fun) - len(START)} bins")


if __name__ == "__main__":
    main()
