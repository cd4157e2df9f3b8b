"""Objects in a map: reading them, the map's values at them, and their stack."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table
from helpers import centres, grid_of
from scipy import ndimage

from lyamap import InputError
from lyamap.core.sky import ComovingFrame
from lyamap.io.catalogue import read_objects
from lyamap.structure.objects import values_at
from lyamap.structure.stacking import stack


def table_of(position):
    return Table(dict(zip("xyz", np.transpose(position), strict=True)))


def test_values_are_interpolated_and_missing_outside_the_map():
    grid = grid_of(20, False, delta_flux=np.zeros((10,) * 3))
    x, _, z = np.moveaxis(centres(grid.box), -1, 0)
    fields = {"delta_flux": 0.01 * x - 0.02 * z, "delta_flux_sigma": 0.1 * z, "constrained": x < 16}
    found = values_at(
        replace(grid, fields=fields), table_of([(3.3, 5, 7.7), (17, 5, 5), (3, -1, 5)])
    )
    assert found["in_map"].tolist() == [1, 0, 0] and np.isnan(found["delta_flux"][1:]).all()
    assert list(found["delta_flux", "delta_flux_sigma"][0]) == pytest.approx([-0.121, 0.77])


def test_the_stack_follows_each_objects_own_line_of_sight():
    """The box lies 45 degrees off its frame's axis, and the blobs are long along the sightlines."""
    frame = ComovingFrame(10, 20, 0.3, (2800, -30, 2800))
    grid = replace(grid_of((120, 60, 120), False, delta_flux=np.zeros((80, 40, 80))), frame=frame)
    position = np.array([(30.0, 30, 30), (90, 30, 40), (40, 30, 90)])
    delta = np.zeros(grid.box.shape)
    for centre in position:
        offset = centres(grid.box) - centre
        along = offset @ (centre + frame.origin) / np.linalg.norm(centre + frame.origin)
        across_squared = np.sum(offset**2, axis=-1) - along**2
        delta -= 0.2 * np.exp(-across_squared / 18 - (along - 2) ** 2 / 72)
    sky = Table(frame.to_sky(position), names=("ra", "dec", "redshift"))
    sky.add_row((10, 20, -99))
    result = stack(replace(grid, fields={"delta_flux": delta}), sky, bin_width=1.5, bins=6)
    expected = -0.2 * np.exp(-(result.bins.r_perp**2) / 18 - (result.bins.r_par - 2) ** 2 / 72)
    assert np.abs(result.bins.mean - expected).max() < 0.015
    assert result.count == 3 and result.core < 0 and result.significance > 5


def test_clustered_objects_that_ignore_the_map_are_not_significant():
    rng = np.random.default_rng(0)
    delta = ndimage.gaussian_filter(rng.normal(size=(12, 12, 200)), 1.5)
    grid = grid_of((24, 24, 400), False, delta_flux=delta)
    pulls = []
    for _ in range(25):
        groups = rng.uniform(0, grid.box.size, (10, 3)).repeat(5, axis=0)
        pulls.append(stack(grid, table_of(groups + rng.normal(size=(50, 3))), bins=2).significance)
    assert 0.65 < np.sqrt(np.mean(np.square(pulls))) < 1.35


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("name,RA,DEC,z\na,10:00:00,+02:30:00,2.4\n", {"ra": 150, "dec": 2.5, "redshift": 2.4}),
        ("X [kpc/h];Y;Z\n1500;2;3\n", {"x": 1.5, "y": 2, "z": 3}),
        ("x y z ra dec zspec\n1 2 3 150 2 2.4\n", {"z": 3, "redshift": 2.4}),
        ("x y z ra dec\n1 2 3 150 2\n", {"x": 1, "z": 3}),
    ],
)
def test_objects_are_read_with_sky_or_box_positions(tmp_path, text, columns):
    (tmp_path / "objects.txt").write_text(text)
    table = read_objects(tmp_path / "objects.txt")
    assert {name: table[name][0] for name in columns} == pytest.approx(columns)
    assert ("redshift" in table.colnames) == ("redshift" in columns)


def test_objects_that_cannot_be_placed_are_refused(tmp_path):
    (tmp_path / "objects.csv").write_text("ra,dec,flux\n150,2,1\n")
    with pytest.raises(InputError, match=r"objects\.csv"):
        read_objects(tmp_path / "objects.csv")
    grid = grid_of(20, False, delta_flux=np.zeros((10,) * 3))
    with pytest.raises(InputError, match="no sky frame"):
        stack(grid, Table({"ra": [150], "dec": [2], "redshift": [2.4]}))
    with pytest.raises(InputError, match="None of the catalogue's 1 objects"):
        stack(grid, table_of([(500, 5, 5)]))
