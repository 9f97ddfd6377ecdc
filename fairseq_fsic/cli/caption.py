from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fairseq_fsic.cli import options
from fairseq_fsic.cli.loading import take_captioner
from fairseq_fsic.errors import InputError, printable
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.folders import list_images
from fairseq_fsic.readers.sidecars import match_sidecars
from fairseq_fsic.readers.tables import format_table
from fairseq_fsic.storage import outputs
from fairseq_fsic.storage.atomic import write_json, write_text
from fairseq_fsic.storage.progress import Progress, Record, progress_of, stamp

if TYPE_CHECKING:
    from fairseq_fsic.captioner import Caption, Captioner

SCORES = ("log_probability", "agreement", "confidence")


@click.command()
@click.argument("model", type=options.EXISTING)
@click.argument("images", type=options.EXISTING, nargs=-1, required=True)
@click.option("--nbest", type=options.POSITIVE, default=1, help="Captions for each image.")
@click.option("--out", type=options.NEW_FILE, help="Write a .json or a .csv file.")
@click.option("--sidecar", is_flag=True, help="Write x.txt beside each x.jpg, never over one.")
@options.force
@options.decoding
@options.as_json
def caption(
    model: Path,
    images: tuple[Path, ...],
    nbest: int,
    out: Path | None,
    sidecar: bool,
    force: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Caption image files and folders. MODEL is a run, a checkpoint or an export.

    With --out or --sidecar, the same command continues an interrupted job.
    """
    if out:
        if out.suffix.lower() not in (".json", ".csv"):
            raise InputError(f"{out}: --out must end in .json or .csv")
        outputs.claim(out, outputs.CAPTIONS, force)
    paths = list(
        dict.fromkeys(p for one in images for p in (list_images(one) if one.is_dir() else [one]))
    )
    bare = _without_sidecar(paths) if sidecar else set()
    if sidecar and not (out or as_json):
        paths = [path for path in paths if path in bare]
    weights = [model, *model.glob("checkpoint_*.pt"), model / "model.safetensors"][model.is_dir() :]
    job = [sorted(map(stamp, weights)), nbest, repr(sorted(given.items()))]
    captioner, records, failed = take_captioner(model, given), [], []
    with progress_of(out, job, force) as progress:
        for path, found in _captions(captioner, paths, nbest, progress, bool(out or as_json)):
            if isinstance(found, InputError):
                options.echo(f"Skipped {found}", err=True)
                failed += [found] * (path in images)  # one in a folder is only reported
                continue
            records.append(found)
            texts = [one["caption"] for one in found.get("nbest", [found])]
            if path in bare:
                write_text(path.with_suffix(".txt"), "".join(f"{text}\n" for text in texts))
            for text in () if out or as_json else texts:
                options.echo(f"{printable(str(path), keep='')}\t{text}")
        if out and records:
            _write(out, records)
    if as_json and records:
        options.print_json(records)
    if odd := [record["image"] for record in records if record["unfamiliar"]]:
        some = f"({len(odd)}): {'; '.join(odd[:5])}"
        options.echo(f"Unlike the training images, so check their captions {some}", err=True)
    if failed:
        raise failed[0]
    if not records:
        cause = "has no caption yet, and --sidecar never overwrites one" if sidecar else ""
        raise InputError(f"{images[0]}: none of its images can be read{cause and ' and '}{cause}")


def _captions(
    captioner: "Captioner", paths: list[Path], nbest: int, progress: Progress, scored: bool
) -> Iterator[tuple[Path, Record | InputError]]:
    done = {path: record for path in paths if (record := progress.get(path))}
    if done:
        click.echo(f"Continuing after {len(done)} images.", err=True)
    stream = captioner.stream((path for path in paths if path not in done), nbest, scored)
    if scored:
        stream = captioner.with_progress(stream, len(paths) - len(done))
    for path in paths:
        if path in done:
            yield path, done[path]
        elif isinstance(found := next(stream), InputError):
            yield path, found
        else:
            record = _record(path, found, nbest)
            progress.add(path, record)
            yield path, record


def _record(path: Path, found: list["Caption"], nbest: int) -> Record:
    best = [{"caption": one.text} | {name: getattr(one, name) for name in SCORES} for one in found]
    record = {"image": str(path), **best[0], "unfamiliar": found[0].unfamiliar}
    return record | ({"nbest": best} if nbest > 1 else {})


def _write(out: Path, records: list[Record]) -> None:
    if out.suffix.lower() == ".json":
        return write_json(out, records)
    columns = ("image", "caption", *SCORES, "unfamiliar")
    rows = (record | one for record in records for one in record.get("nbest", [{}]))
    write_text(out, format_table([columns, *([row[name] for name in columns] for row in rows)]))


def _without_sidecar(paths: list[Path]) -> set[Path]:
    for text, count in Counter(path.with_suffix(".txt") for path in paths).items():
        if count > 1:
            raise InputError(f"{text}: would be the sidecar of {count} images. Use --out")
    files = (file for folder in {path.parent for path in paths} for file in folder.iterdir())
    texts = match_sidecars(paths, filter(Path.is_file, files), Findings())
    bare = {path for path in paths if not any(text.stat().st_size for text in texts[path])}
    if len(bare) < len(paths):
        click.echo(f"{len(paths) - len(bare)} images keep the sidecar that they have.", err=True)
    return bare
