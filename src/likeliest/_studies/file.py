"""A study as one NetCDF file.

The file is only ever replaced whole, by renaming a complete copy, so a kill or a full disk leaves the last one intact.
"""

import contextlib
import glob
import hashlib
import io
import json
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from likeliest._simulation.outcomes import Outcomes
from likeliest._studies.series import TYPES, Series

FORMAT, FORMAT_VERSION = "likeliest study", 2
_BLANK = b"sha256:" + b"0" * 64


class Contents(NamedTuple):
    settings: dict[str, Any]
    """What all of a study's cells share."""
    versions: dict[str, str]
    series: dict[tuple[str, str], Series]
    """By cell and criterion."""
    format_version: int = FORMAT_VERSION


def _checksum(blanked: bytes) -> bytes:
    return b"sha256:" + hashlib.sha256(blanked).hexdigest().encode()


def read(path: Path) -> Contents | None:
    """What the file holds, unless it is absent or empty."""
    if not (content := path.read_bytes() if path.exists() else b""):
        return None
    damaged = ValueError(f"{path} is not the store of a study, or is damaged. It is unchanged; name another file.")
    stated = re.search(rb"sha256:[0-9a-f]{64}", content[:256])
    if stated and stated[0] != _checksum(content.replace(stated[0], _BLANK, 1)):
        raise damaged
    try:
        data = xr.load_dataset(io.BytesIO(content), engine="scipy")
        kind, number = data.attrs["format"], int(data.attrs["format_version"])
    except Exception as error:  # a broken header can fail in any way
        raise damaged from error
    if number > FORMAT_VERSION:
        raise ValueError(f"The store {path} has format {number}. Upgrade likeliest to read it.")
    if kind != FORMAT or not (stated or number == 1):
        raise damaged
    edges, absent = data["length"].to_numpy().cumsum()[:-1], np.zeros(data.sizes["replicate"])
    columns = (np.asarray(data.get(name, absent), kind) for name, kind in TYPES._asdict().items())
    texts = (data[name].to_numpy().tolist() for name in ("cell", "criterion", "about"))
    series = {
        (cell, criterion): Series(json.loads(about), Outcomes(*own))
        for cell, criterion, about, *own in zip(*texts, *(np.split(column, edges) for column in columns))
    }
    return Contents(json.loads(data.attrs["settings"]), json.loads(data.attrs["versions"]), series, number)


def _encode(contents: Contents) -> bytes:
    begun = {key: series for key, series in contents.series.items() if series.length}
    lengths = [series.length for series in begun.values()]
    fields = zip(*(series.first(length) for series, length in zip(begun.values(), lengths)))
    cells, criteria = zip(*begun)
    texts = {"cell": cells, "criterion": criteria, "about": [json.dumps(series.about) for series in begun.values()]}
    data = xr.Dataset(
        {name: ("replicate", np.concatenate(own)) for name, own in zip(Outcomes._fields, fields)}
        | {"length": ("series", np.array(lengths, np.int32), {"sample_dimension": "replicate"})},
        {name: ("series", np.array(own, object)) for name, own in texts.items()},
        {"checksum": _BLANK.decode(), "format": FORMAT, "format_version": FORMAT_VERSION}
        | {"settings": json.dumps(contents.settings), "versions": json.dumps(contents.versions)},
    )
    blanked = bytes(data.to_netcdf(engine="scipy"))
    return blanked.replace(_BLANK, _checksum(blanked), 1)


def write(path: Path, contents: Contents) -> None:
    """Replace the file, keeping its permissions. The caller holds the lock, so any other draft was left by a kill."""
    for abandoned in path.parent.glob(f".{glob.escape(path.name)}.{'?' * 8}.tmp"):
        with contextlib.suppress(OSError):
            abandoned.unlink()
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("wb") as file:
            if path.exists():
                shutil.copymode(path, draft)
                with contextlib.suppress(OSError, AttributeError):  # not a member of the group, or on Windows
                    os.chown(draft, -1, path.stat().st_gid)
            file.write(_encode(contents))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other writers out, where the file system can. The system frees the lock of a process that is killed."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    lock = path.with_name(f".{path.name}.lock")
    while True:
        with lock.open("ab") as file:
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)
            try:
                if not os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                    continue
            except FileNotFoundError:  # its last holder has removed it
                continue
            try:
                yield
                return
            finally:
                lock.unlink(missing_ok=True)
