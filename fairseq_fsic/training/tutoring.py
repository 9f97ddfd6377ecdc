"""A finished model, with all that its reranker knows, writes lessons on the unpaired images."""

from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from fairseq_fsic.assembly.ranker import ranker_of
from fairseq_fsic.captioner import Captioner
from fairseq_fsic.common.digests import digest_of, sampled_digest
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.progress import Bar
from fairseq_fsic.data.batching import stored_images
from fairseq_fsic.data.checkpoints import find_checkpoint
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.labels import read_lessons, write_lessons
from fairseq_fsic.data.streams import LESSON_SIZE
from fairseq_fsic.ranking.lookup import LookedUp
from fairseq_fsic.ranking.ranker import Candidate, Candidates
from fairseq_fsic.training.costs import training_seconds
from fairseq_fsic.training.plan import LESSON_IMAGES, LESSON_ROUNDS, Plan
from fairseq_fsic.training.recipes import Flags
from fairseq_fsic.training.timing import Costs

SAMPLES, BEST, OTHERS = 16, 2, LESSON_SIZE - 2  # captions of an image: those drawn, and those kept
# A caption whose merit is this share below the best one's counts 1 / e as much.
SPREAD, SPREAD_WITH_CORPUS = 0.1, 1.0
BLOCK = 20  # images; an interruption loses at most so many
Lesson = list[tuple[str, float]]  # an image's captions, with their shares


class Course(NamedTuple):
    """The lessons that a run learns."""

    asked: int  # unpaired images
    round: int  # from 1

    @classmethod
    def of(cls, plan: Plan) -> "Course | None":
        if LESSON_IMAGES not in plan.traits.shared_flags or plan.number(LESSON_IMAGES) < 1:
            return None
        return cls(plan.number(LESSON_IMAGES), max(1, plan.number(LESSON_ROUNDS, 1)))

    @property
    def flags(self) -> Flags:
        return {LESSON_IMAGES: self.asked, LESSON_ROUNDS: self.round}

    @property
    def tutors_flags(self) -> Flags:
        return self._replace(round=self.round - 1).flags if self.round > 1 else {LESSON_IMAGES: 0}

    def file(self, folder: Path) -> Path:
        return folder / f"lessons{self.round}.json"

    def images(self, data: PreparedData, scale: float | None) -> int:
        if not data.counts["unpaired_images"]:
            raise InputError(f"--{LESSON_IMAGES} needs unpaired images")
        return max(1, min(int(self.asked * (scale or 1)), data.counts["unpaired_images"]))


def round_seconds(plan: Plan, data: PreparedData, count: int, costs: Costs) -> tuple[float, float]:
    """For writing and learning the lessons; and for their vision tokens, which are stored."""
    lacking = plan.view(data).prepare_images(lesson_rows(data, count))[0]
    writing = count * min(1, SAMPLES / plan.number("decode-beam", 5)) * costs.decoding
    return writing + training_seconds(plan, data, costs), lacking * costs.tower


def lesson_rows(data: PreparedData, count: int) -> np.ndarray:
    """A larger count begins with the rows of a smaller one."""
    return np.random.default_rng(0).permutation(data.unpaired_image_rows)[:count]


def weighted(ranked: list[Candidate], retrieved: Collection[str] = ()) -> Lesson:
    """Confidence Reweighting, with the reranker's merit in place of the log-probability.

    The best captions come with the best retrieved ones, or else with worse ones to tell them from.
    """
    own = [one for one in ranked if one.text not in retrieved]
    worse = own[BEST:][::-1]
    evenly = worse[:: len(worse) // OTHERS or 1]
    others = [one for one in ranked if one.text in retrieved] if retrieved else evenly
    kept = own[:BEST] + others[:OTHERS]
    merits = torch.tensor([one.merit or 0.0 for one in kept])
    spread = SPREAD_WITH_CORPUS if retrieved else SPREAD
    gamma = (merits / (spread * merits.max().abs() + 1e-6)).softmax(0)
    return [(one.text, weight) for one, weight in zip(kept, gamma.tolist(), strict=True)]


def _written(tutor: Captioner, data: PreparedData, rows: np.ndarray) -> Iterator[Lesson]:
    """From the samples of its latest adapter, so that a round corrects the round before."""
    model, search = tutor.model, replace(tutor.search, beam=min(SAMPLES, tutor.search.beam))
    ranker, settings = ranker_of(model, search), model.settings
    for batch in stored_images(tutor.view_of(data), rows, model.images_at_once(search)):
        images = batch.to(model.device)
        found = ranker.proposers[0](images)
        near: Candidates = [[] for _ in found]
        if settings.rerank == "retrieved":
            memory, count = model.training_memory(), settings.rerank_neighbours
            near = LookedUp(memory, model.space, model.vocabulary, count)(images)
        pooled = [
            own + [replace(one, vote=0) for one in more]
            for own, more in zip(found, near, strict=True)
        ]
        for ranked, more in zip(ranker(images, pooled), near, strict=True):
            yield weighted(ranked, {one.text for one in more})


def prepare_lessons(
    data: PreparedData, tutor: Path, count: int, path: Path, device: str | None, precision: str
) -> None:
    """It continues the file, if the same tutor began it for the same data."""
    key = digest_of([sampled_digest([find_checkpoint(tutor)]), data.manifest["inputs"]])
    author, earlier = read_lessons(path) if path.exists() else (key, {})
    rows = lesson_rows(data, count)
    lessons = {row: earlier[row] for row in rows.tolist() if author == key and row in earlier}
    rest = rows[~np.isin(rows, list(lessons))]
    if len(rest):
        written = _written(Captioner.load(tutor, device, precision=precision), data, rest)
        with closing(Bar("Writing lessons", len(rows), "image", len(lessons))) as bar:
            for row, lesson in zip(rest, written, strict=True):
                lessons[int(row)] = lesson
                if len(lessons) % BLOCK == 0:
                    write_lessons(path, key, lessons)
                bar.reach(len(lessons))
    write_lessons(path, key, lessons)
