import itertools
from dataclasses import replace

import pytest
from astropy.table import Table
from helpers import FIXTURES

import lyamap
from lyamap.mock import bias_fit, network_fit
from lyamap.workflows.demo import DATA


@pytest.fixture(scope="session")
def box_a():
    return lyamap.read(DATA / "box_a.h5")


@pytest.fixture(scope="session")
def box_b():
    return lyamap.read(DATA / "box_b.h5")


@pytest.fixture(scope="session")
def whole_box_b(box_b):
    """Box B with its gas and its velocity along x, which the package does not ship."""
    rest = lyamap.read(FIXTURES / "nyx" / "rest_of_b.h5")
    return replace(box_b, fields={**box_b.fields, **rest.fields})


@pytest.fixture(scope="session")
def linear_b():
    """The linear field that seeded box B, rounded by `benchmarks/fixtures.py`."""
    return lyamap.read(FIXTURES / "nyx" / "linear_b.h5")


@pytest.fixture(scope="session")
def models(box_a):
    """A model of each method, trained on box A when first asked for."""

    class Models(dict):
        def __missing__(self, method):
            return self.setdefault(method, lyamap.train(box_a, method, seed=1))

    return Models()


@pytest.fixture(scope="session")
def small(box_a):
    """A corner of box A, with a made-up temperature and real-space flux, for quick runs."""
    fields = {name: values[:24, :20, :27] for name, values in box_a.fields.items()}
    fields |= {
        name: fields[name] / fields[name].mean()
        for name in ("dm_density", "hii_density", "hi_density")
    }
    fields |= {
        "temperature": 1e4 * fields["hii_density"] ** 0.6,
        "flux_real": 0.85 ** fields["hi_density"],
    }
    return replace(
        box_a, box=lyamap.Box([n * 50 / 64 for n in (24, 20, 27)], (24, 20, 27)), fields=fields
    )


@pytest.fixture
def ingested(tmp_path):
    """Save a table, text or bytes in a new file, and ingest it."""
    numbers = itertools.count()

    def ingest(content, suffix=".ecsv", **settings):
        path = tmp_path / f"pixels{next(numbers)}{suffix}"
        if isinstance(content, Table):
            content.write(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return lyamap.ingest(path, **settings)

    return ingest


@pytest.fixture
def quickly(monkeypatch):
    """Train networks briefly, for tests of anything but their accuracy."""
    monkeypatch.setattr(network_fit, "STEPS", 600)
    monkeypatch.setattr(bias_fit, "NETWORK_CELLS", 20_000)
