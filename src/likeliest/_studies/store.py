"""The outcome of every finished replicate, in memory and, if asked, in a file that other runs may add to."""

import contextlib
import os
import threading
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from likeliest._simulation.fingerprint import is_same
from likeliest._simulation.outcomes import Outcomes
from likeliest._studies import file
from likeliest._studies.series import Series

_TIME_SHARE = 0.05  # that is spent on saving, unless the delay would then be too long
_LONGEST_DELAY, _DELAY_FOR_A_BYTE = 1.0, 1e-7  # seconds


def locate(store: Any) -> Path:
    """The file itself, so that a link to it stays a link."""
    path = Path(store).expanduser()
    return (path / "study.nc" if path.is_dir() else path).resolve()


class Store:
    """What other runs save later stays in the file but is not taken in here, because it has not been replayed."""

    def __init__(self, store: Any, settings: dict[str, Any], versions: dict[str, str]) -> None:
        self.path = None if store is None else locate(store)
        self.settings, self.versions, self._stored_versions = settings, versions, versions
        self._next_save, self._is_saved, self._has_warned, self._turn = 0.0, True, False, threading.Lock()
        self.series = self._read()
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not os.access(self.path.parent, os.W_OK):
                raise PermissionError(f"The folder of the store {self.path} cannot be written to. Name another.")

    def refusal(self, reason: str) -> ValueError:
        older = [f"{name} {old}" for name, old in self._stored_versions.items() if self.versions.get(name) != old]
        cause = f" The libraries have changed, which may be why: it was made with {', '.join(older)}." * bool(older)
        return ValueError(
            f"The store {self.path} holds a different study: {reason}.{cause} "
            "It is unchanged, and load_study still reads it. To run this study, name another file."
        )

    def _read(self) -> dict[tuple[str, str], Series]:
        if not self.path or not (stored := file.read(self.path)):
            return {}
        self._stored_versions = stored.versions
        if stored.format_version < file.FORMAT_VERSION:
            raise self.refusal("an earlier release of likeliest made it, in a format that cannot be added to")
        for name, value in self.settings.items():
            if stored.settings[name] != value:
                raise self.refusal(f"it has {name} {stored.settings[name]}, not {value}")
        return stored.series

    def check_cells(self, cells: dict[str, dict[str, Any]]) -> None:
        """Refuse the store if it has another scenario for any of these cells."""
        for (cell, _), series in self.series.items():
            old, new = series.about, cells.get(cell, series.about)
            if old["candidates"] != new["candidates"] or not is_same(old["fingerprint"], new["fingerprint"]):
                raise self.refusal(
                    f"the laws or sizes in its cell {cell} differ, or the library that draws from them has changed"
                )

    def add(self, cell: str, criterion: str, start: int, outcomes: Outcomes) -> None:
        with self._turn:
            self.series[cell, criterion].add(start, outcomes)
            self._is_saved = False
        self._save()

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """Within this block, finished work does not wait for the end of a long batch to be saved."""
        has_ended = threading.Event()

        def keep_saving() -> None:
            with contextlib.suppress(ValueError):  # the main thread meets the same refusal at its next save
                while self.path and not has_ended.wait(_LONGEST_DELAY / 4):
                    self._save()

        threading.Thread(target=keep_saving, daemon=True).start()
        try:
            yield
        finally:
            has_ended.set()
            self._save(is_last=True)

    def _merged(self) -> file.Contents:
        """What the file holds now, with what is here."""
        merged = self._read()
        self.check_cells({cell: series.about for (cell, _), series in merged.items()})
        for (cell, criterion), own in self.series.items():
            series = merged.setdefault((cell, criterion), Series(own.about))
            if not series.agrees(0, own.outcomes):
                raise self.refusal(f"another run has saved other outcomes for {criterion!r} in its cell {cell}")
            series.add(0, own.outcomes)
        return file.Contents(self.settings, self.versions, merged)

    def _save(self, is_last: bool = False) -> None:
        """Write what is new, unless that was done too recently. If the disk fails, the work stays in memory."""
        with self._turn:
            started, size = time.monotonic(), 0
            if not self.path or self._is_saved or (started < self._next_save and not is_last):
                return
            try:
                with file.locked(self.path):
                    file.write(self.path, self._merged())
                self._is_saved, size = True, self.path.stat().st_size
            except OSError as error:
                if is_last or not self._has_warned:
                    rest = "The result is whole, but its last part is not stored" if is_last else "The study goes on"
                    message = f"Could not write to {self.path} ({error}). What it held is safe. {rest}."
                    warnings.warn(message, stacklevel=2)
                self._has_warned = True
            ended = time.monotonic()
            self._next_save = ended + min((ended - started) / _TIME_SHARE, _LONGEST_DELAY + size * _DELAY_FOR_A_BYTE)
