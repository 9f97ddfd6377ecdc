"""A finished model, with all that its reranker knows, writes lessons on the unpaired images."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from fairseq_fsic.captioner import Caption, Captioner
from fairseq_fsic.data.streams import LESSONS_AT_ONCE
from fairseq_fsic.errors import InputError
from fairseq_fsic.files.digests import digest_of, sampled_digest
from fairseq_fsic.progress import Bar
from fairseq_fsic.recipes import Flags
from fairseq_fsic.storage.checkpoints import find_checkpoint
from fairseq_fsic.storage.dataset import PreparedData
from fairseq_fsic.storage.lessons import read_lessons, write_lessons
from fairseq_fsic.training.costs import training_seconds
from fairseq_fsic.training.plan import LESSON_IMAGES, LESSON_ROUNDS, Plan
from fairseq_fsic.training.timing import Costs

SAMPLES, BEST, WORSE = 16, 2, 3  # captions of an image: those drawn, and those kept
SPREAD = 0.1  # a caption whose merit is this share below the best one's counts 1 / e as much
BLOCK = 20  # images; an interruption loses at most so many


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
    update = LESSONS_AT_ONCE * (costs.prompt + (BEST + WORSE) * costs.caption)
    learning = training_seconds(plan, data, costs._replace(update=update))
    return writing + learning, lacking * costs.tower


def lesson_rows(data: PreparedData, count: int) -> np.ndarray:
    """A larger count begins with the rows of a smaller one."""
    return np.random.default_rng(0).permutation(data.unpaired_image_rows)[:count]


def weighted(captions: list[Caption]) -> list[tuple[str, float]]:
    """Confidence Reweighting, with the reranker's merit in place of the log-probability."""
    rest = captions[BEST:][::-1]
    captions = (
        captions[:BEST] + rest[:: max(1, len(rest) // WORSE)][:WORSE]
    )  # evenly, from the worst
    merits = torch.tensor([one.confidence for one in captions])
    gamma = (merits / (SPREAD * merits.max().abs() + 1e-6)).softmax(0)
    return [(one.text, weight) for one, weight in zip(captions, gamma.tolist(), strict=True)]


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
        captioner = Captioner.load(tutor, device, precision=precision)
        captioner.members = captioner.model.members()  # a round corrects the round before
        captioner.search = replace(captioner.search, beam=min(SAMPLES, captioner.search.beam))
        ranked = captioner.stream_stored(data, rest, captioner.search.beam)
        with closing(Bar("Writing lessons", len(rows), "image", len(lessons))) as bar:
            for row, found in zip(rest, ranked, strict=True):
                lessons[int(row)] = weighted(found)
                if len(lessons) % BLOCK == 0:
                    write_lessons(path, key, lessons)
                bar.reach(len(lessons))
    write_lessons(path, key, lessons)
