"""The review page's slow jobs. Each runs in a process of its own, whose main module this is."""

import json
import logging
import os
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fairseq_fsic.api.reporting import report
from fairseq_fsic.api.rounds import Round, hardware_of
from fairseq_fsic.captioners.base import Captioner, captioner_of
from fairseq_fsic.common.allocator import collect_seldom, keep_freed_memory
from fairseq_fsic.common.errors import InputError, TrainingError, printable, require_torch
from fairseq_fsic.common.identity import DEFAULT_ENCODER
from fairseq_fsic.common.progress import Bar, Progress, reporting_to, tracked
from fairseq_fsic.project.drafts import ask_again, draftable, without_draft, write_drafts
from fairseq_fsic.project.items import Item
from fairseq_fsic.project.project import REPORT, Project
from fairseq_fsic.project.store import OPEN
from fairseq_fsic.readers.images import load_square
from fairseq_fsic.settings import Decoding, Hardware, Limits, Teaching
from fairseq_fsic.web.worker import kill

POOL = 200  # uncaptioned images among which the most useful are sought at a time
AHEAD, AHEAD_FOR_TUTOR = 24, 8  # items that get drafts before the person comes to them


class Jobs:
    """Each returns what the page then says."""

    def __init__(self, project: Project, settings: dict[str, Any]) -> None:
        self.project, self.store, self.ids = project, project.store, settings.pop("ids")
        self.settings, self.model = Teaching(**settings), project.current()
        self._began, self._reported = ("", 0, 0.0), 0.0

    def draft(self) -> None:
        """For the items that the person comes to next. Then put the most useful images first."""
        wanted = self.store.with_ids(self.ids) or self._next()
        if self.model and self.model.tutor:
            self._write(wanted[:AHEAD_FOR_TUTOR])
            return
        some = wanted[:AHEAD]
        if self.store.count(f"{OPEN} AND place < 0") < AHEAD // 2:
            self._write(wanted[:1])  # the page shows it already
            if self._put_in_order(wanted[:1]) and all(item.place >= 0 for item in some):
                some = self._next()
        self._write(self.store.with_ids(item.id for item in some))

    def learn(self) -> str:
        data = self.model and self.model.data and self.project.data_of(self.model)
        corpus = list(map(data.caption, data.unpaired_caption_rows)) if data else []
        self._wait("Starting to learn")
        training = Round(self.project, self.settings, corpus, pool=POOL)
        plan = training.plan(drafts=False)
        plan.show()
        plan.run()
        model = training.model
        if self.model and self.model.number == model.number:
            return "There is nothing new to learn. Correct or accept more drafts first."
        return f"Model {model.number} has learned from {model.learned} of your images."

    def caption(self) -> str:
        wanted = without_draft(self.project, self.project.author())
        todo = draftable(self.project, wanted)
        if (count := self._write(todo)) == len(todo):
            said = f"Wrote the drafts of {count} image{'' if count == 1 else 's'}."
            if self.model and self.model.tutor and (left := len(wanted) - len(todo)):
                said += f" {left} more are in folders that you have not given to the tutor."
            return said
        items = self.store.with_ids(item.id for item in todo)
        problems = Counter(c.problem for item in items for c in item.cells.values() if c.problem)
        cause = max(problems, key=problems.__getitem__, default="their files have changed")
        raise InputError(f"{len(todo) - count} of {len(todo)} images got no new draft: {cause}")

    def rewrite(self) -> str:
        ask_again(self.project, lambda *_: True)
        return self.caption()

    def report(self) -> str:
        self._wait("Writing the report")
        decoding = hardware_of(self.settings).changed(Decoding)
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
        self.store["progress"] = progress._asdict() | {"left": left}
        self._reported = now

    def _next(self) -> list[Item]:
        return self.store.items(OPEN, order=f"place LIMIT {AHEAD}")

    def _write(self, items: list[Item]) -> int:
        items = draftable(self.project, items)
        return write_drafts(self.project, items, self._captioner) if items else 0

    @cached_property
    def _captioner(self) -> Captioner:
        self._wait("Loading the model")
        decoding = replace(hardware_of(self.settings), **self.settings.changed(Limits))
        if self.model:
            return captioner_of(self.project, self.model, decoding)
        require_torch("Drafting without a tutor")
        from fairseq_fsic.captioners.trained import untrained_captioner

        base = self.settings.fairseq_flags().get("pretrained-model")
        return untrained_captioner(replace(decoding, pretrained_model=base))

    def _put_in_order(self, first: list[Item]) -> bool:
        """Of a pool of images, those that cover the others best come first."""
        import numpy as np
        import torch

        from fairseq_fsic.data.alignment import centred
        from fairseq_fsic.encoders.encoder import Encoder
        from fairseq_fsic.models.uncertainty import most_covering

        pool = self.store.items(
            f"{OPEN} AND place >= 0 AND NOT failed", order=f"place LIMIT {POOL}"
        )
        done = self.store.items("NOT unwritten AND NOT missing", order=f"place LIMIT {POOL}")
        if not pool:
            return False
        encoder = Encoder(
            self.settings.encoder or DEFAULT_ENCODER, **self.settings.changed(Hardware)
        )
        squares = {}
        for item in pool + done:
            with suppress(InputError):  # drafting will say why
                squares[item.id] = load_square(
                    self.project.photos / item.name, encoder.identity.preprocessing
                )
        if not (readable := [item.id for item in pool if item.id in squares]):
            return False
        encoded = tracked(
            encoder.encode(squares.values()), "Finding useful images", len(squares), "image"
        )
        points = torch.from_numpy(centred(np.stack([found.mean(0) for found in encoded])))
        order = most_covering(points[: len(readable)], points[len(readable) :], len(readable))
        with self.store.transaction():
            items = self.store.with_ids(readable[i] for i in order)
            shown = {item.id for item in first}
            for place, item in enumerate(items):
                item.place = -POOL - 1 if item.id in shown else place - POOL
            self.store.save(items)
            self.store["ordered"] = time.time()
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
                jobs.store["outcome"] = {"text": said, "failed": False, "job": job}
    except (InputError, TrainingError, OSError) as error:
        jobs.store["outcome"] = {"text": f"That failed: {printable(str(error))}", "failed": True}
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
