"""CLAMATO's voids beside the ORCA paper's, its galaxies' stack, and its protoclusters."""

import numpy as np
from astropy.table import Table
from reference import Reference

import lyamap
from lyamap.io.catalogue import read_objects
from lyamap.numerics.separable import gaussian_smoothing
from lyamap.structure.objects import box_positions, in_map
from lyamap.structure.protoclusters import find_protoclusters
from lyamap.structure.stacking import stack

CUT = {"frame": "clamato", "redshift": (2.05, 2.55)}
WIENER = {"variance": 0.05, "sigma_perp": 2.5, "sigma_par": 2.0}
ORCA = {
    "ours": {},
    "the paper's": {"k1": 5},
    "matched to the paper's table": {"k0": 0.005, "k1": 15, "k2": 0.03, "k3": 0.0025},
}
RANDOMS = 1000


def paper_table(sightlines: lyamap.Sightlines) -> None:
    """Voids with the paper's thresholds and edges, in its cells of 0.5 Mpc/h."""

    def show(name: str, voids: Table) -> None:
        overlap = lyamap.compare_catalogues(voids, wiener, wiener_map.box).total_completeness
        print(
            f"{name}: {len(voids)} voids, {np.sum(voids['radius'] >= 5)} of 5 Mpc/h or more, "
            f"filling {voids.meta['volume_fraction']:.1%}, with {overlap:.1%} of the Wiener voids"
        )

    wiener_map = lyamap.reconstruct(sightlines, "wiener", cell=0.5, **WIENER)
    wiener = lyamap.find_voids(wiener_map, thresholds=(0.22, 0.175), paper_edges=True)
    show("Wiener", wiener)
    for name, settings in ORCA.items():
        flux_map = lyamap.reconstruct(sightlines, "orca", cell=0.5, **settings)
        voids = lyamap.find_voids(flux_map, thresholds=(0.192, 0.152), paper_edges=True)
        show(f"ORCA with settings {name}", voids)


def separately_shifted(flux_map: lyamap.Grid, position: np.ndarray) -> float:
    """The significance of the smoothed map at the galaxies, if each random is drawn on its own."""
    smooth = gaussian_smoothing(flux_map.box, 2)(flux_map["delta_flux"])
    x, y, z = (position[in_map(flux_map, position)] / flux_map.box.cell_size).astype(int).T
    depths = np.random.default_rng(0).integers(smooth.shape[2], size=(RANDOMS, len(z)))
    randoms = smooth[x, y, depths].mean(axis=1)
    return float((randoms.mean() - smooth[x, y, z].mean()) / randoms.std())


def main() -> None:
    """Print the table, the stack, and the catalogues with no cut in redshift."""
    folder = Reference(__doc__).folder / "data" / "clamato"
    pixels = folder / "pixel_radecz.bin"
    paper_table(lyamap.ingest(pixels, sigma_floor=0.2, **CUT))

    flux_map = lyamap.reconstruct(lyamap.ingest(pixels, **CUT), cell=1)
    galaxies = read_objects(folder / "galaxies.dat")
    print(stack(flux_map, galaxies))
    separate = separately_shifted(flux_map, box_positions(galaxies, flux_map))
    print(f"With each galaxy shifted on its own: {separate:.1f} sigma")

    whole = lyamap.reconstruct(lyamap.ingest(pixels), cell=1, errors=True, seed=1)
    for find in (lyamap.find_clusters, find_protoclusters):
        found = find(whole)
        print(f"{find.__name__}, with no cut: {np.sum(found['redshift'] < 2)} below z = 2")
        found["redshift", "radius", "significance", "false_alarm"].pprint_all()


if __name__ == "__main__":
    main()
