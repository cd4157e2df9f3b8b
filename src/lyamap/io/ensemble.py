"""An ensemble's folder, which a rerun can carry on from."""

import csv
import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.cosmology import Cosmology
from lyamap.core.errors import InputError
from lyamap.io import hdf5
from lyamap.io.output import SCRATCH_PREFIX, staged, staged_file
from lyamap.io.reading import reading
from lyamap.stats.ensemble import Ensemble

SETTINGS, RESULTS = "settings.json", ("ensemble.h5", "mean.csv", "covariance.csv")
MEMBERS = ("members/statistics_*.h5", "members/mock_*.h5")


class EnsembleFolder:
    """Each file appears whole or not at all, and a member counts as done once its statistics can be read."""

    def __init__(self, path: Path, redshift: float, cosmology: Cosmology) -> None:
        self.path, self._epoch = path, (redshift, cosmology)

    def earlier_settings(self) -> dict[str, Any] | None:
        """The settings of the run that made the folder, if there was one."""
        if not (path := self.path / SETTINGS).exists():
            return None
        with reading(path):
            return dict(json.loads(path.read_text()))

    def begin(self, settings: Mapping[str, Any], overwrite: bool) -> None:
        """Carry on with the same settings, or start afresh. Only `overwrite` discards anything."""
        ours = [path for name in (*MEMBERS, *RESULTS, SETTINGS) for path in self.path.glob(name)]
        if overwrite:
            for path in ours:
                path.unlink()
        elif ours:
            earlier, now = self.earlier_settings() or {}, json.loads(json.dumps(settings))
            if name := next((name for name in now if name not in earlier or earlier[name] != now[name]), None):
                raise InputError(
                    f"{self.path} was made with other settings: {name} was {earlier.get(name, 'not recorded')}, and "
                    f"is now {now[name]}.\nUse the same settings or another folder, or add --overwrite to start again."
                )
        for folder in (self.path, self.path / "members"):
            for scratch in folder.glob(f"{SCRATCH_PREFIX}*"):
                shutil.rmtree(scratch, ignore_errors=True)
        with staged_file(self.path / SETTINGS, overwrite=True) as scratch:
            scratch.write_text(json.dumps(settings, indent=1) + "\n")

    def file(self, kind: str, number: int) -> Path:
        """Where a member's "statistics" or "mock" is kept."""
        return self.path / "members" / f"{kind}_{number:05d}.h5"

    def member(self, number: int, with_mock: bool) -> dict[str, FloatArray] | None:
        """A finished member's statistics."""
        with suppress(OSError, KeyError, RuntimeError, ValueError), h5py.File(self.file("statistics", number)) as file:
            if with_mock:
                h5py.File(self.file("mock", number)).close()
            return {name: file[name][()] for name in ("k", "power", "mean_flux")}
        return None

    def write_member(self, number: int, measured: Mapping[str, FloatArray], seed: int) -> None:
        """Keep a member's statistics."""
        with hdf5.created(self.file("statistics", number), "member", *self._epoch, {"seed": seed}, True) as file:
            for name, values in measured.items():
                file.create_dataset(name, data=values, fletcher32=True)

    def write_results(self, result: Ensemble, settings: Mapping[str, Any]) -> None:
        """Write the mean and the covariance, as HDF5 and as CSV."""
        attributes = {"seed": settings["seed"], "settings": settings, "count": len(result.members)}
        with staged(self.path, True, RESULTS) as scratch:
            with hdf5.created(scratch / RESULTS[0], "ensemble", *self._epoch, attributes, False) as file:
                file["statistic"] = np.array(result.statistic, "S")
                file.update({name: getattr(result, name) for name in ("k", "members", "mean_flux", "mean")})
                file["covariance"] = covariance = result.covariance
            with (scratch / RESULTS[1]).open("w", newline="") as text:
                rows = zip(result.statistic, result.k, result.mean, np.sqrt(np.diag(covariance)), strict=True)
                csv.writer(text).writerows([("statistic", "k", "mean", "sigma"), *rows])
            np.savetxt(scratch / RESULTS[2], covariance, "%.10g", ",")
