"""The review page's slow jobs. Each runs in a process of its own, which reports to the desk."""

import json
import logging
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_fsic.api.arguments import captioner_of
from fairseq_fsic.api.evaluation import caption_split, references_of
from fairseq_fsic.api.learning import latest_round, rounds_of, run_of
from fairseq_fsic.api.suggestions import DRAFTS, untrained_captioner
from fairseq_fsic.api.training import train
from fairseq_fsic.captioner import Caption, Captioner
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.progress import Bar, Progress
from fairseq_fsic.data.covering import covering_images
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.metrics.measures import WORD_F1
from fairseq_fsic.serving.desk import LAST, OPEN, Desk, Row

log = logging.getLogger(__name__)

POOL = 200  # uncaptioned images among which the most useful are sought at a time
AHEAD, AT_ONCE = 24, 3  # images that get drafts; the page shows them as they come
CHECK_EVERY, MOST_CHECKS = 5, 25


class Rounds:
    def __init__(self, desk: Desk, settings: dict[str, Any]) -> None:
        self.desk, self.settings, self.photos = desk, settings, desk.photos
        self.flags, self.reported = settings["training"]["flags"], 0.0

    def report(self, progress: Progress) -> None:
        if time.monotonic() - self.reported > 0.5 or progress.done == progress.total:
            self.desk.record("progress", progress._asdict())
            self.reported = time.monotonic()

    def draft(self) -> None:
        """Put the most useful images first, and draft captions for the next ones."""
        data = self._data_with_open_images()
        entries, rows = data.parts["unpaired"]
        row_of = {entry.path: row for entry, row in zip(entries, rows, strict=True)}
        number, next_ones = self._number(), self.desk.images(OPEN, "place", limit=AHEAD)
        todo = [one for one in next_ones if one["drafted_by"] != number]
        captioner = self._captioner(data) if todo else None
        bar = self._begin("Writing drafts", len(todo))
        for start in range(0, len(todo), AT_ONCE):
            some = todo[start : start + AT_ONCE]
            found: Iterable[list[Caption] | InputError] = [[]] * len(some)
            if captioner and all(self._path(one) in row_of for one in some):
                # The tower's output is then kept, so learning need not wait for it.
                own = np.array([row_of[self._path(one)] for one in some])
                found = captioner.stream_stored(data, own, DRAFTS)
            elif captioner:
                found = self._from_files(captioner, some)
            for one, captions in zip(some, found, strict=True):
                self._keep(one, captions, number)
            bar.reach(start + len(some))

    def learn(self) -> None:
        self._choose_checks()
        data = self._prepared()
        run, earlier = run_of(data.path), self.desk.fact("rounds", [])
        self._begin("Starting to learn")
        train(data.path, run, **self.settings["training"])
        if not earlier or earlier[-1]["run"] != run.name:
            before = self._captioner(data) if data.unseen_images else None
            after = captioner_of(run, self.flags.get("user-dir"), **self.settings["hardware"])
            done = {"run": run.name, "learned": len(data.split("train").entries)}
            self.desk.record("rounds", [*earlier, done | self._scores(data, before, after)])
        self.draft()

    def caption(self) -> None:
        """All the images that have no caption, and no draft from the latest model."""
        number = self._number()
        todo = self.desk.images(f"{OPEN} AND drafted_by IS NOT ?", "place", number)
        captioner = self._captioner(self._data_with_open_images())
        if not captioner:
            raise InputError("there is no model yet. Caption some images, and press Learn")
        bar = self._begin("Captioning", len(todo))
        for done, (one, found) in enumerate(
            zip(todo, self._from_files(captioner, todo), strict=True)
        ):
            self._keep(one, found, number)
            bar.reach(done + 1)

    def _choose_checks(self) -> None:
        """Once and for all. A draft that was accepted unchanged would flatter its model."""
        images = self.desk.images("caption IS NOT NULL", "version")
        decided = [one["checks"] for one in images if one["checks"] is not None]
        for one in (one for one in images if one["checks"] is None):
            due = sum(decided) < min((len(decided) + 1) // CHECK_EVERY, MOST_CHECKS)
            own = one["caption"] not in (draft["text"] for draft in one["drafts"])
            decided.append(due and own and not self.desk.fact("judged"))
            self.desk.update("checks", [(decided[-1], one["id"])])

    def _scores(self, data: PreparedData, before: Captioner | None, after: Captioner) -> Row:
        """Of both models on the same images, which neither has learned."""
        if not data.unseen_images:
            return {"checked": 0}
        split = data.split("valid").without(before.interface.learned if before else ())
        found: Row = {"checked": len(split.entries)}
        for name, one in (("before", before), ("after", after)):
            if one and split.entries:
                self._begin("Scoring")
                captions = caption_split(one, data, split)
                found[name] = float(WORD_F1.by_image(captions, references_of(split)).mean())
        return found

    def _data_with_open_images(self) -> PreparedData:
        """The latest data set, unless it has too few images left to offer."""
        if (rounds := rounds_of(self.desk.project)) and self.desk.fact("ordered") == rounds[
            -1
        ].name:
            left = self.desk.images(OPEN, "place", limit=AHEAD)
            if all(not 0 <= one["place"] < LAST for one in left):
                return PreparedData(rounds[-1])
        return self._prepared()

    def _prepared(self) -> PreparedData:
        """A data set of the captions so far, and of a pool that it then puts in order."""
        self._begin("Reading the images")
        written = self.desk.images("caption IS NOT NULL AND NOT missing")
        pool = self.desk.images(OPEN, "place", limit=POOL)
        given = self.settings["preparing"] | self.settings["hardware"]
        given |= {"images": self.photos, "drop_captions": True}
        for part, rows in {
            "valid": [one for one in written if one["checks"]],
            "unpaired_images": sorted(pool, key=lambda one: one["id"]),
        }.items():
            given |= {part: list(map(self._record, rows))} if rows else {}
        given |= self._inherited()
        pairs = [self._record(one) for one in written if not one["checks"]]
        data = PreparedData(latest_round(self.desk.project, pairs or None, given).path)
        if data.counts["unpaired_images"]:
            order = covering_images(data, POOL)
            places = {data.parts["unpaired"].entries[i].path: n - POOL for n, i in enumerate(order)}
        else:
            places = {}
        if pool and pool[0]["drafted_by"] is None and self._path(pool[0]) in places:
            places[self._path(pool[0])] = -POOL - 1  # the page shows it already
        # What `prepare` left out is unreadable, or a copy of a captioned image.
        self.desk.update("place", [(places.get(self._path(one), LAST), one["id"]) for one in pool])
        self.desk.record("ordered", data.path.name)
        return data

    def _inherited(self) -> Row:
        """The corpus and the held-out images of a project that `fsic learn` began."""
        if not (name := self.desk.fact("began_with")):
            return {}
        first = PreparedData(self.desk.project / name)
        found: Row = {"unpaired_captions": first.path} if first.counts["unpaired_captions"] else {}
        for part in ("valid", "test"):
            entries = first.parts[part].entries
            records = [e.context | {"image": e.path, "caption": e.captions} for e in entries]
            found |= {part: records} if records else {}
        return found

    def _captioner(self, data: PreparedData) -> Captioner | None:
        self._begin("Loading the model")
        hardware = self.settings["hardware"]
        if rounds := self.desk.fact("rounds"):
            run = self.desk.project / rounds[-1]["run"]
            return captioner_of(run, self.flags.get("user-dir"), **hardware)
        return untrained_captioner(data, self.flags.get("pretrained-model"), **hardware)

    def _from_files(
        self, captioner: Captioner, rows: list[Row]
    ) -> Iterable[list[Caption] | InputError]:
        paths = [Path(self._path(one)) for one in rows]
        return captioner.stream(paths, DRAFTS, False, [one["context"] for one in rows], False)

    def _keep(self, image: Row, found: list[Caption] | InputError, number: int) -> None:
        if isinstance(found, InputError):
            log.warning("Skipped %s", found)
        captions = [] if isinstance(found, InputError) else [one for one in found if one.text]
        drafts = {one.text: {"text": one.text, "doubtful": one.doubtful} for one in captions}
        self.desk.rows(
            "UPDATE images SET drafts = ?, drafted_by = ?, confidence = ? WHERE id = ?",
            json.dumps([*drafts.values()]),
            number,
            captions[0].confidence if captions else None,
            image["id"],
        )

    def _begin(self, job: str, total: int | None = None) -> Bar:
        self.desk.record("progress", Progress(job, 0, total, "image")._asdict())
        return Bar(job, total, "image")

    def _number(self) -> int:
        return len(self.desk.fact("rounds", []))

    def _path(self, image: Row) -> str:
        return str((self.photos / image["name"]).resolve())

    def _record(self, image: Row) -> Row:
        """With a `draft`, a caption is taken literally, even if it looks like HTML or a list."""
        captions = [image["caption"], *image["others"]] if image["caption"] else []
        own = {"caption": captions, "draft": "", "accepted": "yes"} if captions else {}
        return image["context"] | {"image": image["name"]} | own
