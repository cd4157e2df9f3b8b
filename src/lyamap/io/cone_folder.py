"""A light cone's folder, which patches of one sky may share and a rerun can carry on from.

`lightcone.json` has the settings that decide the sky, and the patches. For an unfinished patch it
lists the pixels that are done. It also lists the pixels that the catalogues have yet to take in.
"""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from lyamap.cone.footprint import pixel_of
from lyamap.core.cosmology import Cosmology
from lyamap.core.errors import InputError, LyamapWarning
from lyamap.forest.fits import PLANCK
from lyamap.io import quickquasars as files
from lyamap.io.output import Output, locked
from lyamap.survey.transmissions import Absorbers, Quasars

RECORD = "lightcone.json"
FORMAT = "lyamap-lightcone"
KEYS = {"settings": dict, "patches": dict, "pixels": list, "uncatalogued": list}
SETTINGS: dict[str, Any] = {"seed": int, "nside": int, "forest": dict, "quasars": str | None}
SETTINGS |= dict.fromkeys(["density", "omega_m", "hubble"], float | int)
SETTINGS |= {"omega_b": float | None}
WAIT = 600  # seconds, for another run to move its files in

Catalogues = tuple[Quasars, Absorbers]


def read_record(folder: Path) -> dict[str, Any]:
    """A light cone's record. It is empty if the file is absent, or is somebody else's."""
    record = None
    with suppress(OSError, ValueError):
        record = json.loads((folder / RECORD).read_text())
    if not (isinstance(record, dict) and record.get("format") == FORMAT):
        return {}
    if record.get("format_version") != 1:
        raise InputError(f"{folder} is from a later release. Upgrade lyamap.")
    if not (_has(record, KEYS) and _has(record["settings"], SETTINGS)):
        raise _damaged(folder)
    return record


def _has(values: Mapping[str, Any], kinds: Mapping[str, Any]) -> bool:
    return all(key in values and isinstance(values[key], kind) for key, kind in kinds.items())


def transmissions(folder: Path) -> dict[int, Path]:
    """The files of a light cone that is to be read, once they have been held against its record."""
    present, record = files.required_files(folder), read_record(folder)
    if not record:
        if (folder / RECORD).exists():
            raise _damaged(folder)
        return present
    nside = record["settings"]["nside"]
    own = {folder / files.transmission_name(pixel, nside) for pixel in record["pixels"]}
    own |= {path.with_suffix("") for path in own}  # as they are once unpacked
    if stray := [path for path in present.values() if path not in own]:
        raise InputError(f"{stray[0]} is not part of the light cone in {folder}. Move it away.")
    lost = len(set(record["pixels"]) - present.keys())
    if lost or any(state != "finished" for state in record["patches"].values()):
        problem = f"lacks {lost} of its {lost + len(present)} files" if lost else "is unfinished"
        message = (
            f"{folder} {problem}, so it covers less sky than was asked for. "
            "Run the same `lyamap lightcone` again to complete it."
        )
        warnings.warn(message, LyamapWarning, stacklevel=2)
    return present


def _damaged(folder: Path) -> InputError:
    return InputError(
        f"{folder / RECORD} is damaged, so the light cone's cosmology and forest are unknown.\n"
        "Copy the file again, or make the light cone in another folder."
    )


def read_cosmology(folder: Path) -> Cosmology:
    """A light cone's cosmology. Another program's folder is taken to have Planck 2018's."""
    settings = read_record(folder).get("settings")
    if not settings:
        return PLANCK
    return Cosmology(settings["omega_m"], settings["hubble"], settings["omega_b"])


