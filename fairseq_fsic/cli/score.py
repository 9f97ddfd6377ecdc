from typing import Any

import click

import fairseq_fsic as fsic
from fairseq_fsic.cli import options


@click.command()
@click.option("--references", type=options.EXISTING, required=True, help="As for --pairs.")
@click.option(
    "--results", type=options.FILE, required=True, help="COCO results, or `fsic caption`'s."
)
@options.scoring
@options.reading
@options.as_json
def score(as_json: bool, **given: Any) -> None:
    """Score any results file."""
    (options.print_json if as_json else options.print_scores)(fsic.score(**given))
