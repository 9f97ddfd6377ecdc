"""Keeping each item with its photograph, while files are renamed, moved, replaced and deleted."""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.progress import tracked
from fairseq_fsic.project.store import Item
from fairseq_fsic.readers.copies import look_of, same_look
from fairseq_fsic.readers.images import file_digest


def stamp_of(file: Path) -> str | None:
    with suppress(OSError, ValueError):
        found = file.stat()
        # Two files can have the same size and date.
        return f"{found.st_size} {found.st_mtime_ns} {found.st_ino}" if file.is_file() else None
    return None


def new_item(name: str, root: Path) -> Item:
    stamp = stamp_of(root / name) if name else None
    return Item(name, missing=not stamp, stamp=stamp, place=zlib.crc32(os.fsencode(name)))


def identify(items: Iterable[Item], root: Path) -> None:
    """Record which picture each one is for. That reads its file, so it waits until it matters."""

    def read(item: Item) -> None:
        with suppress(InputError, OSError):
            item.digest = item.digest or file_digest(root / item.name)
            item.look = item.look or (item.caption and look_of(root / item.name))

    todo = [i for i in items if not i.missing and not (i.digest and (i.look or not i.caption))]
    with ThreadPoolExecutor() as pool:
        list(tracked(pool.map(read, todo), "Reading images", len(todo), "image"))


def follow(items: list[Item], names: Iterable[str], root: Path) -> list[Item]:
    """Change the items to fit the files that are there now. Return those for new files."""
    listed = dict.fromkeys(names)
    stamps = {name: stamp_of(root / name) for name in {*listed, *(i.name for i in items)} if name}
    groups: dict[tuple[str, str | None], list[Item]] = defaultdict(list)
    for item in (item for item in items if item.name):
        groups[item.name, item.digest].append(item)
    taken = {i.name for i in items if i.digest and not i.missing and i.stamp == stamps[i.name]}
    lost = [g for g in groups.values() if g[0].digest and not _is_there(g[0], stamps)]

    @cache
    def digest(name: str) -> str | None:
        with suppress(OSError):
            return file_digest(root / name)
        return None

    def move(group: list[Item], name: str | None) -> None:
        for item in group:
            item.missing = name is None
            if name:
                item.listed = item.listed if name == item.name else None
                item.name, item.stamp, item.digest = name, stamps[name], digest(name)
        taken.add(name or "")

    # Only a file that is new, or has changed, can be one that was lost.
    known = {item.name: item.stamp for item in items if not item.missing}
    free = [name for name in sorted(stamps) if stamps[name] not in (None, known.get(name))]
    by_digest = defaultdict(list)
    for name in tracked(free, "Reading images", len(free), "image") if lost else ():
        by_digest[digest(name)].append(name)
    for stays in (True, False):
        for group in [g for g in lost if (g[0].name in by_digest[g[0].digest]) == stays]:
            places = [group[0].name] if stays else by_digest[group[0].digest]
            move(group, next((name for name in places if name not in taken), None))
    for group in (g for g in lost if g[0].missing and g[0].name in free and g[0].name not in taken):
        look = next(filter(None, (item.look for item in group)), None)
        # A new rating or a new size changes a file, and leaves it the same picture.
        if look and same_look(look, root / group[0].name):
            move(group, group[0].name)
    by_stamp = {stamps[name]: name for name in free if name not in taken}
    unread = [item for item in items if item.name and not item.digest]
    renamed = {item.id: by_stamp[item.stamp] for item in unread if item.stamp in by_stamp}
    taken.update(renamed.values())
    for item in unread:
        if item.id in renamed:  # a rename keeps the stamp
            item.name, item.listed = renamed[item.id], None
            continue
        stamp = None if item.name in taken and not item.cells else stamps[item.name]
        item.problem = item.problem if stamp == item.stamp else None
        item.stamp, item.missing = stamp, not stamp
    present = {item.name for item in items if not item.missing}
    return [new_item(name, root) for name in listed if name not in present and stamps[name]]


def _is_there(item: Item, stamps: dict[str, str | None]) -> bool:
    return not item.missing and item.stamp == stamps[item.name]
