import pytest
from astropy.table import Table

import lyamap
from lyamap import InputError

ROWS = [(1.5, 2.0, 3.0, 4.25), (5.0, 6.0, 7.0, 2.0)]
CLEAN = "x,y,z,radius\n1.5,2,3,4.25\n5,6,7,2\n"


@pytest.mark.parametrize("name", ["a.fits", "a.ecsv", "a.CSV"])
@pytest.mark.parametrize("count", [0, 2])
def test_round_trip(tmp_path, name, count):
    lyamap.write(
        Table(rows=ROWS, names=("x", "y", "z", "radius"), meta={"volume_fraction": 0.1})[:count],
        tmp_path / name,
    )
    assert [tuple(row) for row in lyamap.read_catalogue(tmp_path / name)] == ROWS[:count]


@pytest.mark.parametrize(
    "text",
    [
        *(CLEAN.replace(",", other) for other in (";", "\t", " ", ", ")),
        "\ufeff" + CLEAN.upper().replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace("\n", "\t\n"),
        "x [kpc/h]  y (h^-1 Mpc)  z [cMpc/h]  radius\n1,500.0 2 3 4.25\n5,000.0 6 7 2\n",
        "x,y,z,radius\nkpc/h,Mpc/h,,\n1500,2,3,4.25\n5000,6,7,2\n",
        "My voids, 2\n\n# " + CLEAN.replace("\n", "\n,,,\n"),
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert [tuple(row)[:4] for row in lyamap.read_catalogue(tmp_path / "a.csv")] == ROWS


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("radius", "radius [arcmin]"), "arcmin"),
        (CLEAN.replace("x,", "x (Mpc),"), "Mpc/h"),
        (CLEAN.replace("radius", "r"), "header"),
        (CLEAN.replace("4.25", ""), "every row"),
        (CLEAN.replace("4.25", "-1"), "negative"),
        *((CLEAN.replace("1.5", error), error[:4]) for error in ("#DIV/0!", "#NAME?")),
        (CLEAN.replace("1.5", "#N/A"), "no value in row 1"),
    ],
)
def test_ambiguous_tables_name_the_cause(tmp_path, text, words):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=rf"a\.csv.*{words}"):
        lyamap.read_catalogue(tmp_path / "a.csv")
