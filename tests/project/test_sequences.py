"""Whatever a person does, in whatever order, their words stay with their photograph.

FSIC_SEQUENCES sets the number of sequences, and FSIC_SEED which ones they are.
"""

import io
import math
import os
import random
import sqlite3
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from unittest import mock

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from fairseq_fsic.project.catalogue_file import write_catalogue
from fairseq_fsic.project.items import Draft
from fairseq_fsic.project.photos import stamp_of
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.sidecars import save_sidecars
from fairseq_fsic.readers.images import bytes_digest
from fairseq_fsic.text.fields import ONLY
from tests.project.folders import (
    RESAVED,
    rows_of,
    taken_in,
    texture,
    without,
    write_rows,
    write_table,
)

PICTURES, STEMS = range(5), [str(number) for number in range(7)]
pictures, choices, switches = st.sampled_from(PICTURES), st.integers(0, 20), st.booleans()
kills = st.none() | st.integers(0, 12)


@cache
def file_of(picture, how):
    """Its suffix and its bytes."""
    suffix, options = (".jpg", {"quality": 85}) if how == "as a JPEG" else (".png", {})
    image = RESAVED[how](texture(picture)) if how in RESAVED else texture(picture)
    image.save(file := io.BytesIO(), "jpeg" if options else "png", **options)
    return suffix, file.getvalue()


class Killed(BaseException):
    pass


class Disk:
    """It counts the writes, so that a command can be killed between any two."""

    def __init__(self, patches):
        self.writes_left, disk = math.inf, self

        class Connection(sqlite3.Connection):
            def __exit__(self, *error):
                if self.in_transaction and not error[0]:
                    disk.count(otherwise=self.rollback)
                return super().__exit__(*error)

            def close(self):
                """Opening it again for each query would take half of the time."""

        connect = cache(partial(sqlite3.connect, factory=Connection))
        patches.enter_context(mock.patch.object(sqlite3, "connect", connect))
        for name in ("open", "replace", "unlink"):
            patches.enter_context(mock.patch.object(Path, name, self.counted(getattr(Path, name))))

    def count(self, otherwise=bool):
        self.writes_left -= 1
        if self.writes_left < 0:
            otherwise()
            raise Killed

    def counted(self, method):
        def call(path, *given, **options):
            mode = options.get("mode", [*given, "r"][0]) if method.__name__ == "open" else "w"
            if mode[0] != "r" and ".lock" not in path.name:
                self.count()
            return method(path, *given, **options)

        return call

    @contextmanager
    def killed_after(self, writes):
        """From then on, nothing is committed, and no file is written, renamed or deleted."""
        self.writes_left = math.inf if writes is None else writes
        with suppress(Killed):
            yield
        self.writes_left = math.inf


@dataclass
class TableRow:
    picture: int
    name: str
    text: str