class ConeFolder:
    """One run's view of the folder, for the `patch` of sky that it makes.

    With `overwrite`, an earlier light cone stays whole until the first new files are ready.
    """

    def __init__(
        self, path: Path, settings: Mapping[str, Any], patch: str, overwrite: bool
    ) -> None:
        self.path, self.patch = path, patch
        self.settings = json.loads(json.dumps(settings))
        self.nside = int(settings["nside"])
        self._is_replacing = overwrite
        self._catalogues: dict[int, Catalogues] = {}

    def missing(self, pixels: Sequence[int]) -> list[int]:
        """Those of the patch's pixels that are still to be made, if the folder can take them."""
        record, own = self._record()
        names = [files.transmission_name(pixel, self.nside) for pixel in pixels]
        present = [name for name in names if (self.path / name).exists()]
        self._output(own).require_free(
            [RECORD, files.MASTER, files.MASTER_DLA, *present, *names[:1]]
        )
        state = record["patches"].get(self.patch, [])
        done = set(pixels if state == "finished" else state)
        lost = {pixel for pixel in record["pixels"] if not (self.path / self._name(pixel)).exists()}
        return [pixel for pixel in pixels if pixel not in done or pixel in lost]

    def add(self, scratch: Path, pixels: Sequence[int], made: Mapping[int, Catalogues]) -> None:
        """Move in the files that were `made` for these pixels, joined to any already there."""
        with self._changing(scratch) as record:
            self._catalogues |= made
            for pixel in made.keys() & set(record["pixels"]):
                if (self.path / self._name(pixel)).exists():
                    self._catalogues[pixel] = _join(
                        scratch / self._name(pixel), self.path / self._name(pixel)
                    )
            names = [self._name(pixel) for pixel in made]
            self._output(self._own(record)).require_free(names)
            # The record claims the files first, so that a run killed in between knows its own.
            for key in ("pixels", "uncatalogued"):
                record[key] = sorted({*record[key], *made})
            state = record["patches"].setdefault(self.patch, [])
            self._save(record, scratch)
            self._output(self._own(record)).move_in(scratch, names)
            if state != "finished":
                record["patches"][self.patch] = sorted({*state, *pixels})

    def finish(self, scratch: Path, cosmology: Cosmology) -> Catalogues:
        """Bring the catalogues up to date, and give them."""
        with self._changing(scratch) as record:
            present = [one for one in record["pixels"] if (self.path / self._name(one)).exists()]
            parts, stale = [], set(present)
            if all((self.path / name).exists() for name in (files.MASTER, files.MASTER_DLA)):
                stale &= set(record["uncatalogued"])
                quasars, absorbers = files.read_masters(self.path)
                pixel = pixel_of(quasars.ra, quasars.dec, self.nside)
                quasars = quasars[np.isin(pixel, list(set(present) - stale))]
                parts.append((quasars, absorbers[np.isin(absorbers.quasar_id, quasars.id)]))
            parts += [self._catalogues_of(pixel) for pixel in sorted(stale)]
            quasars = Quasars.joined([part[0] for part in parts])
            absorbers = Absorbers.joined([part[1] for part in parts])
            files.write_masters(scratch, quasars, absorbers, self.nside, cosmology)
            self._output(self._own(record)).move_in(scratch, [files.MASTER, files.MASTER_DLA])
            record["uncatalogued"] = []
            record["patches"][self.patch] = "finished"
        return quasars, absorbers

    def _catalogues_of(self, pixel: int) -> Catalogues:
        """A file's catalogues. This run's serve unless another run has added to the file."""
        path = self.path / self._name(pixel)
        known = self._catalogues.get(pixel)
        if known and (len(read_record(self.path)["patches"]) == 1 or _count(path) == len(known[0])):
            return known
        skewers = files.read_skewers(path)
        return skewers.quasars, skewers.absorbers

    @contextmanager
    def _changing(self, scratch: Path) -> Iterator[dict[str, Any]]:
        with locked(self.path, WAIT):
            record, own = self._record()
            if self._is_replacing:
                self._output(own).move_in(scratch, [], own - {RECORD})
                self._is_replacing = False
            self._output(own).require_free([RECORD, files.MASTER, files.MASTER_DLA])
            self._save(record, scratch)
            yield record
            self._save(record, scratch)

    def _record(self) -> tuple[dict[str, Any], set[str]]:
        """The record to carry on from, and the files that the folder's own record claims."""
        earlier = read_record(self.path)
        own = self._own(earlier) if earlier else set()
        if earlier and not self._is_replacing:
            for name, value in self.settings.items():
                if earlier["settings"].get(name) != value:
                    raise InputError(
                        f"{self.path} holds another sky: {name} was "
                        f"{earlier['settings'].get(name)!s:.80}, and is now {value!s:.80}.\n"
                        "Use the same settings or another folder, "
                        "or add `overwrite=True` to start again."
                    )
            return earlier, own
        record = {"format": FORMAT, "format_version": 1, "settings": self.settings}
        return record | {"patches": {}, "pixels": [], "uncatalogued": []}, own

    def _own(self, record: Mapping[str, Any]) -> set[str]:
        nside = record["settings"]["nside"]
        names = {files.transmission_name(int(pixel), int(nside)) for pixel in record["pixels"]}
        return {RECORD, files.MASTER, files.MASTER_DLA, *names}

    def _name(self, pixel: int) -> str:
        return files.transmission_name(pixel, self.nside)

    def _output(self, own: set[str]) -> Output:
        return Output(self.path, own, overwrite=True)

    def _save(self, record: Mapping[str, Any], scratch: Path) -> None:
        (scratch / RECORD).write_text(json.dumps(record) + "\n")
        (scratch / RECORD).replace(self.path / RECORD)


def _count(path: Path) -> int:
    return len(files.read_metadata(path)[1])


def _join(new: Path, old: Path) -> Catalogues:
    """Add an old file's other skewers to a new one."""
    header, rows = files.read_metadata(new)
    skewers = files.read_skewers(new)
    if not np.isin(files.read_metadata(old)[1]["MOCKID"], rows["MOCKID"]).all():
        earlier = files.read_skewers(old)
        skewers = skewers.followed_by(earlier[~np.isin(earlier.quasars.id, skewers.quasars.id)])
        skewers = skewers[np.argsort(skewers.quasars.id)]
        cards = {key: header[key] for key in ("HPXNSIDE", "HPXPIXEL", "SEED")}
        files.write_skewers(new, skewers, cards)
    return skewers.quasars, skewers.absorbers
