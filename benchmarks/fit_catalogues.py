"""Fit the catalogues' thresholds and the protoclusters' masses, on mocks of the real forest."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

import lyamap
from lyamap.structure import protoclusters
from lyamap.structure.catalogues import FRACTIONS
from lyamap.structure.search import Search

REDSHIFTS = (2.1, 2.3, 2.5, 2.5, 2.7, 3.0)
SURVEYS = (("tmt", 1.8), ("pfs", 2.5), ("clamato", 3.0), ("pfs", 3.5), ("tmt", 4.0), ("pfs", 5.0))
CELLS = 128
TRIALS = {"voids": (0, 2, (1.4, 1.2, 1.0, 0.8)), "clusters": (2, 1, (2.7, 2.4, 2.1, 1.8))}


def mock_with_matter(redshift: float, seed: int, cache: Path | None) -> lyamap.Grid:
    """A box of 100 Mpc/h with its flux and its dark matter."""
    path = cache and cache / f"mock_{seed}_{redshift}.h5"
    if path and path.exists():
        return lyamap.read_grid(path)
    matter = lyamap.evolve(box=100, cells=CELLS, redshift=redshift, seed=seed)
    mock = lyamap.read("forest").paint(matter, seed=seed)
    fields = {"flux_redshift": mock["flux_redshift"], "dm_density": matter["dm_density"]}
    mock = replace(mock, fields=fields)
    if path:
        lyamap.write(mock, path)
    return mock


def maps_of(mock: lyamap.Grid, seed: int) -> Iterator[lyamap.Grid]:
    """The default maps of several surveys, on the mock's own cells."""
    for number, (survey, spacing) in enumerate(SURVEYS):
        sightlines = lyamap.observe(mock, survey, spacing=spacing, seed=10 * seed + number)
        yield lyamap.reconstruct(sightlines, cell=mock.box.cell_size[0])


def filled(flux_map: lyamap.Grid, kind: str) -> list[float]:
    """The share of the volume that objects fill, for each trial level."""
    sigma, min_radius, levels = TRIALS[kind]
    search = Search.of(flux_map, "delta_flux", kind, sigma, min_radius, paper_edges=False)
    return [search.against_forest(level).filled for level in levels]


def main() -> None:
    """Print the constants of `structure.catalogues` and `structure.masses`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the mocks")
    cache = parser.parse_args().cache
    all_terms, all_densities = [], []
    shares = {kind: [] for kind in TRIALS}
    for seed, redshift in enumerate(REDSHIFTS, 201):
        mock = mock_with_matter(redshift, seed, cache)
        for number, flux_map in enumerate(maps_of(mock, seed)):
            regions = protoclusters.Regions.of(flux_map, protoclusters.PEAK, protoclusters.CONTOUR)
            all_terms.append(regions.observables(flux_map).terms)
            all_densities.append(np.log10(regions.mean(mock["dm_density"])))
            if number == 1:
                for kind, rows in shares.items():
                    rows.append(filled(flux_map, kind))
    for kind, rows in shares.items():
        level = np.interp(FRACTIONS[kind], np.mean(rows, axis=0), TRIALS[kind][2])
        print(f"The level for {kind}: {level:.2f}")

    terms, density = np.concatenate(all_terms), np.concatenate(all_densities)

    def misfit(values: np.ndarray) -> float:
        mean, log_scatter = values.reshape(2, -1) @ terms.T
        return np.mean(log_scatter + 0.5 * ((density - mean) / np.exp(log_scatter)) ** 2)

    start = np.zeros((2, terms.shape[1]))
    start[:, 0] = density.mean(), np.log(density.std())
    mean, log_scatter = minimize(misfit, start.ravel()).x.reshape(2, -1)
    # The residuals are not quite Gaussian, so the scatter is scaled to cover 68% of them.
    pulls = (density - terms @ mean) / np.exp(terms @ log_scatter)
    log_scatter[0] += np.log(np.quantile(abs(pulls), 0.683))
    print(len(density), "protoclusters")
    print("MEAN =", tuple(mean.round(4).tolist()))
    print("LOG_SCATTER =", tuple(log_scatter.round(3).tolist()))


if __name__ == "__main__":
    main()
