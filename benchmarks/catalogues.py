"""Default catalogues on clean, dirty, empty and uneven surveys, and protoclusters' masses."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from fit_catalogues import maps_of, mock_with_matter
from reference import Reference

import lyamap
from lyamap.numerics.separable import gaussian_smoothing
from lyamap.structure.edges import positions
from lyamap.structure.protoclusters import find_protoclusters, protocluster_regions
from lyamap.structure.spheres import neighbourhood

NUMBERS = (1, 2, 3)
FINDERS = {"voids": lyamap.find_voids, "clusters": lyamap.find_clusters}
UNSEEN_MOCKS = ((2.2, 301), (2.5, 302), (2.9, 303))  # redshifts and seeds


def noise_and_edges(reference: Reference) -> None:
    """Compare each clean survey with its noise alone, and see where the largest voids lie."""
    for number in NUMBERS:
        clean = reference.read(f"survey_b_{number}")
        noise = replace(clean, delta=np.random.default_rng(number).normal(0, clean.sigma))
        for name, survey in (("clean", clean), ("noise", noise)):
            flux_map = lyamap.reconstruct(survey)
            voids = lyamap.find_voids(flux_map)
            cells = positions(voids[:10]) // flux_map.box.cell_size
            outermost = np.any((cells == 0) | (cells + 1 == flux_map.box.shape), axis=1).sum()
            print(
                f"{name} {number}: voids fill {voids.meta['volume_fraction']:.2%}, with "
                f"{outermost} of the largest ten in the outermost cells; "
                f"{len(lyamap.find_clusters(flux_map))} clusters; "
                f"{len(find_protoclusters(flux_map))} protoclusters"
            )


def false_clusters(reference: Reference) -> None:
    """A cluster is false if the true flux in its sphere, smoothed alike, is not below the mean."""
    truth = reference.read("flux_b_z2.5")
    for number in NUMBERS:
        survey = reference.read(f"survey_b_{number}_dirty")
        flux_map = lyamap.reconstruct(survey, errors=True, seed=number)
        true = gaussian_smoothing(truth.box, 2)(truth.contrast("flux_redshift"))
        for find in (lyamap.find_clusters, find_protoclusters):
            found = find(flux_map)
            found = found[found["significance"] > 4]
            means = [
                round(float(neighbourhood(true, flux_map.box, centre, radius)[1].mean()), 3)
                for centre, radius in zip(positions(found), found["radius"], strict=True)
            ]
            print(f"dirty {number}, {find.__name__} above 4 sigma: true mean deltas {means}")


def halves(reference: Reference) -> None:
    """Purity and completeness with spacings of 1.2 and 5 Mpc/h on the two sides of x = 25."""
    truth = reference.read("flux_b_z2.5")
    truth = replace(truth, box=replace(truth.box, periodic=False))
    dense = np.broadcast_to(truth.box.centres(0)[:, None, None] < 25, truth.box.shape)
    true = {name: find(truth) for name, find in FINDERS.items()}
    for seed in NUMBERS:
        survey = lyamap.observe(truth, "pfs", spacing=1.2, seed=seed)
        kept = np.random.default_rng(seed).random(survey.count) < (1.2 / 5) ** 2
        survey = survey.select((survey.position[:, 0] < 25) | kept[survey.line])
        flux_map = lyamap.reconstruct(survey, cell=0.5)
        known = np.ones_like(dense) if flux_map.known is None else flux_map.known
        found = {name: find(flux_map) for name, find in FINDERS.items()}
        for side, half in (("1.2", dense), ("5", ~dense)):
            region = replace(truth, fields={"constrained": half})
            words = [f"seed {seed}, spacing {side}: {known[half].mean():.1%} constrained"]
            for name in FINDERS:
                overlap = lyamap.compare_catalogues(found[name], true[name], region)
                shares = overlap.total_purity, overlap.total_completeness
                words.append("{} {:.2f} pure and {:.2f} complete".format(name, *shares))
            print("; ".join(words))


def mass_errors(name: str, pairs: Iterable[tuple[lyamap.Grid, lyamap.Grid]]) -> None:
    """Hold the masses against the matter in the regions, for maps on the matter's own cells."""
    rows = []
    for flux_map, matter in pairs:
        label = protocluster_regions(flux_map)["protocluster"]
        cell_mass = 2.775e11 * matter.cosmology.omega_m * matter.box.volume / matter.box.cells
        found = find_protoclusters(flux_map)
        for row, centre in zip(found, positions(found), strict=True):
            in_region = matter["dm_density"][label == row["id"]].sum()
            in_sphere = neighbourhood(matter["dm_density"], matter.box, centre, row["radius"])[1]
            true = np.log10(cell_mass * np.array([in_region, in_sphere.sum()]))
            rows.append([*(row["log_mass"] - true), row["log_mass_error"]])
    *misses, error = np.transpose(rows)
    for where, miss in zip(("regions", "spheres"), misses, strict=True):
        print(
            f"{name}, {len(error)} {where}: bias {miss.mean():+.3f} dex, scatter {miss.std():.3f}, "
            f"{np.mean(abs(miss) < error):.1%} within their errors"
        )


def masses(reference: Reference) -> None:
    """Masses on mocks that the calibration did not see, and on the simulation of box B."""
    mocks = ((mock_with_matter(z, seed, None), seed) for z, seed in UNSEEN_MOCKS)
    mass_errors("mocks", ((one, mock) for mock, seed in mocks for one in maps_of(mock, seed)))
    box_b = reference.read("grid_b_z2.5")
    maps = (one for seed in range(4) for one in maps_of(box_b, seed))
    mass_errors("box B", ((one, box_b) for one in maps))


if __name__ == "__main__":
    shared = Reference(__doc__)
    for check in (noise_and_edges, false_clusters, halves, masses):
        check(shared)
