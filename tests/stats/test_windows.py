"""Statistics and scores count only constrained cells, and do not wrap an open box."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import grid_of

import lyamap
from lyamap import Box

EDGES = [0.3, 0.6, 1, 2, 3]


@pytest.fixture(scope="module")
def halves(box_b):
    """Box B's flux contrast as an open map; and twice as wide, with an unconstrained junk half."""
    delta = box_b.contrast("flux_redshift")
    junk = np.random.default_rng(0).normal(3, 5, delta.shape)
    mask = np.concatenate([np.ones(delta.shape), np.zeros(delta.shape)])
    wide = grid_of(
        (100, 50, 50), False, 2, delta_flux=np.concatenate([delta, junk]), constrained=mask
    )
    return grid_of(50, False, 2, delta_flux=delta), wide


def test_a_half_constrained_map_has_its_constrained_halfs_statistics(halves, box_b):
    part, wide = (lyamap.summarise(grid, edges=EDGES, sides=(0.6, 0.9)) for grid in halves)
    assert wide.multipoles.monopole == pytest.approx(part.multipoles.monopole, rel=0.03)
    assert wide.multipoles.monopole == pytest.approx(
        lyamap.power_spectrum(box_b).multipoles(EDGES).monopole, rel=0.1
    )
    assert wide.power_1d.power == pytest.approx(part.power_1d.power, rel=1e-3)
    assert np.allclose(wide.correlation.xi, part.correlation.xi, atol=2e-5)
    assert np.array_equal(wide.pdf.density, part.pdf.density)
    assert np.mean(wide.bispectrum.reduced) == pytest.approx(
        np.mean(part.bispectrum.reduced), rel=0.1
    )


def test_opposite_faces_of_an_open_box_are_not_neighbours():
    values = np.zeros((8, 8, 40))
    values[..., :4], values[..., -4:] = 1, -1
    xi = lyamap.correlation_function(
        lyamap.power_spectrum(grid_of((8, 8, 40), False, delta_flux=values))
    ).xi
    assert xi[0, 0] > 0.03 and abs(xi[4:]).max() < 1e-6


def test_a_gradient_across_an_open_box_does_not_leak_to_small_scales():
    noise = np.random.default_rng(0).normal(0, 0.02, (32,) * 3)
    sloped = grid_of(32, False, delta_flux=noise + np.linspace(-0.5, 0.5, 32))
    assert lyamap.power_spectrum(sloped).multipoles([2, 3]).monopole[0] == pytest.approx(
        0.02**2, rel=0.15
    )


def test_scores_and_void_counts_are_those_of_the_constrained_volume(box_b, tmp_path):
    flux_map = lyamap.reconstruct(lyamap.observe(box_b, seed=1), cell=50 / 64)
    delta, flux = flux_map["delta_flux"], box_b["flux_redshift"]
    wide = Box((100, 50, 50), (128, 64, 64), periodic=False)
    fields = {
        "delta_flux": np.concatenate([delta, 0 * delta]),
        "constrained": np.arange(128)[:, None, None] + 0 * delta[0] < 64,
    }
    masked = replace(flux_map, box=wide, fields=fields)
    truth = replace(box_b, box=wide, fields={"flux_redshift": np.concatenate([flux, flux[::-1]])})
    part, both = lyamap.score(flux_map, box_b), lyamap.score(masked, truth)
    for name in ("pearson", "slope", "rms_error", "web_agreement"):
        assert getattr(both, name) == pytest.approx(getattr(part, name), rel=0.05), name
    overlaps = [one.populations["voids"].overlap.total_completeness for one in (part, both)]
    assert overlaps[1] == pytest.approx(overlaps[0], abs=0.05)

    voids = lyamap.find_voids(masked)
    lyamap.write(voids, tmp_path / "voids.csv")
    expected = lyamap.radius_function(voids, flux_map, [2, 8]).density
    for catalogue, region in ((voids, masked), (lyamap.read(tmp_path / "voids.csv"), wide)):
        assert lyamap.radius_function(catalogue, region, [2, 8]).density == pytest.approx(
            expected, rel=0.1
        )
