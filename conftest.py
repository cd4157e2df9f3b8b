"""Settings for the examples in the docstrings. The tests' own fixtures are in tests/conftest.py."""

import pytest


@pytest.fixture(autouse=True)
def empty_folder_for_a_doctest(request: pytest.FixtureRequest) -> None:
    """Run each docstring's examples in an empty folder, so that they may write files."""
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
