"""Imports point down the layers, heavy libraries load late, and public names are documented."""

import ast
import dataclasses
import graphlib
import inspect
import pkgutil
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import lyamap

SOURCE = Path(lyamap.__file__).parent
LAYERS = [
    {"cli"},
    {"workflows"},
    {"report"},
    {"io"},
    {"cone", "inference"},
    {"simulation", "mock", "survey", "tomography", "structure"},
    {"stats"},
    {"forest"},
    {"numerics"},
    {"core"},
]
DEPTH = {name: number for number, layer in enumerate(LAYERS) for name in layer}
PUBLIC = sorted(set(lyamap.__all__) - {"__version__"})


def imported(text, package):
    """The dotted names, below lyamap, that a module of this package imports in any way."""
    names = set()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = ["lyamap", package][: 3 - node.level] if node.level else []
            names |= {
                ".".join([*base, *filter(None, [node.module]), alias.name]) for alias in node.names
            }
    return {name.partition(".")[2] for name in names if name.split(".")[0] == "lyamap"}


def upward(text, package):
    others = {name.split(".")[0] for name in imported(text, package)} - {package}
    return {other for other in others if DEPTH.get(other, -1) <= DEPTH[package]}


def test_imports_point_down():
    found = {path: upward(path.read_text(), path.parent.name) for path in SOURCE.glob("*/*.py")}
    assert len(found) > 100 and {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "line",
    [
        "from lyamap import read",
        "from lyamap import io",
        "import lyamap",
        "from ..io import grid",
        "import lyamap.mock.model",
    ],
)
def test_that_check_sees_every_form_of_import(line):
    assert upward(line, "stats")


def test_no_modules_import_each_other_in_a_circle():
    modules = {f"{path.parent.name}.{path.stem}": path for path in SOURCE.glob("*/*.py")}
    graph = {}
    for module, path in modules.items():
        names = imported(path.read_text(), path.parent.name)
        graph[module] = {".".join(name.split(".")[:2]) for name in names} & modules.keys()
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(modules)


def test_only_the_command_line_names_options_or_handles_signals():
    library = [path for path in SOURCE.glob("*/*.py") if path.parent.name not in ("cli", "report")]
    assert [
        path.name for path in library if re.search(r"[ `]--[a-z]|import signal", path.read_text())
    ] == []


def test_the_command_line_starts_without_heavy_libraries():
    code = (
        "import sys, lyamap.cli; print({'numpy', 'numba', 'h5py', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def sections(item):
    """The text under each heading of an object's own docstring, which it must have."""
    docstring = ast.get_docstring(ast.parse(textwrap.dedent(inspect.getsource(item))).body[0])
    assert docstring
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}$", docstring, flags=re.M)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def described(section):
    """The names that stand alone on a line, with a description indented below."""
    return set(re.findall(r"^\**(\w+)\n +\S", section, re.M))


def parameters(item):
    if dataclasses.is_dataclass(item):
        return {field.name for field in dataclasses.fields(item) if field.init}
    return set(inspect.signature(item).parameters) - {"self"}


def test_that_check_wants_each_name_with_a_description_of_its_own():
    section = "\nbox\n    In Mpc/h.\nx, y\n    Shared.\nbare\n**rest\n    Any.\n    seed\n"
    assert described(section) == {"box", "rest"}


@pytest.mark.parametrize("name", [*PUBLIC, "Model.paint"])
def test_every_public_name_documents_its_parameters_and_has_examples(name):
    item = pkgutil.resolve_name(f"lyamap:{name}")
    found = sections(item)
    if inspect.isclass(item) and issubclass(item, Exception):
        return
    assert parameters(item) - described(found.get("Parameters", "")) == set()
    assert ">>> " in found.get("Examples", "")
