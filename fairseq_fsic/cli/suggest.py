from pathlib import Path
from typing import Any

import click

from fairseq_fsic.cli import options
from fairseq_fsic.cli.loading import take_captioner
from fairseq_fsic.errors import InputError


@click.command()
@click.argument("run", type=options.EXISTING)
@click.argument("data", type=options.FOLDER)
@click.option("--count", type=options.POSITIVE, default=50, help="How many images.")
@click.option("--out", type=options.NEW_FILE, required=True, help="The CSV file to write.")
@options.decoding
def suggest(run: Path, data: Path, count: int, out: Path, **given: Any) -> None:
    """List the unpaired images most worth captioning next, with draft captions."""
    from fairseq_fsic.readers.tables import format_table
    from fairseq_fsic.storage.atomic import write_text
    from fairseq_fsic.storage.dataset import PreparedData
    from fairseq_fsic.studies.suggestions import suggest_images

    if out.exists():
        raise InputError(f"{out}: exists, and may hold your corrections. Use a new --out")
    rows = suggest_images(take_captioner(run, given), PreparedData(data), count)
    write_text(out, format_table([("image", "caption"), *rows]))
    click.echo(
        f"Correct the drafts in {out}. Then repeat your `fsic prepare` with a new --out, "
        f"adding --pairs {out} --features {data}"
    )
