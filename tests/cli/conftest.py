import shutil

import pytest

import lyamap
from lyamap.cli import run


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run a command in a fresh folder. Return its output, or its errors if it is meant to fail."""
    monkeypatch.chdir(tmp_path)

    def call(line, status=0):
        with pytest.raises(SystemExit) as stop:
            run(line.split())
        output = capsys.readouterr()
        assert stop.value.code == status, output.err
        return output.err if status else output.out

    return call


@pytest.fixture(scope="session")
def originals(tmp_path_factory, small, models):
    folder = tmp_path_factory.mktemp("originals")
    lyamap.write(small, folder / "grid.h5")
    lyamap.write(models["hydro-bam"], folder / "model.h5")
    lyamap.write(lyamap.observe(small, seed=1), folder / "survey.h5")
    return folder


@pytest.fixture
def files(tmp_path, originals):
    """A grid, a model and a survey in the test's folder, which it may change."""
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
