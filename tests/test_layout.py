"""Imports point down the layers, and heavy libraries load late."""

import re
import subprocess
import sys
from pathlib import Path

import lyamap

LAYERS = [
    {"cli"},
    {"workflows"},
    {"report"},
    {"io"},
    {"simulation", "mock", "tomography", "structure"},
    {"stats"},
    {"numerics"},
    {"core"},
]


def test_imports_point_down():
    depth = {name: number for number, layer in enumerate(LAYERS) for name in layer}
    pairs = {
        (path.parent.name, imported)
        for path in Path(lyamap.__file__).parent.glob("*/*.py")
        for imported in re.findall(r"(?:from|import) lyamap\.(\w+)", path.read_text())
    }
    assert len(pairs) > 20
    assert [(a, b) for a, b in pairs if a != b and depth[b] <= depth[a]] == []


def test_the_command_line_starts_without_heavy_libraries():
    code = "import sys, lyamap.cli; print({'numpy', 'numba', 'h5py', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_every_public_name_loads_and_is_documented():
    assert all(getattr(lyamap, name).__doc__ for name in lyamap.__all__)
