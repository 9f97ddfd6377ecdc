"""Data that a Python program holds: records, a pandas frame or a Hugging Face data set."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.folders import is_image_name
from fairseq_fsic.readers.json_files import record_rows
from fairseq_fsic.readers.rows import ReadOptions, Row


@dataclass(frozen=True, eq=False)
class InMemory:
    name: str  # of the argument, for messages
    items: Any

    def __str__(self) -> str:
        return self.name


Given = Path | InMemory


def given(name: str, value: Any) -> tuple[Given, ...]:
    """From an argument to inputs. A `Path` in a list is a file to read, unless it is an image."""

    def is_input(item: object) -> bool:
        if name == "unpaired_captions":  # where a string in a list is a caption
            return isinstance(item, os.PathLike)
        return isinstance(item, str | os.PathLike) and not is_image_name(os.fspath(item))

    if value is None or isinstance(value, str | os.PathLike):
        value = () if value is None else (Path(value),)
    elif not isinstance(value, Iterable):
        raise InputError(f"{name}: must be a path or a collection, not {type(value).__name__}")
    elif isinstance(value, Iterator):
        value = list(value)
    if not isinstance(value, list | tuple) or not all(map(is_input, value)):
        return (InMemory(name, value),)
    for path in value:
        if not os.path.exists(path):
            raise InputError(f"{path}: there is no such file or folder")
    return tuple(map(Path, value))


def memory_rows(source: InMemory, options: ReadOptions, findings: Findings) -> Iterator[Row]:
    items = source.items
    if isinstance(items, Mapping) and all(hasattr(part, "features") for part in items.values()):
        for split, part in items.items():  # a DatasetDict
            rows = memory_rows(InMemory(f"{source}, {split}", part), options, findings)
            yield from (row._replace(split=row.split or split) for row in rows)
    else:
        records = (
            {"image": item[0], "caption": item[1]}
            if isinstance(item, list) and len(item) == 2 and not options.text_only
            else item
            for item in map(_plain, _items(items))
        )
        yield from record_rows(source.name, records, options, findings)


def memory_images(source: InMemory, options: ReadOptions, findings: Findings) -> Iterator[Row]:
    """Images, or records with an image."""
    items = map(_plain, _items(source.items))
    records = (
        one if isinstance(one, dict) and "bytes" not in one else {"image": one} for one in items
    )
    uncaptioned = (record | {"caption": None} for record in records)
    return (
        row._replace(captions=[])
        for row in record_rows(source.name, uncaptioned, options, findings)
    )


def _items(items: Any) -> Iterable[Any]:
    if hasattr(items, "iloc"):  # pandas
        known = items.astype(object).where(items.notna(), None)
        return known.to_dict("records") if hasattr(items, "columns") else known
    for name, feature in getattr(items, "features", {}).items():
        if type(feature).__name__ == "Image":  # its stored bytes are smaller, and quicker
            items = items.cast_column(name, type(feature)(decode=False))
    return items.items() if isinstance(items, Mapping) else items


def _plain(value: Any) -> Any:
    """As it would come from a JSON file, with an image as its bytes."""
    if isinstance(value, Image.Image):
        return _encoded(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(part) for key, part in value.items()}
    if hasattr(value, "tolist"):  # numpy
        value = value.tolist()
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _encoded(image: Image.Image) -> dict[str, Any]:
    from fairseq_fsic.readers.images import MOST_SIDE, load_image

    file = io.BytesIO()
    load_image(image, MOST_SIDE).save(file, "png", compress_level=1)
    return {"bytes": file.getvalue(), "path": getattr(image, "filename", None) or None}
