import pytest

import lyamap
from lyamap.cli import run


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run a command in a fresh folder; return what it printed, on standard error if it is meant to fail."""
    monkeypatch.chdir(tmp_path)

    def call(line, status=0):
        with pytest.raises(SystemExit) as stop:
            run(line.split())
        output = capsys.readouterr()
        assert stop.value.code == status, output.err
        return output.err if status else output.out

    return call


@pytest.fixture
def files(tmp_path, small, models):
    lyamap.write(small, tmp_path / "grid.h5")
    lyamap.write(models["hydro-bam"], tmp_path / "model.h5")
    lyamap.write(lyamap.observe(small, seed=1), tmp_path / "survey.h5")
