import shlex
from pathlib import Path
from typing import Any

import click

import fairseq_fsic as fsic
from fairseq_fsic.cli import options
from fairseq_fsic.common.settings import SUGGESTED


@click.command()
@click.argument("run", type=options.MODEL, metavar="[RUN]")
@click.argument("data", type=options.FOLDER, required=False, metavar="DATA")
@click.option("--count", type=options.POSITIVE, default=SUGGESTED, help="How many images, at most.")
@click.option("--out", type=options.NEW_FILE, required=True, help="A .html page, or a CSV file.")
@options.force
@options.decoding
def suggest(run: Path, data: Path | None, out: Path, **given: Any) -> None:
    """List the unpaired images most worth captioning next, with draft captions.

    Without RUN, the pretrained model writes the drafts.
    """
    from fairseq_fsic.api.review_file import is_page, saved_name

    found = fsic.suggest(run if data else None, data or run, out=out, **given)
    if is_page(out):
        first, table = f"Open {out}, correct the drafts and save them", saved_name(found)
    else:
        first, table = f"In {out}, correct each 'caption', or put x under 'accepted'", str(out)
    flags = shlex.join(["--pairs", table, "--features", str(data or run)])
    options.echo(f"{first}. Then repeat your `fsic prepare` with a new --out, adding {flags}")
