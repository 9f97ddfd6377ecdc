import shlex
from pathlib import Path
from typing import Any

import click

from fairseq_fsic.cli import options
from fairseq_fsic.cli.loading import take_captioner


@click.command()
@click.argument("run", type=options.EXISTING, metavar="[RUN]")
@click.argument("data", type=options.FOLDER, required=False, metavar="DATA")
@click.option("--count", type=options.POSITIVE, default=50, help="How many images, at most.")
@click.option("--out", type=options.NEW_FILE, required=True, help="A .html page, or a CSV file.")
@options.force
@options.decoding
def suggest(run: Path, data: Path | None, count: int, out: Path, force: bool, **given: Any) -> None:
    """List the unpaired images most worth captioning next, with draft captions.

    Without RUN, the pretrained model writes the drafts.
    """
    from fairseq_fsic.readers.tables import format_table
    from fairseq_fsic.storage import outputs
    from fairseq_fsic.storage.atomic import write_text
    from fairseq_fsic.storage.dataset import PreparedData
    from fairseq_fsic.studies.review import render_review
    from fairseq_fsic.studies.suggestions import suggestions, untrained_captioner

    page = out.suffix.lower() in (".html", ".htm")
    outputs.claim(out, outputs.REVIEW if page else outputs.NOTHING, force)
    prepared = PreparedData(data or run)
    if data:
        found = suggestions(take_captioner(run, given), prepared, count)
    else:
        chosen = options.take(given, "pretrained_model", "device", "precision")
        found = suggestions(untrained_captioner(prepared, **chosen), prepared, count)
    rows = [(one.name, *[one.drafts[0] if one.drafts else ""] * 2) for one in found]
    write_text(
        out, render_review(found) if page else format_table([("image", "caption", "draft"), *rows])
    )
    first = (
        f"Open {out}, correct the drafts and save them"
        if page
        else f"Correct the column 'caption' in {out}"
    )
    flags = shlex.join(
        ["--pairs", "reviewed.csv" if page else str(out), "--features", str(prepared.path)]
    )
    options.echo(f"{first}. Then repeat your `fsic prepare` with a new --out, adding {flags}")
