"""An ensemble's folder, which a rerun can carry on from."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.cosmology import Cosmology
from lyamap.core.errors import InputError
from lyamap.core.version import __version__
from lyamap.io import hdf5
from lyamap.io.covariance import write_covariance, write_rows
from lyamap.io.output import Output, locked, scratch_in
from lyamap.numerics.random import settle_seed, stream_key
from lyamap.stats.ensemble import Ensemble, Members

if TYPE_CHECKING:
    from lyamap.stats.cone_ensemble import ConeEnsemble

SETTINGS = "settings.json"
RESULTS = ("ensemble.h5", "mean.csv", "covariance.csv")
OF_BOXES = ("k", "power", "mean_flux")  # what a member's statistics hold
OF_BINS = ("auto", "auto_variance", "cross", "cross_variance")
OF_CONES = ("value", "variance", "r", "k", "redshift", *OF_BINS)
VERSION = "lyamap_version"  # the one setting that members do not depend on


def member_seed(seed: int, number: int) -> int:
    """The seed of one member of the ensemble with this seed."""
    return stream_key(seed, f"mock {number}") >> 1


def member_file(kind: str, number: int) -> str:
    """Where in the folder a member's "statistics" or "mock" is kept."""
    return f"members/{kind}_{number:05d}.h5"


@contextmanager
def ensemble_folder(path: Path, redshift: float, cosmology: Cosmology) -> Iterator[EnsembleFolder]:
    """The folder, locked against other runs."""
    Output(path, [SETTINGS], overwrite=True).require_free([SETTINGS])
    with scratch_in(path, path) as scratch, locked(path):
        (scratch / "members").mkdir()
        yield EnsembleFolder(path, scratch, redshift, cosmology)


