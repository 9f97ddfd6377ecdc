"""The HDF5 feature store.

Groups `images` and `captions` each hold `values` [all regions, D] in float16, and `offsets`:
item i is the rows from offsets[i] to offsets[i + 1]. The file's attributes are
`format_version` and `encoder`, which is JSON.
"""

import io
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import h5py
import numpy as np

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.formats import VERSIONS, check_version
from fairseq_fsic.common.identity import Identity

T = TypeVar("T")
Named = tuple[str, np.ndarray]  # what to call it in a message, and its features [R, D]
_WRITE_ROWS = 4096


class FeatureStore:
    """Reads items on demand. Safe in forked and spawned loader workers."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._handles: dict[int, dict[str, h5py.Dataset]] = {}
        try:
            with h5py.File(path, locking=False) as file:
                check_version("feature store", file.attrs.get("format_version"), path)
                self.encoder = Identity.parse(json.loads(file.attrs["encoder"]))
                self.offsets = {group: file[group]["offsets"][:] for group in file}
                self.size: int = file["images/values"].shape[1]
        except (OSError, KeyError) as error:
            raise InputError(f"{path}: the feature store is missing or damaged") from error

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_handles": {}}

    def read(self, row: int, group: str = "images") -> np.ndarray:
        """[R, D]"""
        if os.getpid() not in self._handles:
            file = h5py.File(self.path, locking=False, rdcc_nbytes=0)  # reads are scattered
            self._handles = {os.getpid(): {name: file[name]["values"] for name in file}}
        offsets = self.offsets[group]
        return self._handles[os.getpid()][group][int(offsets[row]) : int(offsets[row + 1])]

    def batch(self, rows: Sequence[int] | np.ndarray) -> dict[str, np.ndarray | None]:
        """`features` [B, R, D], and a `mask` of the real regions if their number varies."""
        items = [self.read(row) for row in rows]
        counts = np.array([len(item) for item in items])
        mask = np.arange(counts.max()) < counts[:, None]
        features = np.zeros((*mask.shape, self.size), np.float16)
        features[mask] = np.concatenate(items)
        return {"features": features, "mask": None if mask.all() else mask}


def write_store(
    path: Path, encoder: Identity | None, groups: Mapping[str, Iterable[Named]]
) -> None:
    with _PatientFile(path, "w+") as raw:
        with h5py.File(raw, "w") as file:
            file.attrs["format_version"] = VERSIONS["feature store"]
            file.attrs["encoder"] = json.dumps(encoder and asdict(encoder))
            size = None
            for name, items in groups.items():
                size = _write_group(file.create_group(name), map(raw.check, items), size)
        raw.check(None)


class _PatientFile(io.FileIO):
    """Holds back a full disk's error until `check`: HDF5 would swallow it, or crash on it."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = error
            return 0

    def check(self, passed_on: T) -> T:
        if self.error:
            raise self.error
        return passed_on


def _write_group(group: h5py.Group, items: Iterable[Named], size: int | None) -> int | None:
    offsets = [0]
    pending: list[np.ndarray] = []

    def flush() -> None:
        block = np.concatenate(pending)
        pending.clear()
        if "values" not in group:
            group.create_dataset(
                "values", (0, size), "f2", maxshape=(None, size), chunks=(32, size)
            )
        group["values"].resize(offsets[-1], 0)
        group["values"][-len(block) :] = block

    for name, features in items:
        size = size or features.shape[1]
        if features.shape[1] != size or not len(features):
            raise InputError(f"{name}: features of shape {features.shape}, among width {size}")
        with np.errstate(over="ignore"):
            pending.append(features.astype(np.float16))
        if not np.isfinite(pending[-1]).all():
            raise InputError(f"{name}: features with NaN, or beyond float16's range of 65,504")
        offsets.append(offsets[-1] + len(features))
        if offsets[-1] - offsets[-1 - len(pending)] >= _WRITE_ROWS:
            flush()
    if pending:
        flush()
    group["offsets"] = np.array(offsets)
    return size
