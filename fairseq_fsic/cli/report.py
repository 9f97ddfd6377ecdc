from pathlib import Path
from typing import Any

import click

from fairseq_fsic.cli import options
from fairseq_fsic.cli.loading import take_captioner


@click.command()
@click.argument("run", type=options.EXISTING)
@click.argument("data", type=options.FOLDER)
@click.option("--out", type=options.NEW_FILE, required=True, help="The HTML file to write.")
@click.option("--split", type=click.Choice(["valid", "test"]), help="By default test, if any.")
@options.force
@options.decoding
def report(run: Path, data: Path, out: Path, split: str | None, force: bool, **given: Any) -> None:
    """Write one self-contained page with curves, scores and examples."""
    from fairseq_fsic.storage import outputs
    from fairseq_fsic.storage.atomic import write_text
    from fairseq_fsic.storage.dataset import PreparedData
    from fairseq_fsic.studies.report import render_report

    outputs.claim(out, outputs.REPORT, force)
    prepared = PreparedData(data)
    split = split or ("test" if prepared.counts["test_images"] else "valid")
    write_text(out, render_report(take_captioner(run, given), run, prepared, split))
    options.echo(f"Open {out} to see the pictures with their captions.")
