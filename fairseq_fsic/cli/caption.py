from collections import Counter
from pathlib import Path
from typing import Any

import click

from fairseq_fsic.cli import options
from fairseq_fsic.cli.loading import take_captioner
from fairseq_fsic.errors import InputError


@click.command()
@click.argument("model", type=options.EXISTING)
@click.argument("images", type=options.EXISTING, nargs=-1, required=True)
@click.option("--nbest", type=options.POSITIVE, default=1, help="Captions for each image.")
@click.option("--out", type=options.NEW_FILE, help="Write a .json or a .csv file.")
@click.option("--sidecar", is_flag=True, help="Write x.txt beside each x.jpg, never over one.")
@options.decoding
@options.as_json
def caption(
    model: Path,
    images: tuple[Path, ...],
    nbest: int,
    out: Path | None,
    sidecar: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Caption image files and folders. MODEL is a run, a checkpoint or an export."""
    from fairseq_fsic.readers.tables import format_table
    from fairseq_fsic.storage.atomic import write_json, write_text

    if out and out.suffix.lower() not in (".json", ".csv"):
        raise InputError(f"{out}: --out must end in .json or .csv")
    paths = _readable(images)
    if sidecar:
        _check_sidecars(paths)
    found = take_captioner(model, given).candidates(paths, nbest)
    ranked = {
        str(path): [
            {"caption": c.text, "log_probability": c.log_probability, "agreement": c.agreement}
            for c in candidates
        ]
        for path, candidates in zip(paths, found, strict=True)
    }
    records = [
        {"image": image, **best[0]} | ({"nbest": best} if nbest > 1 else {})
        for image, best in ranked.items()
    ]
    rows = [(image, *one.values()) for image, best in ranked.items() for one in best]
    if out and out.suffix.lower() == ".json":
        write_json(out, records)
    elif out:
        write_text(out, format_table([("image", "caption", "log_probability", "agreement"), *rows]))
    for path, candidates in zip(paths, found, strict=True) if sidecar else ():
        write_text(path.with_suffix(".txt"), "".join(f"{c.text}\n" for c in candidates))
    if as_json:
        options.print_json(records)
    elif not out:
        click.echo("\n".join(f"{image}\t{text}" for image, text, *_ in rows))


def _readable(given: tuple[Path, ...]) -> list[Path]:
    """A bad file that was named is an error; one in a folder is reported and skipped."""
    from fairseq_fsic.readers.folders import list_images
    from fairseq_fsic.readers.images import check_image

    paths = []
    for source in given:
        for path in list_images(source) if source.is_dir() else [source]:
            try:
                check_image(path)
                paths.append(path)
            except InputError as error:
                if path == source:
                    raise
                click.echo(f"Skipped {error}", err=True)
    if not paths:
        raise InputError(f"{given[0]}: none of its images can be read")
    return list(dict.fromkeys(paths))


def _check_sidecars(paths: list[Path]) -> None:
    for text, count in Counter(path.with_suffix(".txt") for path in paths).items():
        if count > 1:
            raise InputError(f"{text}: would be the sidecar of {count} images. Use --out")
        if text.exists() and text.stat().st_size:
            raise InputError(f"{text}: exists already, and --sidecar never overwrites a caption")
