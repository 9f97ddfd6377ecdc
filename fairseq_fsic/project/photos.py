"""Keeping each photograph's identity while its file is renamed, saved anew, replaced or deleted."""

import json
import os
import posixpath
import stat
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from fairseq_fsic.common.progress import tracked
from fairseq_fsic.common.threads import ahead
from fairseq_fsic.project.items import Item, Photo
from fairseq_fsic.project.looks import nearest, resemblance, thumbnail_of
from fairseq_fsic.project.store import Store
from fairseq_fsic.readers.folders import stem_of
from fairseq_fsic.readers.images import file_digest

# Resemblances: from which it is the same picture, under the same name and under another; from
# which the page asks; and by which it must lead any rival.
SURE_IN_PLACE, SURE, POSSIBLE, LEAD = 0.9, 0.95, 0.6, 0.02
RIVALS = 3


def stamp_of(file: Path | str) -> str | None:
    """It changes when the file does, and survives a rename."""
    with suppress(OSError, ValueError):
        found = os.stat(file)
        if stat.S_ISREG(found.st_mode):  # two files can have the same size and date
            return f"{found.st_size} {found.st_mtime_ns} {found.st_ino}"
    return None


def is_in_place(photo: Photo, root: Path) -> bool:
    return not photo.missing and stamp_of(root / photo.name) == photo.stamp


def identify(store: Store, root: Path, photos: Iterable[Photo]) -> None:
    """Record what each one shows, so that it is known again whatever happens to its file."""
    unread = list({one.id: one for one in photos if not one.missing}.values())
    query = "SELECT photo FROM thumbnails WHERE photo IN (SELECT value FROM json_each(?))"
    known = {row[0] for row in store.query(query, json.dumps([one.id for one in unread]))}
    unread = [one for one in unread if not one.digest or one.id not in known]
    for start in range(0, len(unread), 500):
        _read(unread[start : start + 500], root)
        with store.transaction() as db:
            for photo in (one for one in unread[start : start + 500] if one.thumbnail is not None):
                update = "UPDATE photos SET digest = ? WHERE id = ? AND stamp = ?"
                if db.execute(update, [photo.digest, photo.id, photo.stamp]).rowcount:
                    db.execute("REPLACE INTO thumbnails VALUES (?, ?)", [photo.id, photo.thumbnail])
                photo.thumbnail = None


def follow(store: Store, root: Path, names: Iterable[str]) -> None:
    """Fit the photographs to the files that are there now. Each new file gets an item."""
    photos, folder = store.photos(), os.fspath(root)
    known = dict.fromkeys([*names, *(one.name for one in photos if one.name)])
    stamps = {name: stamp_of(os.path.join(folder, name)) for name in known}
    lost = [one for one in photos if one.name and (one.missing or one.stamp != stamps[one.name])]
    gone = {one.id for one in lost}
    still = {one.name: one for one in photos if one.name and one.id not in gone}
    arrived = [
        Photo(name, stamps[name]) for name in sorted(stamps) if stamps[name] and name not in still
    ]
    newly_lost = [one for one in lost if not one.missing]
    if not arrived and not newly_lost:
        return
    # A copy or a conversion may have come some time before its original went.
    stems, digests = {_stem(one) for one in newly_lost}, {one.digest for one in newly_lost} - {None}
    twins = [one for one in still.values() if _stem(one) in stems or one.digest in digests]
    valued = {one.id for one in store.photos("valued")} if twins else set()
    pairing = Pairing(store, root, lost, arrived + [one for one in twins if one.id not in valued])
    with store.transaction():
        for photo in pairing.lost:
            photo.missing = True
        store.save_photos(one for one in newly_lost if one.missing)
        for old, new in pairing.pairs:
            become(store, old, new)
        store.save_photos(one for one in pairing.free if one.id and one.maybe)
        store.save(Item.of(one) for one in pairing.free if not one.id)


def become(store: Store, old: Photo, new: Photo) -> None:
    """The old photograph takes the new one's file, and any rows that this has."""
    is_other_file = old.digest != new.digest
    old.name, old.stamp, old.missing = new.name, new.stamp, False
    if new.digest and is_other_file:
        old.digest, old.thumbnail = new.digest, new.thumbnail or store.thumbnail(new.id)
    store.save_photos([old])
    store.query("UPDATE photos SET maybe = NULL WHERE maybe = ?", old.id)
    items = store.items("photo = ?", old.id) if new.id or is_other_file else []
    for cell in (cell for item in items for cell in item.cells.values() if cell.problem):
        cell.stale = True
    store.save(items)
    if new.id:
        join(store, items, store.items("photo = ?", new.id), old)


def join(store: Store, items: list[Item], others: list[Item], photo: Photo) -> None:
    """Both become the photograph's rows. One of the `others` that holds only drafts gives way."""
    for other in others:
        if other.has_text or other.columns:
            other.photo = photo
            store.save([other])
            continue
        for name, cell in other.cells.items():
            if not items[0].cells[name].drafts and not items[0].cells[name].written_by_hand():
                items[0].cells[name] = cell
        store.absorb(items[0], other)
    for item in items:
        item.photo = photo
    store.save(items)


