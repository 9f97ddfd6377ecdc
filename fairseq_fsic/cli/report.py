from typing import Any

import click

import fairseq_fsic as fsic
from fairseq_fsic.cli import options


@click.command()
@click.argument("run", type=options.MODEL)
@click.argument("data", type=options.MODEL, required=False)
@click.option("--out", type=options.NEW_FILE, default="report.html", help="The HTML file to write.")
@click.option("--split", type=click.Choice(["valid", "test"]), help="By default test, if any.")
@options.force
@options.decoding
def report(**given: Any) -> None:
    """Write one self-contained page: whether the model is good, and every image's caption.

    RUN may be a project, which needs no DATA.
    """
    options.echo(f"Open {fsic.report(**given)} to see the pictures with their captions.")
