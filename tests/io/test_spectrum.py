import numpy as np
import pytest
from helpers import CASES

import lyamap
from lyamap import Cosmology, InputError
from lyamap.io import power_table as spectrum
from lyamap.io.power_table import read_spectrum
from lyamap.simulation.linear_spectrum import FIDUCIAL_TABLE


@pytest.mark.parametrize(
    "text",
    [
        "0.01 2e4\n0.1 5e3\n1 70",
        "\ufeff0.01,2e4\r\n,\r\n0.1,5e3\r\n\r\n1,70\r\n",
        '"k [h/Mpc]";"P"\n"0.01";"2e4"\n"0.1";"5e3"\n"1";"70"\n;\n',
        "Linear power at z = 0\n3\n# k P\n1\t70\t9 # last\n% more\n"
        "0.1\t5.0D+03\t9\n0.01\t2e4\t9\n0.01\t2e4\t9",
        "0,01;20000\n0,1;5000,0\n1;70\n",
        "P k\n2e4 0.01\n5e3 0.1\n70 1",
        "# k [h/kpc]  P(k) [(Gpc/h)^3]\n1e-5 2e-5\n1e-4 5e-6\n1e-3 7e-8",
        "| k | P |\n|---|---|\n| 0.01 | 2e4 |\n| 0.1 | 5e3 |\n| 1 | 70 |",
    ],
)
def test_tables_as_people_save_them_read_alike(tmp_path, text):
    (path := tmp_path / "pk.txt").write_bytes(text.encode())
    table = read_spectrum(path)
    assert table.k == pytest.approx([0.01, 0.1, 1]) and table.power == pytest.approx([2e4, 5e3, 70])
    assert table(np.array([10**-1.5])) == pytest.approx(1e4)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"# nothing\n", "no rows"),
        (b"0.1 5e3\n", "fewer than two"),
        (b"0.1 5e3\n0.2 n/a\n", "no value in row 2"),
        (b"0.1,5e3,1\n0.2,,1\n", "no value in row 2"),
        (b"# z = 1 and z = 2\n0.1 5e3\n1 70\n", "redshifts 1, 2"),
        (b"k [s/km],P\n0.1,5e3\n1,70\n", "s/km"),
        (b"0.3 0.7\n0.1 5e3\n1 70\n", "neither rising"),
        (b"-2 4.3\n-1 3.7\n", "logarithms"),
        (b"0.1 5e3\n0.2 nan\n", "P = nan"),
        (b"0.1 5e3\n1 70\n0.1 1e3\n", "two powers at k = 0.1"),
        ("0.1 5e3\n1 70\n".encode("utf-16"), "UTF-8"),
        (b"0.1 5e3\n" * 200, "larger than"),
    ],
)
def test_bad_tables_are_refused_with_their_cause(tmp_path, monkeypatch, content, words):
    monkeypatch.setattr(spectrum, "MOST_BYTES", 1000)
    (path := tmp_path / "pk.txt").write_bytes(content)
    with pytest.raises(InputError, match=f"pk.txt.*{words}"):
        read_spectrum(path)


def evolved_sigma_8(path, **settings):
    dark = lyamap.evolve(
        box=100, cells=4, redshift=2, seed=1, spectrum=read_spectrum(path), **settings
    )
    return dark.attributes["settings"]["sigma_8"]


@pytest.mark.parametrize(
    "name", ["power_at_z1.dat", "power_without_h.txt", "power_with_thousands.csv"]
)
def test_a_table_is_taken_at_its_stated_redshift_and_units(name):
    assert evolved_sigma_8(CASES / name) == pytest.approx(0.8, abs=0.002)


@pytest.mark.parametrize(
    "title", ["at z = 3\nk [1/Mpc] P [Mpc^3]", "a = 0.25; k in 1/Mpc, P in Mpc^3"]
)
def test_it_is_converted_in_the_cosmology_of_the_run(tmp_path, title):
    k, power = np.loadtxt(FIDUCIAL_TABLE).T
    np.savetxt(tmp_path / "pk", np.c_[0.5 * k, power / 0.5**3 / 4**2], header=title)
    einstein_de_sitter = Cosmology(1, 0.5)  # in which the growth factor is the scale factor
    assert evolved_sigma_8(tmp_path / "pk", cosmology=einstein_de_sitter) == pytest.approx(
        0.8, abs=0.002
    )


@pytest.mark.parametrize("name", ["power_at_z1.dat", "power_without_h.txt"])
def test_with_nothing_stated_an_odd_amplitude_is_refused(tmp_path, name):
    np.savetxt(tmp_path / "pk", np.loadtxt(CASES / name))
    with pytest.raises(InputError, match=r"sigma_8 = (0.48|1.02).*redshift or units"):
        evolved_sigma_8(tmp_path / "pk")
    assert evolved_sigma_8(tmp_path / "pk", sigma_8=0.5) == 0.5
