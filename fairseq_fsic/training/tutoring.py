"""A finished model, with all that its reranker knows, writes lessons on the unpaired images."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from fairseq_fsic.captioner import Caption, Captioner
from fairseq_fsic.files.digests import digest_of, sampled_digest
from fairseq_fsic.progress import Bar
from fairseq_fsic.storage.checkpoints import find_checkpoint
from fairseq_fsic.storage.dataset import PreparedData
from fairseq_fsic.storage.lessons import read_lessons, write_lessons

SAMPLES, BEST, WORSE = 16, 2, 3  # captions of an image: those drawn, and those kept
SPREAD = 0.1  # a caption whose merit is this share below the best one's counts 1 / e as much
BLOCK = 20  # images; an interruption loses at most so many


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
        captioner.search = replace(captioner.search, beam=min(SAMPLES, captioner.search.beam))
        ranked = captioner.stream_stored(data, rest, captioner.search.beam)
        with closing(Bar("Writing lessons", len(rows), "image", len(lessons))) as bar:
            for row, found in zip(rest, ranked, strict=True):
                lessons[int(row)] = weighted(found)
                if len(lessons) % BLOCK == 0:
                    write_lessons(path, key, lessons)
                    bar.reach(len(lessons))
    write_lessons(path, key, lessons)
