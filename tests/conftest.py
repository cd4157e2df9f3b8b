from dataclasses import replace

import pytest

import lyamap
from lyamap.workflows.demo import DATA


@pytest.fixture(scope="session")
def box_a():
    return lyamap.read(DATA / "box_a.h5")


@pytest.fixture(scope="session")
def box_b():
    return lyamap.read(DATA / "box_b.h5")


@pytest.fixture(scope="session")
def models(box_a):
    """A model of each method, trained on box A when first asked for."""

    class Models(dict):
        def __missing__(self, method):
            return self.setdefault(method, lyamap.train(box_a, method, seed=1))

    return Models()


@pytest.fixture(scope="session")
def small(box_a):
    """A corner of box A, with a made-up temperature and real-space flux, for quick runs of many options."""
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