class Person(RuleBasedStateMachine):
    """Each text that they write is unique, so we know which picture they wrote it for.

    Nobody could tell which picture a new row means if the files get other names before it is first
    read. Where a step would be as unclear as that, the project is read first.
    """

    @initialize(in_table=st.sets(pictures, min_size=1), in_sidecars=st.sets(pictures))
    def begin(self, in_table, in_sidecars):
        self.cleanup = ExitStack()
        self.root = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fsic-")))
        self.cleanup.enter_context(mock.patch.dict(os.environ, XDG_STATE_HOME=f"{self.root}/state"))
        self.disk = Disk(self.cleanup)
        self.photos, self.catalogue = self.root / "photos", self.root / "project" / "captions.csv"
        self.photos.mkdir()
        self.words, self.clock = random.Random(0), 1_600_000_000
        self.files, self.saved_as, self.picture_of = {}, {}, {}  # the last by stamp and digest
        self.meant, self.unclear, self.unread, self.newest = {}, set(), set(), {}
        self.drafts, self.mended, self.copies, self.destroyed = set(), {}, [], set()
        self.sidecars, self.unsettled = {}, set()  # the picture that each was written for, by stem
        for picture in PICTURES:
            self.put(picture, STEMS[picture], "as it was")
        self.table = [TableRow(p, self.files[p].name, self.write(p)) for p in sorted(in_table)]
        self.save_table()
        self.learn(None, drafts=True)
        for picture in sorted(in_sidecars):
            self.edit_a_sidecar(picture, amends=False)

    def teardown(self):
        if hasattr(self, "root"):
            with self.cleanup:
                self.learn(None, drafts=False)
                self.no_words_are_lost_or_misplaced()

    # What the rules share

    def phrase(self, count):
        return " ".join(f"w{self.words.randrange(10**9)}" for _ in range(count))

    def write(self, picture, earlier="", amends=False, is_unclear=False):
        text = f"{earlier} {self.phrase(1)}" if amends and earlier else self.phrase(4)
        self.meant[text], self.newest[picture] = picture, text
        self.unread.add(text)
        if is_unclear:
            self.unclear.add(text)
        return text

    def put(self, picture, stem, how):
        suffix, content = file_of(picture, how)
        file = self.files[picture] = self.photos / f"{stem}{suffix}"
        file.write_bytes(content)
        self.clock += 1
        os.utime(file, (self.clock, self.clock))
        self.saved_as[picture] = how
        self.picture_of |= {stamp_of(file): picture, bytes_digest(content): picture}

    def picture_in(self, photo):
        return self.picture_of.get(photo.digest or photo.stamp)

    def items_of(self, picture):
        return [i for i in self.project.store.items() if self.picture_in(i.photo) == picture]

    def save_table(self):
        rows = [(row.name, row.text) for row in self.table]
        write_table(self.root / "pairs.csv", ("image", "caption"), *rows)

    def settle(self, *changes):
        if self.unsettled & {*changes}:
            self.learn(None, drafts=False)

    @contextmanager
    def overwriting(self):
        """They may destroy what they have written before we could read it."""
        yield
        on_disk = self.on_disk()
        for text in [text for text in self.unread if text not in on_disk]:
            self.unread.remove(text)
            if self.newest.get(self.meant[text]) == text:
                del self.newest[self.meant[text]]
            self.destroyed.add(text)

    def on_disk(self):
        texts = {file.read_text().strip() for file in self.photos.glob("*.txt")}
        texts |= {row.text for row in self.table}
        return texts | {row["caption"] for row in rows_of(self.catalogue)}

    # Our commands

    @rule(kill=kills, drafts=switches)
    def learn(self, kill, drafts):
        with self.disk.killed_after(kill):
            self.project = taken_in(self.photos, [self.root / "pairs.csv", self.photos])
            self.unread, self.unsettled = set(), set()
            items = self.project.store.items("NOT missing") if drafts else []
            for cell in (item.cells[ONLY] for item in items if item.cells[ONLY].is_models):
                cell.drafts, cell.author = [Draft(self.phrase(2 + len(self.drafts) % 6), [])], "m"
                self.drafts.add(cell.draft)
            self.project.store.save(items)
            write_catalogue(self.project)

    @rule(kill=kills, drafts=switches)
    def save_as_sidecars(self, kill, drafts):
        before = {file: file.read_text() for file in self.photos.glob("*.txt")}
        with self.disk.killed_after(kill):
            save_sidecars(Project(self.catalogue.parent), drafts)
            self.unread, self.unsettled = set(), set()
        self.sidecars = {
            s: p for s, p in self.sidecars.items() if (self.photos / f"{s}.txt").exists()
        }
        for picture, file in self.files.items():
            sidecar = file.with_suffix(".txt")
            if sidecar.exists() and sidecar.read_text() != before.get(sidecar):
                self.sidecars[file.stem] = picture

    # Writing

    @rule(picture=pictures, amends=switches)
    def type_on_the_page(self, picture, amends):
        for item in self.items_of(picture)[:1]:
            text = self.write(picture, item.cells[ONLY].text, amends)
            item.cells[ONLY].write([text])
            self.project.store.save([item])
            self.unread.remove(text)

    @rule(picture=pictures)
    def mend_a_draft(self, picture):
        for item in self.items_of(picture)[:1]:
            if (cell := item.cells[ONLY]).draft and not cell.texts:
                cell.mend(f"{cell.draft} {self.phrase(1)}")
                self.project.store.save([item])
                self.drafts.add(cell.draft)
                self.mended[item.id] = cell.draft

    @rule()
    def open_the_catalogue(self):
        self.copies.append(self.shown())

    def shown(self):
        """Its rows, each with the picture that it was written for."""
        store, rows = self.project.store, rows_of(self.catalogue)
        if "row_key" not in rows[0]:
            return deepcopy(self.last_saved)
        query = "SELECT item FROM revisions WHERE key = ?"
        items = store.with_ids(store.value(query, row["row_key"]) for row in rows)
        return [(self.picture_in(i.photo), row) for i, row in zip(items, rows, strict=True)]

    @rule(copy=choices, edited=st.sets(pictures, max_size=2), amends=switches, order=choices)
    def save_a_catalogue(self, copy, edited, amends, order):
        """The newest, or an earlier copy. It is sorted anew, and may lack a row or the keys."""
        rows = [*self.copies, self.shown()][copy % (len(self.copies) + 1)]
        rows = random.Random(order).sample(rows, max(1, len(rows) - order % 2))
        with self.overwriting():
            for picture, row in dict(rows).items():
                if picture in edited:
                    row["caption"] = self.write(picture, row["caption"], amends)
            self.last_saved, deleted = deepcopy(rows), "row_key" if order % 5 == 4 else ""
            write_rows(self.catalogue, [without(row, deleted) for _, row in rows])

    @rule(number=choices, amends=switches)
    def edit_a_row(self, number, amends):
        self.settle("new row", *([] if amends else ["new names"]))
        row = self.table[number % len(self.table)]
        with self.overwriting():
            row.text = self.write(row.picture, row.text, amends)
        self.unsettled.add("row amended" if amends else "row rewritten")
        self.save_table()

    @rule(picture=pictures, place=choices)
    def add_a_row(self, picture, place):
        if picture in self.files and all(row.picture != picture for row in self.table):
            self.settle("row rewritten", "row deleted")
            self.table.insert(
                place, TableRow(picture, self.files[picture].name, self.write(picture))
            )
            self.unsettled.add("new row")
            self.save_table()

    @rule(number=choices)
    def delete_a_row(self, number):
        if len(self.table) > 1:
            self.settle("new row", "row rewritten")
            with self.overwriting():
                del self.table[number % len(self.table)]
            self.unsettled.add("row deleted")
            self.save_table()

    @rule()
    def give_the_table_the_new_names(self):
        self.settle("row rewritten")
        for row in self.table:
            row.name = self.files[row.picture].name if row.picture in self.files else row.name
        self.unsettled.add("new names")
        if "renumbered" in self.unsettled:
            self.unsettled.add("names never seen")
        self.save_table()

    @rule(picture=pictures, amends=switches)
    def edit_a_sidecar(self, picture, amends):
        """One that another photograph has left behind may be about either."""
        if file := self.files.get(picture):
            sidecar = file.with_suffix(".txt")
            earlier = sidecar.read_text().strip().split("\n")[0] if sidecar.exists() else ""
            is_unclear = self.sidecars.setdefault(file.stem, picture) != picture
            if is_unclear and amends:
                picture = self.sidecars[file.stem]
            with self.overwriting():
                sidecar.write_text(self.write(picture, earlier, amends, is_unclear))
            self.unsettled.add("sidecar")

    @rule(stem=st.sampled_from(STEMS))
    def delete_a_sidecar(self, stem):
        with self.overwriting():
            (self.photos / f"{stem}.txt").unlink(missing_ok=True)
        self.sidecars.pop(stem, None)

    # The photographs

    @rule(stems=st.permutations(STEMS), with_sidecars=switches)
    def renumber(self, stems, with_sidecars):
        self.settle("new row", "new names", "left behind" if with_sidecars else "sidecar")
        renamed = dict(zip(STEMS, stems, strict=True))
        files = [*self.files.values(), *(self.photos.glob("*.txt") if with_sidecars else ())]
        for file in [file.rename(self.root / file.name) for file in files]:
            file.rename(self.photos / f"{renamed[file.stem]}{file.suffix}")
        self.files = {p: file.with_stem(renamed[file.stem]) for p, file in self.files.items()}
        if with_sidecars:
            self.sidecars = {renamed[stem]: picture for stem, picture in self.sidecars.items()}
        self.unsettled |= {"renumbered", "sidecar" if with_sidecars else "left behind"}

    @rule(picture=pictures, other=st.sampled_from(STEMS), with_sidecars=switches)
    def rename(self, picture, other, with_sidecars):
        if file := self.files.get(picture):
            swapped = {file.stem: other, other: file.stem}
            self.renumber([swapped.get(stem, stem) for stem in STEMS], with_sidecars)

    @rule(picture=pictures, how=st.sampled_from(["as a JPEG", *RESAVED]))
    def save_anew(self, picture, how):
        if file := self.files.get(picture):
            self.settle("new row", "names never seen")
            file.unlink()
            self.put(picture, file.stem, how)

    @rule(picture=pictures)
    def delete(self, picture):
        if picture in self.files and len(self.files) > 1:
            self.settle("new row", "sidecar", "names never seen")
            self.files.pop(picture).unlink()
            self.unsettled.add("left behind")

    @rule(picture=pictures, place=choices)
    def restore(self, picture, place):
        if picture not in self.files:
            free = sorted({*STEMS} - {file.stem for file in self.files.values()})
            self.put(picture, free[place % len(free)], self.saved_as[picture])

    @invariant()
    def no_words_are_lost_or_misplaced(self):
        store, shown, disputed, on_disk = self.project.store, set(), set(), self.on_disk()
        history = {(row[0], row[1]) for row in store.query("SELECT item, text FROM history")}
        kept = set()
        for item in store.items():
            cell, picture = item.cells[ONLY], self.picture_in(item.photo)
            others = {text for version in cell.other_versions for text in version}
            assert self.drafts.isdisjoint([*cell.texts, *others]), "a draft has become theirs"
            for text in cell.texts:
                assert self.meant[text] == picture or text in self.unclear, "on another photograph"
            assert self.mended.get(item.id, cell.draft) == cell.draft
            kept |= {t for i, t in history if i == item.id and self.meant.get(t) == picture}
            shown, disputed = shown | {*cell.texts}, disputed | others
        kept |= {text for _, text in history if text in self.unclear}
        waiting = self.unread & on_disk
        assert self.meant.keys() - self.destroyed <= kept | disputed | waiting, "a text is lost"
        assert {*self.newest.values()} <= shown | disputed | waiting, "an older text has returned"


TestSequences = seed(int(os.environ.get("FSIC_SEED", 0)))(Person).TestCase
TestSequences.settings = settings(
    max_examples=int(os.environ.get("FSIC_SEQUENCES", 30)),
    stateful_step_count=25,
    deadline=None,
    database=None,
    phases=[Phase.generate],  # shrinking takes minutes
    suppress_health_check=list(HealthCheck),
)
