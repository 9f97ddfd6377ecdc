"""Images in, captions out, whoever writes them."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from fairseq_fsic.common.entries import Asked, Context, context_value
from fairseq_fsic.common.errors import InputError, require_torch
from fairseq_fsic.common.progress import Bar
from fairseq_fsic.common.settings import MOST_BEAM
from fairseq_fsic.project.models import Model
from fairseq_fsic.project.project import Project
from fairseq_fsic.readers.images import Picture
from fairseq_fsic.settings import Decoding, Limits, Loading, NamedTutor, Place
from fairseq_fsic.text.rules import Rules
from fairseq_fsic.tutor.address import Address

log = logging.getLogger(__name__)
Pictures = Sequence[Picture] | Picture
Contexts = Sequence[Context] | Context | None
Shown = tuple[Picture, Context]


@dataclass(frozen=True)
class Caption:
    """A score that its writer does not have is None."""

    text: str
    log_probability: float | None = None  # natural, under the ensemble, with the end token
    agreement: float | None = None  # 1 if the ensemble's members predict alike along it
    confidence: float | None = None  # from 0 to 1, by its least supported words
    unfamiliar: bool | None = None  # the image is unlike the training images
    doubtful: tuple[str, ...] = ()  # its words that the image hardly supports
    score: float | None = None  # by which the reranker ordered the candidates


class Captions(list[Caption]):
    """An image's captions, the best first. Of several fields, they are the first one's."""

    def __init__(
        self, fields: dict[str, list[Caption]], problem: str = "", tokens_read: int = 0
    ) -> None:
        """`problem` says why a field has none."""
        super().__init__(next(filter(None, fields.values()), []))
        self.fields, self.problem, self.tokens_read = fields, problem, tokens_read

    def texts(self, rank: int = 0) -> dict[str, str]:
        """By field, for those that have one."""
        return {name: own[min(rank, len(own) - 1)].text for name, own in self.fields.items() if own}


Result = Captions | InputError


class Captioner:
    """Several threads may use one, or several of them, at once."""

    path: Path | None = None  # of its project, export, run or checkpoint
    project: Project | None = None  # which has the context of its own images
    author: str = ""  # as a project's catalogue names it
    rules: dict[str, Rules]  # for each of its fields
    batch_size = 1

    @staticmethod
    def load(path: Place, device: str | None = None, **keywords: Any) -> "Captioner":
        """Open an export, a run, a checkpoint, or a project's current model, of whatever kind.

        The keywords are the decoding options of `fsic caption`.
        """
        return open_captioner(path, Loading(device=device, **keywords))

    @property
    def fields(self) -> list[str]:
        """The names of its fields. It is empty for a captioner that writes one caption."""
        return [name for name in self.rules if name]

    @property
    def columns(self) -> list[str]:
        """Those of an image's context that it reads."""
        return []

    def write(self, shown: Iterable[Shown], n: int, scores: bool) -> Iterator[tuple[int, Result]]:
        """Each image's number with its result, in any order. This is what a kind implements.

        Without `scores`, it may leave out those that cost time.
        """
        raise NotImplementedError

    def stored(self, data: Any, rows: Any, n: int = 1, scores: bool = False) -> Iterator[Result]:
        """As `stream`, for rows of a data set."""
        entries = [entry for part in data.parts.values() for entry in part.entries]
        chosen = [entries[row] for row in rows]
        paths, contexts = (e.path or e.name for e in chosen), (e.context for e in chosen)
        return in_order(self.results(paths, n, contexts, scores))

    def load_encoder(self) -> None:
        """Now, where it would otherwise wait for the first image."""

    def fingerprint(self) -> str:
        """A digest of all that decides its captions."""
        raise NotImplementedError

    def export(self, out: Place, **keywords: bool) -> None:
        """Write a portable model. The keywords are with_captions, onnx, merged and gguf."""
        raise InputError(
            "a tutor cannot be exported. `fsic learn --student` trains a model that can"
        )

    def first_tokens(self, text: str, limit: int | None) -> tuple[str, int]:
        """The text within so many tokens, and their number. Words stand in for them here."""
        parts = re.findall(r"\s*\S+", text)[:limit]
        return "".join(parts), len(parts)

    def results(
        self,
        images: Iterable[Picture],
        n: int = 1,
        context: Iterable[Context] = (),
        scores: bool = True,
        total: int | None = None,
    ) -> Iterator[tuple[int, Result]]:
        """As `stream`, but each with its number and as soon as it is ready. `total` gives a bar."""
        if not 1 <= n <= MOST_BEAM:
            raise InputError(f"--nbest must be from 1 to {MOST_BEAM}, not {n}")
        pairs = zip(images, chain(context, repeat({})), strict=False)
        found = self.write(((one, self._context_of(one, own)) for one, own in pairs), n, scores)
        return found if total is None else self._with_bar(found, total)

    def stream(
        self,
        images: Iterable[Picture],
        n: int = 1,
        agreement: bool = True,
        context: Iterable[Context] = (),
        unfamiliar: bool = True,
    ) -> Iterator[Result]:
        """As `candidates`, as they come. An image that gets no caption gives the reason."""
        return in_order(self.results(images, n, context, agreement and unfamiliar))

    def caption(self, images: Pictures, context: Contexts = None) -> list[Any]:
        """The best caption for each path, PIL image or file's bytes; with fields, a dictionary.

        `context` maps columns to values: one map for all the images, or one for each.
        """
        found = self._all(images, context, 1, False)
        return [one.texts() if self.fields else one[0].text for one in found]

    def candidates(self, images: Pictures, n: int = 1, context: Contexts = None) -> list[Captions]:
        """The n best captions for each image, with their scores."""
        return self._all(images, context, n, True)

    def warn_of_unread(self, contexts: Sequence[Context]) -> None:
        """Context that the model does not read, and any that it misses."""
        read = {column.casefold() for column in (*self.columns, *self.fields)}
        given = dict.fromkeys(column for context in contexts for column in context)
        if unread := [column for column in given if column.strip().casefold() not in read]:
            log.warning("The model does not read these columns: %s.", ", ".join(unread))
        lacking = [c for c in self.columns if not any(context_value(one, c) for one in contexts)]
        if lacking and contexts and not self.project:
            log.warning("The model would also read these columns: %s.", ", ".join(lacking))

    def _context_of(self, picture: Picture, given: Context) -> Context:
        """What is given, and where that is nothing, the image's row in the project."""
        if given or not (self.project and self.columns):
            return given
        return Asked(self.project.context_of(picture), **vars(Asked.of(given)))

    def _with_bar(
        self, results: Iterator[tuple[int, Result]], total: int
    ) -> Iterator[tuple[int, Result]]:
        """It moves a batch at a time, or it would take a batch's time for one image's."""
        with closing(Bar("Captioning", total, "image")) as bar:
            for done, result in enumerate(results, 1):
                if done % self.batch_size == 0 or done == total:
                    bar.reach(done)
                yield result

    def _all(self, images: Pictures, context: Contexts, n: int, scores: bool) -> list[Captions]:
        pictures, found = [images] if isinstance(images, Picture) else list(images), []
        each = (
            [context or {}] * len(pictures) if isinstance(context, Mapping | None) else [*context]
        )
        if len(each) != len(pictures):
            raise InputError(f"there are {len(pictures)} images, but context for {len(each)}")
        self.warn_of_unread(each)
        for result in in_order(self.results(pictures, n, each, scores, len(pictures))):
            if isinstance(result, InputError):
                raise result
            found.append(result)
        return found