class Pairing:
    """Of lost photographs with free files, by ever weaker evidence. What is left stays in both."""

    def __init__(self, store: Store, root: Path, lost: list[Photo], free: list[Photo]) -> None:
        # A photograph that was there a moment ago comes before one that went long ago.
        self.lost, self.free = sorted(lost, key=lambda one: (one.missing, -one.id)), free
        self.store, self.pairs = store, list[tuple[Photo, Photo]]()
        self._pair(lambda one: one.stamp and (one.stamp, one.name))
        self._pair(lambda one: one.stamp)
        if any(one.digest for one in self.lost):
            _read([one for one in self.free if not one.digest], root, {o.digest for o in self.lost})
            for place in (lambda one: one.name, lambda one: posixpath.basename(one.name), bool):
                self._pair(lambda one, place=place: one.digest and (one.digest, place(one)))  # type: ignore[misc]
            _read([one for one in self.free if not one.id and one.thumbnail is None], root)
            self._pair_by_looks()
        # Of one that was never read, only the size is known. One that was never there is a name.
        self._pair(
            lambda one: one.stamp and (one.name, one.stamp.split()[0]), lambda o: not o.digest
        )
        self._pair(lambda one: one.name, lambda one: not one.stamp and not one.digest)
        valued = {one.id for one in store.photos("valued")} if self.lost and self.free else set()
        by_name = {one.name: one for one in reversed(self.lost) if one.id in valued}
        for photo in self.free:
            if photo.name in by_name:
                photo.maybe = photo.maybe or by_name[photo.name].id

    def _pair(
        self, key: Callable[[Photo], Hashable], among: Callable[[Photo], bool] = bool
    ) -> None:
        waiting = defaultdict(list)
        for photo in reversed(self.free):
            waiting[key(photo)].append(photo)
        found = (one for one in self.lost if among(one) and key(one) and waiting[key(one)])
        self._take([(one, waiting[key(one)].pop()) for one in found])

    def _pair_by_looks(self) -> None:
        offers = sorted(self._resemblances(), key=lambda offer: -offer[0])
        scores = defaultdict(list)
        for score, old, new in offers:
            scores[id(old)].append(score)
            scores[id(new)].append(score)
        pairs, taken = [], set()
        for score, old, new in offers:
            if id(old) in taken or id(new) in taken:
                continue
            rivals = sorted(scores[id(old)] + scores[id(new)], reverse=True)
            rivals.remove(score)
            rivals.remove(score)
            rival = max(rivals, default=0)
            if _stem(old) == _stem(new):
                is_sure = score >= SURE_IN_PLACE and score >= rival
            else:
                is_sure = score >= SURE and score >= rival + LEAD
            if is_sure:
                pairs.append((old, new))
                taken |= {id(old), id(new)}
            elif score >= POSSIBLE and not new.maybe:
                new.maybe = old.id
        self._take(pairs)

    def _resemblances(self) -> Iterator[tuple[float, Photo, Photo]]:
        old, new = (
            [(o, seen) for o in photos if (seen := o.thumbnail or self.store.thumbnail(o.id))]
            for photos in (self.lost, self.free)
        )
        if not old or not new:
            return
        by_stem = defaultdict(list)
        for i, (photo, _) in enumerate(new):
            by_stem[_stem(photo)].append(i)
        near = nearest([seen for _, seen in old], [seen for _, seen in new], RIVALS)
        for (photo, seen), others in tracked(
            zip(old, near, strict=True), "Comparing", len(old), "image"
        ):
            own = {i: resemblance(seen, new[i][1]) for i in by_stem[_stem(photo)]}
            if max(own.values(), default=0) < 0.995:  # or only its metadata has changed
                own |= {
                    i: resemblance(seen, new[i][1])
                    for i in others
                    if i not in own and not new[i][0].id
                }
            yield from ((score, photo, new[i][0]) for i, score in own.items())

    def _take(self, pairs: list[tuple[Photo, Photo]]) -> None:
        taken = {id(photo) for pair in pairs for photo in pair}
        self.pairs += pairs
        self.lost = [one for one in self.lost if id(one) not in taken]
        self.free = [one for one in self.free if id(one) not in taken]


def _read(photos: list[Photo], root: Path, known: set[str | None] | None = None) -> None:
    """Set each one's digest, and its thumbnail unless the digest is a `known` one."""

    def read(photo: Photo) -> None:
        with suppress(OSError):
            digest = photo.digest or file_digest(root / photo.name)
            thumbnail = None if digest in (known or ()) else thumbnail_of(root / photo.name)
            if is_in_place(photo, root):  # or another picture has just taken its name
                photo.digest, photo.thumbnail = digest, thumbnail

    for _ in tracked(ahead(read, photos, 16), "Reading images", len(photos), "image"):
        pass


def _stem(photo: Photo) -> str:
    return stem_of(photo.name).casefold()
