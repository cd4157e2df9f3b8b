import numpy as np
import pytest

from lyamap import InputError
from lyamap.io import spectrum
from lyamap.io.spectrum import read_spectrum


@pytest.mark.parametrize(
    "text",
    [
        "0.01 2e4\n0.1 5e3\n1 70",
        "\ufeff0.01,2e4\r\n,\r\n0.1,5e3\r\n\r\n1,70\r\n",
        '"k [h/Mpc]";"P"\n"0.01";"2e4"\n"0.1";"5e3"\n"1";"70"\n;\n',
        "Linear power at z = 0\n3\n# k P\n1\t70\t9 # last\n% more\n0.1\t5.0D+03\t9\n0.01\t2e4\t9\n0.01\t2e4\t9",
        "| k | P |\n|---|---|\n| 0.01 | 2e4 |\n| 0.1 | 5e3 |\n| 1 | 70 |",
    ],
)
def test_tables_as_people_save_them_read_alike(tmp_path, text):
    (path := tmp_path / "pk.txt").write_bytes(text.encode())
    table = read_spectrum(path)
    assert table.k.tolist() == [0.01, 0.1, 1] and table.power.tolist() == [2e4, 5e3, 70]
    assert table(np.array([10**-1.5])) == pytest.approx(1e4)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"# nothing\n", "no rows"),
        (b"0.1 5e3\n", "fewer than two"),
        (b"0.1 5e3\n0.2 n/a\n", "line 2, is not two numbers"),
        (b"0.1,5e3,1\n0.2,,1\n", "line 2, is not two numbers"),
        (b"0,1;5000,0\n0,2;2000,5\n", "decimal commas"),
        (b"0,1;5000\n0,2;2000\n", "decimal commas"),
        (b"0.3 0.7\n0.1 5e3\n1 70\n", "neither rising"),
        (b"-2 4.3\n-1 3.7\n", "logarithms"),
        (b"0.1 5e3\n0.2 nan\n", "P = nan"),
        (b"0.1 5e3\n1 70\n0.1 1e3\n", "two powers at k = 0.1"),
        ("0.1 5e3\n1 70\n".encode("utf-16"), "UTF-8"),
        (b"0.1 5e3\n" * 200, "1,600 bytes"),
    ],
)
def test_bad_tables_are_refused_with_their_cause(tmp_path, monkeypatch, content, words):
    monkeypatch.setattr(spectrum, "MOST_BYTES", 1000)
    (path := tmp_path / "pk.txt").write_bytes(content)
    with pytest.raises(InputError, match=f"pk.txt.*{words}"):
        read_spectrum(path)
