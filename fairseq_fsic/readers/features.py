"""Features that users already own, read one item at a time."""

import base64
import logging
import re
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from fairseq_fsic.common.errors import InputError

log = logging.getLogger(__name__)

_TSV = re.compile(r"\.tsv(\.\d+)?$")


@dataclass
class Precomputed:
    path: Path
    index: dict[str, Any]  # where each key's features are
    load: Callable[[Any], np.ndarray]

    def read(self, key: str) -> np.ndarray:
        """[R, D], from a vector, a list of regions or a grid."""
        try:
            features = np.asarray(self.load(self.index[key]))
            if features.dtype.kind not in "fiu":
                raise ValueError(f"they are of type {features.dtype}")
            return features.reshape(-1, features.shape[-1])
        except (OSError, ValueError, KeyError, IndexError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{self.path}: the features of {key} are broken: {error}") from error


def open_precomputed(path: Path, read_keys: Callable[[Path], list[str]]) -> Precomputed:
    """`read_keys` reads the list of keys that lies beside a matrix."""
    try:
        if path.is_dir():
            files = sorted(path.iterdir())
            if tables := [file for file in files if _TSV.search(file.name)]:
                return _bottom_up(path, tables)
            arrays = [file for file in files if file.suffix in (".npy", ".npz")]
            return Precomputed(path, _unique(path, ((f.stem, f) for f in arrays)), _load_array)
        with path.open("rb") as file:
            if file.read(6) == b"\x93NUMPY":
                return _matrix(path, read_keys)
        return _hdf5(path) if h5py.is_hdf5(path) else _bottom_up(path, [path])
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _unique(path: Path, items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    index = {}
    for key, place in items:
        if key in index:
            raise InputError(f"{path}: has features for {key} twice")
        index[key] = place
    if not index:
        raise InputError(f"{path}: holds no features")
    return index


def _matrix(path: Path, read_keys: Callable[[Path], list[str]]) -> Precomputed:
    matrix, listing = np.load(path, mmap_mode="r"), path.with_suffix(".ids.txt")
    keys = read_keys(listing)
    if matrix.ndim < 2 or len(keys) != len(matrix):
        raise InputError(f"{path}: has shape {matrix.shape}, but {listing} lists {len(keys)} keys")
    index: dict[str, int] = {}
    for row, key in enumerate(keys):
        first = index.setdefault(key, row)
        # A corpus repeats captions, and their embeddings then differ by rounding at most.
        if first != row and not np.allclose(matrix[first], matrix[row], rtol=0.02, atol=0.02):
            raise InputError(f"{listing}: lists {key} twice, for different features")
    return Precomputed(path, index, matrix.__getitem__)


def _load_array(path: Path) -> np.ndarray:
    loaded = np.load(path)
    if isinstance(loaded, np.ndarray):
        return loaded
    with loaded:
        return loaded["feat" if "feat" in loaded else "z"]


def _hdf5(path: Path) -> Precomputed:
    file = h5py.File(path, locking=False)
    names = [name for name in file if name.endswith("_features")] or list(file)
    index = _unique(path, ((name.removesuffix("_features"), name) for name in names))
    return Precomputed(path, index, lambda name: file[name][()])


def _bottom_up(path: Path, tables: list[Path]) -> Precomputed:
    index: dict[str, _Line] = {}
    for table in tables:
        with table.open("rb") as file:
            offset = 0
            for number, line in enumerate(file, 1):
                if not offset and line.count(b"\t") != 5:
                    raise InputError(f"{table}: not a .npy matrix, HDF5 or a bottom-up TSV file")
                key, place = (
                    line[:256].split(b"\t")[0].decode().strip(),
                    _Line(table, offset, number),
                )
                offset += len(line)
                # The public files repeat some images, and any sound row will do.
                rows = [index[key], place] if key and key in index else []
                index[key] = ([row for row in rows if row.is_sound()] or [place])[-1]
    index.pop("", None)
    return Precomputed(path, _unique(path, index.items()), _Line.load)


class _Line(NamedTuple):
    table: Path
    offset: int
    number: int

    def load(self) -> np.ndarray:
        with self.table.open("rb") as file:
            file.seek(self.offset)
            _, _, _, boxes, _, encoded = file.readline().rstrip().split(b"\t")
        return np.frombuffer(base64.b64decode(encoded), np.float32).reshape(int(boxes), -1)

    def is_sound(self) -> bool:
        try:
            return self.load().size > 0
        except ValueError:
            log.warning("%s, line %d: a broken duplicate, left out", self.table, self.number)
            return False
