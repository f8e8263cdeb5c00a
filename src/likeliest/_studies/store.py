"""The outcome of every finished replicate, in memory and, if asked, in one NetCDF file.

The file is only ever replaced whole, by renaming a complete copy, so a kill or a full disk leaves the last one intact.
"""

import contextlib
import glob
import json
import os
import time
import uuid
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from likeliest._simulation.fingerprint import is_same
from likeliest._simulation.rules import Outcomes

FORMAT, FORMAT_VERSION = "likeliest study", 1
_TYPES = Outcomes(np.int32, np.int8, np.float32, np.int8, np.int8)  # type: ignore[arg-type]
_NOT_RUN = -2
_ABANDONED_AFTER = 600  # seconds
_TIME_SHARE = 0.05  # the most that is spent on saving


@dataclass
class Series:
    """One criterion in one cell."""

    about: dict[str, Any]
    """The cell's and the candidates' labels, the scenario's fingerprint, and a description of the rule."""
    outcomes: Outcomes = field(default_factory=lambda: Outcomes(*(np.empty(0, kind) for kind in _TYPES)))

    def first(self, count: int) -> Outcomes:
        """That many replicates, whether or not they have been run."""
        if count > len(self.outcomes.picked):
            spare = count - len(self.outcomes.picked)
            self.outcomes = Outcomes(*(np.pad(own, (0, spare), constant_values=_NOT_RUN) for own in self.outcomes))
        return Outcomes(*(own[:count] for own in self.outcomes))

    def is_done(self, count: int) -> np.ndarray:
        return self.first(count).picked != _NOT_RUN

    def add(self, start: int, outcomes: Outcomes) -> None:
        is_done = outcomes.picked != _NOT_RUN
        for own, new in zip(self.first(start + len(is_done)), outcomes):
            own[start:][is_done] = new[is_done]


class Store:
    """``settings`` are what all of a study's cells share. Without a path nothing is written."""

    def __init__(self, path: Any, settings: dict[str, Any] | None = None) -> None:
        self.path = None if path is None else Path(path).expanduser().resolve()
        if self.path and self.path.is_dir():
            self.path /= "study.nc"
        self.settings, self.series = settings or {}, dict[tuple[str, str], Series]()
        self.versions: dict[str, str] = {}
        self._stamp: object = None
        self._next_save, self._is_saved, self._has_warned = 0.0, True, False
        self._read()

    def refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"The store {self.path} holds a different study: {reason}. It is unchanged; name another file."
        )

    def open_series(self, cell: str, criterion: str, about: dict[str, Any]) -> Series:
        """What is stored for a criterion in a cell, provided that it is the same one."""
        series = self.series.setdefault((cell, criterion), Series(about))
        if series.about["rule"] != about["rule"]:
            raise self.refusal(f"its criterion {criterion!r} is another function")
        return series

    def check_cells(self, cells: dict[str, dict[str, Any]]) -> None:
        """Refuse the store if it has another scenario for any of these cells."""
        for (cell, _), series in self.series.items():
            old, new = series.about, cells.get(cell, series.about)
            if old["candidates"] != new["candidates"] or not is_same(old["fingerprint"], new["fingerprint"]):
                raise self.refusal(
                    f"the laws or sizes in its cell {cell} differ, or another release of NumPyro drew from them"
                )

    def add(self, cell: str, criterion: str, start: int, outcomes: Outcomes) -> None:
        self.series[cell, criterion].add(start, outcomes)
        self._is_saved = False

    def _current_stamp(self) -> object:
        status = self.path.stat() if self.path and self.path.exists() else None
        return (status.st_ino, status.st_mtime_ns) if status and status.st_size else None

    def _read(self) -> None:
        """Take in what the file holds, if it has changed; another run may be adding to it too."""
        stamp = self._current_stamp()
        if stamp in (None, self._stamp):
            return
        try:
            data = xr.load_dataset(self.path, engine="scipy")
        except (TypeError, ValueError, IndexError):
            data = xr.Dataset()
        if data.attrs.get("format") != FORMAT:
            raise ValueError(
                f"{self.path} is not the store of a study, or is damaged. It is unchanged; name another file."
            )
        if data.attrs["format_version"] > FORMAT_VERSION:
            raise ValueError(
                f"The store {self.path} has format {data.attrs['format_version']}. Upgrade likeliest to read it."
            )
        settings = json.loads(data.attrs["settings"])
        for name, value in self.settings.items():
            if settings[name] != value:
                raise self.refusal(f"it has {name} {settings[name]}, not {value}")
        self.settings, self.versions = settings, json.loads(data.attrs["versions"]) | self.versions
        edges = data["length"].to_numpy().cumsum()[:-1]
        pieces = zip(*(np.split(data[name].to_numpy(), edges) for name in Outcomes._fields))
        cells, criteria, abouts = (data[name].to_numpy().tolist() for name in ("cell", "criterion", "about"))
        self.check_cells(dict(zip(cells, map(json.loads, abouts))))
        for cell, criterion, about, own in zip(cells, criteria, abouts, pieces):
            self.open_series(cell, criterion, json.loads(about)).add(0, Outcomes(*own))
        self._stamp = stamp

    def _as_dataset(self) -> xr.Dataset:
        begun = {key: series for key, series in self.series.items() if (series.outcomes.picked != _NOT_RUN).any()}
        lengths = [np.flatnonzero(series.outcomes.picked != _NOT_RUN)[-1] + 1 for series in begun.values()]
        fields = zip(*(series.first(length) for series, length in zip(begun.values(), lengths)))
        cells, criteria = zip(*begun)
        texts = {"cell": cells, "criterion": criteria, "about": [json.dumps(series.about) for series in begun.values()]}
        return xr.Dataset(
            {name: ("replicate", np.concatenate(own)) for name, own in zip(Outcomes._fields, fields)}
            | {"length": ("series", np.array(lengths, np.int32), {"sample_dimension": "replicate"})},
            {name: ("series", np.array(own, object)) for name, own in texts.items()},
            {
                "format": FORMAT,
                "format_version": FORMAT_VERSION,
                "settings": json.dumps(self.settings),
                "versions": json.dumps(self.versions),
            },
        )

    def prepare(self) -> None:
        """Fail before any work is done if the file could never be written, and clear what a killed run left."""
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not os.access(self.path.parent, os.W_OK):
                raise PermissionError(f"The folder of the store {self.path} cannot be written to. Name another.")
            for draft in self.path.parent.glob(f".{glob.escape(self.path.name)}.{'?' * 8}.tmp"):
                with contextlib.suppress(OSError):
                    if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER:
                        draft.unlink()

    def save(self, now: bool = False) -> None:
        """Write what is new, unless that was done too recently. If the disk fails, the work stays in memory."""
        started = time.monotonic()
        if not self.path or self._is_saved or (started < self._next_save and not now):
            return
        draft = self.path.with_name(f".{self.path.name}.{uuid.uuid4().hex[:8]}.tmp")
        try:
            self._read()
            with draft.open("wb") as file:
                file.write(self._as_dataset().to_netcdf(engine="scipy"))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
            self._stamp, self._is_saved = self._current_stamp(), True
        except OSError as error:
            if now or not self._has_warned:
                rest = (
                    "The result is whole, but its last part is not stored"
                    if now
                    else "The study goes on, and will try again"
                )
                warnings.warn(f"Could not write to {self.path} ({error}). What it held is safe. {rest}.", stacklevel=2)
            self._has_warned = True
        finally:
            draft.unlink(missing_ok=True)
        self._next_save = started + (time.monotonic() - started) / _TIME_SHARE
