"""The review page's slow jobs. Each runs in a process of its own, whose main module this is."""

import json
import logging
import os
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fairseq_fsic.api.arguments import captioner_of
from fairseq_fsic.api.drafting import without_draft, write_drafts
from fairseq_fsic.api.judging import report
from fairseq_fsic.api.project_training import Learning, train_project
from fairseq_fsic.api.suggestions import untrained_captioner
from fairseq_fsic.common.allocator import collect_seldom, keep_freed_memory
from fairseq_fsic.common.errors import InputError, TrainingError, printable
from fairseq_fsic.common.identity import DEFAULT_ENCODER
from fairseq_fsic.common.progress import Bar, Progress, reporting_to, tracked
from fairseq_fsic.core.uncertainty import most_covering
from fairseq_fsic.data.alignment import centred
from fairseq_fsic.encoders.encoder import Encoder
from fairseq_fsic.project.captioning import BaseCaptioner
from fairseq_fsic.project.models import RUN
from fairseq_fsic.project.project import REPORT, Project
from fairseq_fsic.project.store import OPEN, Item
from fairseq_fsic.readers.images import load_square
from fairseq_fsic.serving.worker import kill
from fairseq_fsic.tutor.tutor import Tutor

POOL = 200  # uncaptioned images among which the most useful are sought at a time
AHEAD, AHEAD_FOR_TUTOR = 24, 8  # items that get drafts before the person comes to them


class Jobs:
    """Each returns what the page then says."""

    def __init__(self, project: Project, settings: dict[str, Any]) -> None:
        self.project, self.store, self.ids = project, project.store, settings.get("ids", [])
        self.learning, self.tutor = Learning(**settings["learning"]), settings.get("tutor")
        self._began, self._reported = ("", 0, 0.0), 0.0

    def draft(self) -> None:
        """For the items that the person comes to next. Then put the most useful images first."""
        wanted = self.store.with_ids(self.ids) or self.store.items(
            OPEN, order=f"place LIMIT {AHEAD}"
        )
        some = wanted[: AHEAD_FOR_TUTOR if self.tutor else AHEAD]
        if not self.tutor and self.store.count(f"{OPEN} AND place < 0") < AHEAD // 2:
            first = wanted[:1]  # the page shows it already
            self._write(first)
            if self._put_in_order(first) and all(item.place >= 0 for item in some):
                some = self.store.items(OPEN, order=f"place LIMIT {AHEAD}")
        self._write(self.store.with_ids(item.id for item in some))

    def learn(self) -> str:
        before = self.project.current()
        data = before and self.project.data_of(before)
        corpus = list(map(data.caption, data.unpaired_caption_rows)) if data else []
        self._wait("Starting to learn")
        model = train_project(self.project, replace(self.learning, pool=POOL), corpus, False)
        self.store.record("writer", "model")
        if before and before.number == model.number:
            return "There is nothing new to learn. Correct or accept more drafts first."
        return f"Model {model.number} has learned from {model.learned} of your images."

    def caption(self) -> str:
        count = self._write(without_draft(self.project, self._author()))
        failed = self.store.count(f"{OPEN} AND drafts = '[]'")
        return f"Wrote {count} drafts." + f" {failed} images could not be captioned." * bool(failed)

    def rewrite(self) -> str:
        self.store.query(f"UPDATE items SET author = NULL WHERE {OPEN}")
        return self.caption()

    def report(self) -> str:
        self._wait("Writing the report")
        decoding: dict[str, Any] = self.learning.hardware | {
            "user_dir": self.learning.flags.get("user-dir")
        }
        report(self.project.folder, out=self.project.folder / REPORT, **decoding)
        return "The report is ready."

    def show(self, progress: Progress) -> None:
        now, (job, first, since) = time.monotonic(), self._began
        if job != progress.job or progress.done < first:
            job, first, since = self._began = progress.job, progress.done, now
        elif now - self._reported < 0.5 and first + 100 < progress.done != progress.total:
            return  # early on, the rest of a batch matters to the time that is left
        rate = (now - since) / (progress.done - first) if progress.done > first else None
        left = rate and progress.total and rate * (progress.total - progress.done)
        self.store.record("progress", progress._asdict() | {"left": left})
        self._reported = now

    def _author(self) -> str:
        return self.tutor or self.project.author()

    def _write(self, items: list[Item]) -> int:
        items = [item for item in items if item.wants_draft(self._author())]
        if items:
            model = None if self.tutor else self.project.current()
            data = self.project.data_of(model) if model else None
            write_drafts(self.project, items, self._captioner, self._author(), data)
        return sum(not item.problem for item in items)

    @cached_property
    def _captioner(self) -> BaseCaptioner:
        self._wait("Loading the model")
        flags, hardware = self.learning.flags, self.learning.hardware
        if self.tutor:
            return Tutor.of(self.project, None, **hardware)
        if self.project.current():
            return captioner_of(self.project.folder / RUN, flags.get("user-dir"), **hardware)
        return untrained_captioner(flags.get("pretrained-model"), **hardware)

    def _put_in_order(self, first: list[Item]) -> bool:
        """Of a pool of images, those that cover the others best come first."""
        pool = self.store.items(
            f"{OPEN} AND place >= 0 AND problem IS NULL", order=f"place LIMIT {POOL}"
        )
        done = self.store.items("caption NOT NULL AND NOT missing", order=f"place LIMIT {POOL}")
        if not pool:
            return False
        name = self.learning.preparing.get("encoder", DEFAULT_ENCODER)
        encoder, squares = Encoder(name, **self.learning.hardware), {}
        for item in pool + done:
            with suppress(InputError):  # drafting will say why
                squares[item.id] = load_square(
                    self.project.photos / item.name, encoder.identity.preprocessing
                )
        encoded = tracked(
            encoder.encode(squares.values()), "Finding useful images", len(squares), "image"
        )
        readable = [item for item in pool if item.id in squares]
        if not readable:
            return False
        points = torch.from_numpy(centred(np.stack([found.mean(0) for found in encoded])))
        order = most_covering(points[: len(readable)], points[len(readable) :], len(readable))
        for place, i in enumerate(order):
            readable[i].place = (
                -POOL - 1 if readable[i].id in (f.id for f in first) else place - POOL
            )
        self.store.save(readable)
        self.store.record("ordered", time.time())
        return True

    def _wait(self, job: str) -> None:
        Bar(job, None, "step").close()


def _end_with_the_server() -> None:
    os.read(0, 1)  # the pipe closes as the server ends, however that happens
    kill(os.getpid())


def main(folder: str, job: str, settings: str) -> int:
    # On Windows, importing a compiled library waits for any thread that is reading a pipe.
    if sys.platform != "win32":
        threading.Thread(target=_end_with_the_server, daemon=True).start()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("fairseq_fsic").setLevel(logging.INFO)
    keep_freed_memory()
    collect_seldom()
    jobs = Jobs(Project(Path(folder)), json.loads(settings))
    try:
        with reporting_to(jobs.show):
            if said := getattr(jobs, job)():
                jobs.store.record("outcome", {"text": said, "failed": False, "job": job})
    except (InputError, TrainingError, OSError) as error:
        jobs.store.record(
            "outcome", {"text": f"That failed: {printable(str(error))}", "failed": True}
        )
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
