"""Figures put a map and its overlays at their true places."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM
from astropy.table import Table
from helpers import centres, grid_of
from matplotlib.figure import Figure

import lyamap
from lyamap import InputError
from lyamap.core.sky import ComovingFrame
from lyamap.report.populations import show_radius_function
from lyamap.structure.populations import RadiusFunction

BLOB = (359 - 18, 1.0, 2.3)  # 18 degrees from the middle of a stripe that crosses RA = 0


@pytest.fixture(scope="module")
def stripe():
    grid = grid_of((3000, 300, 750), False, delta_flux=np.zeros((200, 20, 50)))
    ra, dec = np.radians([BLOB[0] - 359, BLOB[1]])
    distance = FlatLambdaCDM(100, 0.3).comoving_distance(BLOB[2]).value
    blob = distance * np.array([np.cos(dec) * np.sin(ra), np.sin(dec), np.cos(dec) * np.cos(ra)])
    seen = centres(grid.box) + np.array([-1500, -150, 3400])
    depth = np.linalg.norm(seen, axis=-1)
    fields = {"delta_flux": -np.exp(-np.sum((seen - blob) ** 2, axis=-1) / 1800)}
    fields["constrained"] = abs(depth - 3900) < 230
    return replace(grid, fields=fields, frame=ComovingFrame(359, 0, 0.3, (-1500, -150, 3400)))


def darkest(axes):
    image = axes.images[0]
    values = image.get_array()
    left, right, bottom, top = image.get_extent()
    row, column = (
        np.argwhere(values.filled(0) < 0.7 * values.min()).mean(axis=0) + 0.5
    ) / values.shape
    return left + column * (right - left), bottom + row * (top - bottom)


@pytest.mark.parametrize(("axis", "shown"), [("x", (2, 1)), ("y", (0, 2)), ("z", (0, 1))])
def test_a_wide_maps_slices_have_true_sky_axes(stripe, axis, shown):
    galaxies = Table(rows=[BLOB, (10, -1.5, 2.5)], names=("ra", "dec", "redshift"))
    at = BLOB["xyz".index(axis)]
    axes = lyamap.plot(stripe, axis=axis, at=at, catalogue=galaxies).axes[0]
    expected = np.take(BLOB, shown)
    assert np.all(abs(darkest(axes) - expected) < np.take([0.05, 0.05, 0.003], shown))
    assert np.allclose(axes.lines[0].get_xydata(), [expected])


def test_a_long_map_is_wrapped_and_its_colours_ignore_an_outlier():
    delta = np.random.default_rng(0).normal(0, 0.1, (12, 12, 220))
    delta[:, 5, 100] = 50
    grid = grid_of((24, 24, 440), False, delta_flux=delta)
    sphere = Table({"x": [17.0], "y": [12.0], "z": [300.0], "radius": [5.0]})
    rows = [axes for axes in lyamap.plot(grid, catalogue=sphere).axes if axes.images]
    assert np.allclose(
        [axes.get_xlim() for axes in rows], np.array([[0, 1], [1, 2], [2, 3]]) * 440 / 3
    )
    assert rows[0].images[0].norm.vmax < 0.5
    assert rows[2].collections[0].get_widths() == pytest.approx([6])
    image = lyamap.plot(grid, limits=(-1, 2), smoothing_sigma=6).axes[0].images[0]
    assert (image.norm.vmin, image.norm.vmax) == (-1, 2) and image.get_array().max() < 2


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"axis": "z", "at": 3.5}, "runs from"),
        ({"redshift": (3, 4)}, "rising range"),
        ({"limits": (1, 0)}, "lower value first"),
        ({"sightlines": True}, "does not record"),
        ({"at": 0, "position": 5}, "one or the other"),
    ],
)
def test_impossible_views_are_refused(stripe, settings, words):
    with pytest.raises(InputError, match=words):
        lyamap.plot(stripe, **settings)


def test_a_bin_of_one_void_does_not_stretch_the_radius_functions_axis():
    density = np.array([1e-4, 1e-5])
    error = density * [0.3, 1 - 1e-16]
    radii = RadiusFunction(np.array([2, 3]), np.array([3, 4]), np.array([9, 1]), density, error)
    axes = Figure().add_subplot()
    show_radius_function(axes, radii, None)
    assert 1e-6 < axes.get_ylim()[0] < 1e-5