class EnsembleFolder:
    """An ensemble's files, which are written in `scratch` and then moved in.

    `earlier` holds the last run's settings. An earlier ensemble that is to be replaced stays whole
    until the first new member is ready.
    """

    def __init__(self, path: Path, scratch: Path, redshift: float, cosmology: Cosmology) -> None:
        self.path = path
        self.scratch = scratch
        self.earlier = _read_settings(path / SETTINGS)
        self._epoch = (redshift, cosmology)
        self._own = self._earlier_files()
        self._stale: set[str] = set()
        self._pending = [SETTINGS]
        self._settings: Mapping[str, Any] = {}
        self.seed = self.count = 0

    def _earlier_files(self) -> set[str]:
        if not self.earlier:
            return set()
        own = {SETTINGS, *RESULTS}
        for path in self.path.glob("members/*.h5"):
            parts = re.fullmatch(r"(statistics|mock)_(\d{5})\.h5", path.name)
            if not parts:
                continue
            seed = member_seed(self.earlier["seed"], int(parts[2]))
            kept_box = self.earlier["keep_boxes"] and _seed_of(path) in (seed, None)
            if parts[1] == "statistics" or kept_box:
                own.add(f"members/{path.name}")
        return own

    def plan(
        self, settings: Mapping[str, Any], seed: int | None, count: int, overwrite: bool
    ) -> None:
        """Refuse a run that cannot carry on or, with `overwrite`, start again. No file changes.

        With no `seed`, a run that carries on keeps the last one's.
        """
        if seed is None and not overwrite:
            seed = self.earlier.get("seed")
        self.seed, self.count = settle_seed(seed), count
        settings = {**settings, "seed": self.seed, VERSION: __version__}
        self._settings = json.loads(json.dumps(settings))
        if overwrite:
            self._stale = self._own - {SETTINGS}
        elif self.earlier:
            self._require_same_settings(count)
        kinds = ("statistics", "mock") if settings["keep_boxes"] else ("statistics",)
        members = {member_file(kind, n) for kind in kinds for n in range(1, count + 1)}
        present = {f"members/{path.name}" for path in self.path.glob("members/*")}
        names = [SETTINGS, *RESULTS, member_file("statistics", 1), *sorted(members & present)]
        self._output().require_free(names)

    def _require_same_settings(self, count: int) -> None:
        for name, value in self._settings.items():
            if name != VERSION and self.earlier.get(name) != value:
                raise InputError(
                    f"{self.path} was made with other settings: "
                    f"{name} was {self.earlier.get(name)}, and is now {value}.\n"
                    "Use the same settings or another folder, "
                    "or add `overwrite=True` to start again."
                )
        if member_file("statistics", count + 1) in self._own:
            raise InputError(
                f"{self.path} was made with other settings: it has over {count} mocks. "
                "Raise `count`."
            )

    def member(self, number: int) -> dict[str, FloatArray] | None:
        """A finished member's statistics, if they can be read and were made from its own seed."""
        statistics, mock = (member_file(kind, number) for kind in ("statistics", "mock"))
        if not (self.path / statistics).exists():
            return None
        seed = member_seed(self.seed, number)
        names = [statistics, mock] if self._settings["keep_boxes"] else [statistics]
        if statistics in self._stale or any(_seed_of(self.path / name) != seed for name in names):
            return None
        with suppress(OSError, KeyError), h5py.File(self.path / statistics) as file:
            wanted = OF_BOXES if "box" in self._settings else OF_CONES
            return {name: file[name][()] for name in wanted}
        return None

    def write_member(self, number: int, measured: Mapping[str, FloatArray]) -> None:
        """Keep a member's statistics, and the mock that its job left in the scratch folder."""
        statistics, mock = (member_file(kind, number) for kind in ("statistics", "mock"))
        attributes = {"seed": member_seed(self.seed, number)}

        def content(file: h5py.File) -> None:
            for name, values in measured.items():
                file.create_dataset(name, data=values, fletcher32=True)

        hdf5.write_file(self.scratch / statistics, "member", *self._epoch, attributes, content)
        self._keep([mock, statistics] if self._settings["keep_boxes"] else [statistics])

    def write_results(self, result: Members) -> None:
        """Write the mean and the covariance, as HDF5 and as CSV."""
        settings = self._settings
        covariance = result.covariance
        attributes = {"seed": settings["seed"], "settings": settings, "count": len(result.members)}
        attributes["is_invertible"] = result.is_invertible
        arrays: dict[str, Any] = vars(result) | {"mean": result.mean, "covariance": covariance}
        arrays["statistic"] = np.array(arrays["statistic"], "S")
        arrays |= {f"bins/{name}": values for name, values in arrays.pop("bins", {}).items()}
        header = ("ensemble", *self._epoch, attributes)
        hdf5.write_file(self.scratch / RESULTS[0], *header, lambda file: file.update(arrays))
        columns = {"mean": result.mean, "sigma": np.sqrt(np.diag(covariance))}
        write_rows(self.scratch / RESULTS[1], result.labels | columns)
        write_covariance(self.scratch / RESULTS[2], result.labels, covariance, result.advice)
        self._keep(list(RESULTS))

    def _keep(self, names: list[str]) -> None:
        if self._pending:
            (self.scratch / SETTINGS).write_text(json.dumps(self._settings, indent=1) + "\n")
        self._output().move_in(self.scratch, self._pending + names, self._stale)
        self._pending, self._stale = [], set()

    def _output(self) -> Output:
        return Output(self.path, self._own, overwrite=True)


def read_ensemble(path: str | Path) -> "Ensemble | ConeEnsemble":
    """Read the `ensemble.h5` of a finished run, of boxes or of light cones."""
    with hdf5.opened(Path(path), "ensemble") as file:
        statistic = tuple(file["statistic"][()].astype(str).tolist())
        if "bins" not in file:
            names = ["k", "members", "mean_flux"]
            return Ensemble(statistic, **hdf5.load({name: file[name] for name in names}))
        from lyamap.stats.cone_ensemble import ConeEnsemble

        names = ["r", "k", "redshift", "members", "own_variance"]
        arrays = hdf5.load({name: file[name] for name in names})
        return ConeEnsemble(statistic, **arrays, bins=hdf5.load(hdf5.datasets(file["bins"])))


def _read_settings(path: Path) -> dict[str, Any]:
    """An ensemble's settings. There are none if the file is absent, or is somebody else's."""
    with suppress(OSError, ValueError):
        settings = json.loads(path.read_text())
        if isinstance(settings, dict) and settings.keys() >= {
            "model",
            "seed",
            "keep_boxes",
            VERSION,
        }:
            return settings
    return {}


def _seed_of(path: Path) -> int | None:
    """The seed that a file records: -1 if it records none, and None if it cannot be opened."""
    with suppress(OSError), h5py.File(path) as file:
        return int(file.attrs.get("seed", -1))
    return None
