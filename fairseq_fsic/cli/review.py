from typing import Any

import click

import fairseq_fsic as fsic
from fairseq_fsic.cli import options


@click.command(context_settings=options.PASS_FLAGS)
@click.argument("folder", type=options.FOLDER)
@click.option("--out", type=options.NEW_FOLDER, help="The project.  [default: FOLDER.fsic]")
@click.option("--pairs", type=options.EXISTING, multiple=True, help="Captions to start with.")
@click.option("--unpaired-images", type=options.FILE, multiple=True, help="A table of context.")
@click.option(
    "--port", type=options.PORT, help="By default the project's last one, or any free one."
)
@click.option("--browser/--no-browser", default=True, help="Open the page.")
@click.option("--encoder", help="A model's name or folder, as for `fsic prepare`.")
@options.tutor
@options.reading
@options.training
@options.device
@options.precision
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
def review(flags: tuple[str, ...], **given: Any) -> None:
    """Open a page on which you correct drafts, learn from them, and caption the whole folder.

    FOLDER holds photographs, or is a project. FLAGS go to fairseq-train.
    """
    fsic.review(flags=options.parse_flags(flags), **given)
