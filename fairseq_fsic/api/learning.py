import logging
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_fsic.api.arguments import Place, captioner_of, flags_of
from fairseq_fsic.api.captioning import continued, job_of
from fairseq_fsic.api.destinations import CaptionedImage, write_table
from fairseq_fsic.api.preparing import Prepared, prepare
from fairseq_fsic.api.suggestions import name_of
from fairseq_fsic.api.training import train
from fairseq_fsic.captioner import Caption, Captioner
from fairseq_fsic.common import outputs
from fairseq_fsic.common.errors import InputError, OtherInputsError
from fairseq_fsic.common.journal import journal_of
from fairseq_fsic.common.progress import Listener, reporting_to
from fairseq_fsic.data.checkpoints import find_checkpoint
from fairseq_fsic.data.dataset import PreparedData, is_data_set

log = logging.getLogger(__name__)

CAPTIONS = "captions.csv"


def learn(
    pairs: Any,
    *,
    out: Place | None = None,
    caption_unpaired: bool = False,
    recipe: Place | None = None,
    scale: float | None = None,
    time_budget: float | None = None,
    gpus: int | None = None,
    prompt: str | None = None,
    context: str | Sequence[str] | None = None,
    flags: Mapping[str, Any] | None = None,
    force: bool = False,
    progress: Listener | None = None,
    **options: Any,
) -> Captioner:
    """`prepare` with these `options`, and `train`, into OUT/data and OUT/run.

    The same call continues. With other inputs, it makes OUT/data-2 and OUT/run-2, and so on.
    With no `out`, the files last as long as the captioner.
    """
    pairs = list(pairs) if isinstance(pairs, Iterator) else pairs  # it may be read twice
    scratch = None if out else tempfile.TemporaryDirectory(prefix="fsic-")
    project, flags = Path(scratch.name if scratch else out or ""), flags_of(flags, prompt, context)
    if caption_unpaired and not force:
        _require_no_corrections(project / CAPTIONS)
    folder = options.get("unpaired_images")
    if isinstance(folder, str | os.PathLike) and os.path.isdir(folder):
        options.setdefault("images", folder)  # it usually holds the captioned images too
    decoding = {name: options[name] for name in ("device", "precision") if name in options}
    flags |= {"cpu": True} if options.get("device") == "cpu" else {}
    with reporting_to(progress):
        data = latest_round(project, pairs, options)
        run = run_of(data.path)
        trained = train(
            data, run, recipe=recipe, scale=scale, time_budget=time_budget, gpus=gpus, flags=flags
        )
        log.info(trained.summary())
        captioner = captioner_of(run, flags.get("user-dir"), **decoding)
        if caption_unpaired:
            _caption_unpaired(captioner, run, PreparedData(data.path), project / CAPTIONS, force)
    vars(captioner)["_scratch"] = scratch
    return captioner


def _require_no_corrections(table: Path) -> None:
    if table.is_file() and table.stat().st_size and not outputs.Ledger().is_ours(table):
        raise InputError(
            f"{table}: may hold your corrections. To learn from them, rename it and add it with "
            "--pairs; or replace it with --force"
        )


def rounds_of(project: Path) -> list[Path]:
    """Its data sets, the oldest first."""
    return list(takewhile(is_data_set, (_data_of(project, number) for number in count(1))))


def run_of(data: Path) -> Path:
    return data.with_name(data.name.replace("data", "run"))


def _data_of(project: Path, number: int) -> Path:
    return project / ("data" if number == 1 else f"data-{number}")


def latest_round(project: Path, pairs: Any, options: dict[str, Any]) -> Prepared:
    """A round's features come from the round before, which also guards its captions."""
    done = rounds_of(project) or [_data_of(project, 1)]
    following = _data_of(project, len(done) + 1)

    def prepared(out: Path, earlier: list[Path]) -> Prepared:
        own = (
            options | {"features": earlier[-1]}
            if earlier and not options.get("features")
            else options
        )
        return prepare(pairs, out=out, **own)

    try:
        return prepared(done[-1], done[:-1])
    except OtherInputsError:
        log.info("The inputs have changed, so a new round begins in %s.", following)
        return prepared(following, done)


def _caption_unpaired(
    captioner: Captioner, run: Path, data: PreparedData, table: Path, force: bool
) -> None:
    entries, rows = data.parts["unpaired"]
    current = table.exists() and table.stat().st_mtime_ns > find_checkpoint(run).stat().st_mtime_ns
    if not entries or (current and not force):
        return
    paths = [Path(entry.path or entry.name) for entry in entries]
    row_of = dict(zip(paths, rows, strict=True))

    def stream(rest: list[Path]) -> Iterator[list[Caption]]:
        return captioner.stream_stored(
            data, np.array([row_of[path] for path in rest], int), 1, True
        )

    with journal_of(table, [job_of(captioner, 1), data.manifest["inputs"]], force) as journal:
        found = zip(entries, continued(captioner, paths, stream, journal), strict=True)
        write_table(
            table,
            [CaptionedImage(name_of(e, data), one.captions, row=e.context) for e, one in found],
            False,
            force,
        )
