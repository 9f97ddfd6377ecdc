import logging
import os
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from fairseq_fsic.api.arguments import READING, Place, captioner_of, reading_of, take
from fairseq_fsic.api.destinations import (
    TABLES,
    CaptionedImage,
    missing_sidecars,
    write_sidecar,
    write_table,
)
from fairseq_fsic.assembly.saved import WEIGHTS, is_export
from fairseq_fsic.captioner import Caption, Captioner
from fairseq_fsic.common import outputs
from fairseq_fsic.common.devices import dtype_for
from fairseq_fsic.common.digests import digest_of, sampled_digest
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.journal import Journal, journal_of
from fairseq_fsic.common.progress import Listener, reporting_to
from fairseq_fsic.common.ranks import ranks
from fairseq_fsic.common.settings import SIDECARS
from fairseq_fsic.data.checkpoints import find_checkpoint
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.folders import list_images
from fairseq_fsic.readers.listings import read_listing
from fairseq_fsic.readers.rows import ReadOptions

log = logging.getLogger(__name__)

LISTINGS = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet", ".txt")
Stream = Callable[[list[Path]], Iterator[list[Caption] | InputError]]


def caption(
    model: Place | Captioner,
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
        sidecars = rank.gather(missing_sidecars([*rows], sidecar_suffix) if wanted else {})[0]
        if not (paths := [path for path in rows if path in sidecars or not only_new]):
            return []
        captioner, own = captioner_of(model, **decoding), {}

        def stream(rest: list[Path]) -> Iterator[list[Caption] | InputError]:
            return captioner.stream(rest, nbest, context=map(rows.__getitem__, rest))

        captioner.warn_of_unread(list(rows.values()))
        context = digest_of([(path, row) for path, row in rows.items() if row])
        job = table and [job_of(captioner, nbest), context]
        with journal_of(table, job, force, rank.own) as journal:
            for one in continued(
                captioner, rank.share(paths, captioner.batch_size), stream, journal
            ):
                path = Path(one.image)
                if sidecar and one.captions and path in sidecars:
                    write_sidecar(path, sidecars[path], one.captions)
                own[path] = replace(one, row=rows[path])
                if each:
                    each(own[path])
            everyone = ChainMap(*rank.gather(own))
            found = [everyone[path] for path in paths]
            if table and not rank.own:
                write_table(table, found, nbest > 1, force)
    return found


def _listed(
    given: Iterable[Path], folder: Place | None, options: ReadOptions
) -> dict[Path, dict[str, str]]:
    """Each image with its other cells, if a table listed it."""
    rows, findings = dict[Path, dict[str, str]](), Findings()
    for path in given:
        if path.is_dir():
            rows |= {image: rows.get(image, {}) for image in list_images(path, findings)}
        elif path.suffix.lower() in LISTINGS:
            folders = (
                [Path(folder), path.parent] if folder else [path.parent, path.parent / "images"]
            )
            for entry in read_listing(path, folders, options, findings):
                rows[Path(os.path.relpath(entry.path or folders[0] / entry.name))] = entry.context
        else:
            rows.setdefault(path, {})
    for line in findings.summary():
        log.info(line)
    return rows


def job_of(captioner: Captioner, nbest: int) -> str:
    """A digest of all that decides the captions of an image's features."""
    path, raw = captioner.path, captioner.raw_images
    weights = path and (path / WEIGHTS if is_export(path) else find_checkpoint(path))
    members = [one in captioner.members for one in captioner.model.writers("", captioner.rerank)]
    model = [weights and sampled_digest([weights]), captioner.interface.vocabulary.serialized]
    return digest_of(
        [
            *model,
            repr(captioner.search),
            repr(captioner.rules),
            captioner.rerank,
            members,
            raw.precision,
            dtype_for(raw.precision, captioner.model.device),
            nbest,
        ]
    )


def continued(
    captioner: Captioner, paths: list[Path], stream: Stream, journal: Journal
) -> Iterator[CaptionedImage]:
    done = {path: record for path in paths if (record := journal.get(path))}
    if done:
        log.info("Continuing after %d images.", len(done))
    rest = [path for path in paths if path not in done]
    results = captioner.with_progress(stream(rest), len(rest))
    for path in paths:
        if path in done:
            yield CaptionedImage(str(path), list(map(_restored, done[path]["captions"])))
        elif isinstance(found := next(results), InputError):
            yield CaptionedImage(str(path), [], found)
        else:
            journal.add(path, {"captions": list(map(asdict, found))})
            yield CaptionedImage(str(path), found)


def _restored(record: dict[str, Any]) -> Caption:
    found = Caption(**record)
    return replace(found, doubtful=tuple(found.doubtful))
