import logging
import os
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_fsic.api.arguments import READING, Place, captioner_of, reading_of, take
from fairseq_fsic.api.destinations import (
    TABLES,
    CaptionedImage,
    missing_sidecars,
    write_sidecar,
    write_table,
)
from fairseq_fsic.captioner import Caption
from fairseq_fsic.common import outputs
from fairseq_fsic.common.digests import digest_of
from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.journal import Journal, journal_of, stamp
from fairseq_fsic.common.progress import Listener, reporting_to
from fairseq_fsic.common.ranks import ranks
from fairseq_fsic.common.settings import SIDECARS
from fairseq_fsic.project.captioning import BaseCaptioner
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.folders import list_images
from fairseq_fsic.readers.listings import Record, read_listing
from fairseq_fsic.readers.rows import ReadOptions

log = logging.getLogger(__name__)

LISTINGS = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet", ".txt")


class _Shown(NamedTuple):
    """What the model is shown. Two rows may have the same image with other context."""

    path: Path
    context: tuple[tuple[str, str], ...] = ()


def caption(
    model: Place | BaseCaptioner,
    images: Place | Iterable[Place],
    *,
    out: Place | None = None,
    sidecar: bool = False,
    sidecar_suffix: str = SIDECARS[0],
    images_in: Place | None = None,
    only_new: bool = False,
    nbest: int = 1,
    force: bool = False,
    distributed: bool = False,
    each: Callable[[CaptionedImage], None] | None = None,
    progress: Listener | None = None,
    **decoding: Any,
) -> list[CaptionedImage]:
    """Caption files, folders and the images that tables list, calling `each` as the results come.

    With `out` or `sidecar`, the same call continues an interrupted job. `only_new` passes over
    the images that have a sidecar. `images_in` is the folder that a table's names start from.
    """
    table = Path(out) if out else None
    if table:
        if table.suffix.lower() not in TABLES:
            raise InputError(f"{table}: --out must end in {', '.join(TABLES)}")
        outputs.claim(table, force)
    if sidecar_suffix not in SIDECARS:
        raise InputError(f"--sidecar-suffix must be one of {', '.join(SIDECARS)}")
    given = [images] if isinstance(images, str | os.PathLike) else images
    rows = _listed(map(Path, given), images_in, reading_of(**take(decoding, *READING)))
    with reporting_to(progress), ranks(distributed) as rank:
        # The first rank's, as another may have begun to write sidecars.
        wanted = (sidecar or only_new) and not rank.own
        files = [*dict.fromkeys(shown.path for shown, _ in rows if shown)]
        sidecars = rank.gather(missing_sidecars(files, sidecar_suffix) if wanted else {})[0]
        rows = [row for row in rows if not only_new or (row[0] and row[0].path in sidecars)]
        if not (distinct := [*dict.fromkeys(shown for shown, _ in rows if shown)]):
            return []
        captioner, own = captioner_of(model, **decoding), {}
        captioner.warn_of_unread([dict(shown.context) for shown in distinct])
        cells = {shown: own for shown, own in reversed(rows)}
        with journal_of(
            table, table and [captioner.fingerprint(), nbest], force, rank.own
        ) as journal:
            share = rank.share(distinct, captioner.batch_size)
            for shown, one in zip(share, _continued(captioner, share, nbest, journal), strict=True):
                if sidecar and one.captions and shown.path in sidecars:
                    write_sidecar(shown.path, sidecars.pop(shown.path), one.captions)
                own[shown] = one
                if each:
                    each(replace(one, row=cells[shown]))
            everyone, blank = ChainMap(*rank.gather(own)), CaptionedImage("", [])
            found = [replace(everyone[shown] if shown else blank, row=row) for shown, row in rows]
            if table and not rank.own:
                write_table(table, found, nbest > 1, force)
    return found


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
    for folder in folders if entry.path else ():
        if (folder / entry.name).exists() and (folder / entry.name).samefile(entry.path or ""):
            return Path(os.path.relpath(folder / entry.name))
    return Path(os.path.relpath(entry.path or folders[0] / entry.name))


def _continued(
    captioner: BaseCaptioner, images: list[_Shown], nbest: int, journal: Journal
) -> Iterator[CaptionedImage]:
    keys = {
        one: stamp(one.path) + f" {digest_of(one.context)}" * bool(one.context) for one in images
    }
    rest = [one for one in images if keys[one] not in journal.done]
    if len(rest) < len(images):
        log.info("Continuing after %d images.", len(images) - len(rest))
    stream = captioner.stream(
        (o.path for o in rest), nbest, context=(dict(o.context) for o in rest)
    )
    results = captioner.with_progress(stream, len(rest))
    for one in images:
        if record := journal.done.get(keys[one]):
            yield CaptionedImage(str(one.path), list(map(_restored, record["captions"])))
        elif isinstance(found := next(results), InputError):
            yield CaptionedImage(str(one.path), [], found)
        else:
            journal.add(keys[one], {"captions": list(map(asdict, found))})
            yield CaptionedImage(str(one.path), found)


def _restored(record: dict[str, Any]) -> Caption:
    found = Caption(**record)
    return replace(found, doubtful=tuple(found.doubtful))