def in_order(results: Iterable[tuple[int, Result]]) -> Iterator[Result]:
    early, due = {}, 0
    for number, result in results:
        early[number] = result
        while due in early:
            yield early.pop(due)
            due += 1


def open_captioner(model: "Place | Captioner", settings: Decoding) -> Captioner:
    if isinstance(model, Captioner):
        if given := settings.changed(Decoding):
            raise InputError(f"{min(given)} is for loading a model: give it to Captioner.load")
        return model
    path, project = Path(model), Project.around(Path(model))
    address = Address.of_tutor(settings) if isinstance(settings, NamedTutor) else None
    if address and not project:
        raise InputError(f"{path}: is no project, and a tutor takes its examples from one")
    if project and address:
        from fairseq_fsic.tutor.tutor import Tutor

        return Tutor.of(project, project.tutor_at(address), settings, address)
    if project:
        return captioner_of(project, project.model(path), settings)
    require_torch("A trained model")
    from fairseq_fsic.captioners.trained import load_trained

    return load_trained(path, settings)


def captioner_of(project: Project, model: Model, settings: Decoding) -> Captioner:
    """One of a project's models, with the limits that it was given unless others are."""
    settings = replace(settings, **model.limits | settings.changed(Limits))
    if model.kind == "tutor":
        from fairseq_fsic.tutor.tutor import Tutor

        return Tutor.of(project, model, settings)
    require_torch("A trained model")
    from fairseq_fsic.captioners.trained import load_trained

    captioner = load_trained(project.folder / model.run, settings, project.caption_column)
    captioner.path, captioner.project, captioner.author = (
        project.path_of(model),
        project,
        model.author,
    )
    photos = project.photos.resolve()
    captioner.raw_images.cache_homes = [project.folder, project.folder / model.data]
    captioner.raw_images.is_kept = lambda file: file.resolve().is_relative_to(photos)
    return captioner
