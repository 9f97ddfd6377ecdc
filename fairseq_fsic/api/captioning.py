import logging
import os
from collections import ChainMap
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_fsic.captioners.base import (
    Caption,
    Captioner,
    Captions,
    Result,
    in_order,
    open_captioner,
)
from fairseq_fsic.common import outputs
from fairseq_fsic.common.digests import digest_of
from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.journal import Journal, journal_of, stamp
from fairseq_fsic.common.ranks import ranks
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.folders import list_images
from fairseq_fsic.readers.listings import Record, read_listing
from fairseq_fsic.readers.rows import ReadOptions
from fairseq_fsic.readers.sidecars import sidecar_places
from fairseq_fsic.settings import CaptionSettings, Place, command
from fairseq_fsic.text.fields import ONLY
from fairseq_fsic.writers.sidecars import SidecarWriter
from fairseq_fsic.writers.tables import TABLES, CaptionedImage, write_table

log = logging.getLogger(__name__)

LISTINGS = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet", ".txt")


class _Shown(NamedTuple):
    """What the model is shown. Two rows may have the same image with other context."""

    path: Path
    context: tuple[tuple[str, str], ...] = ()


@command(CaptionSettings, "model", "images")
def caption(settings: CaptionSettings) -> list[CaptionedImage]:
    """Caption files, folders and the images that tables list, calling `each` as the results come.

    With `out` or `sidecar`, the same call continues an interrupted job. `only_new` passes over
    the images that have a sidecar. `images_in` is the folder that a table's names start from.
    """
    table = Path(settings.out) if settings.out else None
    if table:
        if table.suffix.lower() not in TABLES:
            raise InputError(f"{table}: --out must end in {', '.join(TABLES)}")
        outputs.claim(table, settings.force)
    given = [settings.images] if isinstance(settings.images, str | os.PathLike) else settings.images
    rows = _listed(map(Path, given), settings.images_in, settings.read_options())
    with ranks(settings.distributed) as rank:
        rank.require_same(
            [shown for shown, _ in rows],
            "the hosts see different images. Put the same files at the same paths on each of them",
        )
        captioner, own, sidecars = open_captioner(settings.model, settings), {}, {}
        writer = SidecarWriter({field: rules.form for field, rules in captioner.rules.items()})
        if (settings.sidecar or settings.only_new) and not rank.own:
            files = [*dict.fromkeys(shown.path for shown, _ in rows if shown)]
            sidecars = _free_sidecars(writer, files, settings.sidecar_suffix)
        sidecars = rank.gather(sidecars)[0]  # the first rank's, as another may have begun to write
        if settings.only_new:
            rows = [(shown, cells) for shown, cells in rows if shown and shown.path in sidecars]
        if not (distinct := [*dict.fromkeys(shown for shown, _ in rows if shown)]):
            return []
        captioner.warn_of_unread([dict(shown.context) for shown in distinct])
        cells, job = dict(reversed(rows)), table and [captioner.fingerprint(), settings.nbest]
        with journal_of(table, job, settings.force, rank.own) as journal:
            share = rank.share(distinct, captioner.batch_size)
            for shown, one in _continued(captioner, share, settings.nbest, journal):
                if settings.sidecar and one.captions and shown.path in sidecars:
                    texts = {
                        f: [c.text for c in own]
                        for f, own in (one.fields or {ONLY: one.captions}).items()
                    }
                    if writer.write(shown.path, sidecars.pop(shown.path), texts, texts) == "kept":
                        log.info("%s keeps the caption that it has got meanwhile.", shown.path)
                own[shown] = one
                if settings.each:
                    settings.each(replace(one, row=cells[shown]))
            everyone, blank = ChainMap(*rank.gather(own)), CaptionedImage("", [])
            found = [replace(everyone[shown] if shown else blank, row=row) for shown, row in rows]
            if table and not rank.own and any(one.captions for one in found):
                write_table(table, found, settings.nbest > 1, settings.force)
    return found


def _free_sidecars(writer: SidecarWriter, images: list[Path], suffix: str) -> dict[Path, Path]:
    """Where each image's caption goes, for those that have none."""
    places = sidecar_places(images, suffix)
    free = {image: own[0] for image, own in places.items() if writer.lacks(image, own)}
    if len(free) < len(places):
        log.info("%d images keep the caption that they have.", len(places) - len(free))
    return free


def _listed(
    given: Iterable[Path], folder: Place | None, options: ReadOptions
) -> list[tuple[_Shown | None, dict[str, str]]]:
    """Each image, or each row of a table with its cells. A row may name no image."""
    rows, files, findings = list[tuple[_Shown | None, dict[str, str]]](), [], Findings()
    for path in given:
        if path.is_dir():
            files += list_images(path, findings)
        elif path.suffix.lower() in LISTINGS:
            folders = (
                [Path(folder), path.parent] if folder else [path.parent, path.parent / "images"]
            )
            for one in read_listing(path, folders, options, findings):
                context = tuple(one.entry.context.items())
                shown = _Shown(_as_given(one.entry, folders), context) if one.entry.name else None
                rows.append((shown, {c: one.cells.get(c, "") for c in _other_columns(one)}))
        else:
            files.append(path)
    findings.refuse_lost_rows()
    for line in findings.summary():
        log.info(line)
    listed = {shown.path for shown, _ in rows if shown}
    return rows + [(_Shown(file), {}) for file in dict.fromkeys(files) if file not in listed]


def _other_columns(record: Record) -> list[str]:
    return [column for column in record.header.columns if column != record.header.image]


def _as_given(entry: Entry, folders: list[Path]) -> Path:
    """Through the folder that the user named, even if that is a link."""
    for folder in folders:
        if (
            entry.path
            and (folder / entry.name).exists()
            and (folder / entry.name).samefile(entry.path)
        ):
            return Path(os.path.relpath(folder / entry.name))
    return Path(os.path.relpath(entry.path or folders[0] / entry.name))


def _continued(
    captioner: Captioner, images: list[_Shown], nbest: int, journal: Journal
) -> Iterator[tuple[_Shown, CaptionedImage]]:
    """In the images' order. The journal gets each as soon as it is ready."""
    keys = {one: f"{stamp(one.path)} {digest_of(one.context)}" for one in images}
    rest = [one for one in images if keys[one] not in journal.done]
    if len(rest) < len(images):
        log.info("Continuing after %d images.", len(images) - len(rest))

    def recorded() -> Iterator[tuple[int, Result]]:
        paths, contexts = (one.path for one in rest), (dict(one.context) for one in rest)
        for number, found in captioner.results(paths, nbest, contexts, total=len(rest)):
            if not isinstance(found, InputError) and not found.problem:
                journal.add(
                    keys[rest[number]],
                    {f: list(map(asdict, own)) for f, own in found.fields.items()},
                )
            yield number, found

    results = in_order(recorded())
    for one in images:
        if record := journal.done.get(keys[one]):
            found: Result = Captions(
                {field: list(map(_restored, own)) for field, own in record.items()}
            )
        else:
            found = next(results)
        if isinstance(found, InputError):
            yield one, CaptionedImage(str(one.path), [], found)
        else:
            error = InputError(f"{one.path}: {found.problem}") if found.problem else None
            fields = found.fields if captioner.fields else {}
            yield one, CaptionedImage(str(one.path), list(found), error, fields=fields)


def _restored(record: dict[str, Any]) -> Caption:
    found = Caption(**record)
    return replace(found, doubtful=tuple(found.doubtful))
