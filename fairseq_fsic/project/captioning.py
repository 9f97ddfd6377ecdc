"""What a trained model and a tutor have in common: images in, captions out."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from fairseq_fsic.common.entries import Asked, context_value
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.progress import Bar
from fairseq_fsic.project.project import Project
from fairseq_fsic.readers.images import Picture

log = logging.getLogger(__name__)

T = TypeVar("T")
Context = Mapping[str, object]  # what is known of an image, by column
Pictures = Sequence[Picture] | Picture
Contexts = Sequence[Context] | Context | None


@dataclass(frozen=True)
class Caption:
    text: str
    log_probability: float  # natural, under the ensemble, with the end token
    agreement: float | None  # 1 if the members predict alike along it; None if not asked for
    confidence: float | None = None  # from 0 to 1: how many of the other candidates have its words
    unfamiliar: bool | None = None  # the image is unlike the training images; None if unknown
    doubtful: tuple[str, ...] = ()  # its words that few of the image's other candidates have
    score: float | None = None  # by which the reranker ordered the candidates


class Answer(NamedTuple):
    captions: list[Caption]
    tokens_read: int


class BaseCaptioner:
    path: Path | None = None  # of its project, export, run or checkpoint
    project: Project | None = None  # which has the context of its own images

    @property
    def columns(self) -> list[str]:
        """Those of an image's context that it reads."""
        raise NotImplementedError

    @property
    def batch_size(self) -> int:
        return 1

    def stream(
        self,
        images: Iterable[Picture],
        n: int = 1,
        agreement: bool = True,
        context: Iterable[Context] = (),
        unfamiliar: bool = True,
    ) -> Iterator[list[Caption] | InputError]:
        """As `candidates`, as they come. An image that cannot be read gives its error."""
        raise NotImplementedError

    def answers(
        self, images: list[bytes], contexts: list[Context], n: int
    ) -> list[Answer | InputError]:
        """For a server's requests."""
        found = self.stream(images, n, False, contexts, False)
        return [one if isinstance(one, InputError) else Answer(one, 0) for one in found]

    def first_tokens(self, text: str, limit: int | None) -> tuple[str, int]:
        """The text within so many tokens, and their number. Words stand in for them here."""
        parts = re.findall(r"\s*\S+", text)[:limit]
        return "".join(parts), len(parts)

    def fingerprint(self) -> str:
        """A digest of all that decides its captions."""
        raise NotImplementedError

    def caption(self, images: Pictures, context: Contexts = None) -> list[str]:
        """The best caption for each path, PIL image or file's bytes.

        `context` maps columns to values: one map for all the images, or one for each.
        """
        return [found[0].text for found in self._of_pictures(images, context, 1, False)]

    def candidates(
        self, images: Pictures, n: int = 1, context: Contexts = None
    ) -> list[list[Caption]]:
        """The n best captions for each image, with their scores."""
        return self._of_pictures(images, context, n, True)

    def context_of(self, picture: Picture, given: Context) -> Context:
        """What is given, and where that is nothing, the image's row in the project."""
        if given or not (self.project and self.columns):
            return given
        found = self.project.context_of(picture)
        return Asked(found, given.prompt) if isinstance(given, Asked) else found

    def with_progress(self, results: Iterator[T], total: int) -> Iterator[T]:
        """The bar moves a batch at a time, or it would take a batch's time for one image's."""
        with closing(Bar("Captioning", total, "image")) as bar:
            while batch := list(islice(results, self.batch_size)):
                bar.reach(bar.state.done + len(batch))
                yield from batch

    def warn_of_unread(self, contexts: Sequence[Context]) -> None:
        """Context that the model does not read, and any that it misses."""
        read = {column.casefold() for column in self.columns}
        given = dict.fromkeys(column for context in contexts for column in context)
        if unread := [column for column in given if column.strip().casefold() not in read]:
            log.warning("The model does not read these columns: %s.", ", ".join(unread))
        lacking = [c for c in self.columns if not any(context_value(one, c) for one in contexts)]
        if lacking and contexts and not self.project:
            log.warning("The model would also read these columns: %s.", ", ".join(lacking))

    def _of_pictures(
        self, images: Pictures, context: Contexts, n: int, scores: bool
    ) -> list[list[Caption]]:
        pictures, results = [images] if isinstance(images, Picture) else list(images), []
        each = (
            [context or {}] * len(pictures) if isinstance(context, Mapping | None) else [*context]
        )
        if len(each) != len(pictures):
            raise InputError(f"there are {len(pictures)} images, but context for {len(each)}")
        self.warn_of_unread(each)
        for found in self.with_progress(
            self.stream(pictures, n, scores, each, scores), len(pictures)
        ):
            if isinstance(found, InputError):
                raise found
            results.append(found)
        return results
