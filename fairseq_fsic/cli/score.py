from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from fairseq_fsic.cli import options


@click.command()
@click.option("--references", type=options.EXISTING, required=True, help="As for --pairs.")
@click.option(
    "--results", type=options.FILE, required=True, help="COCO results, or `fsic caption`'s."
)
@options.scoring
@options.reading
@options.as_json
def score(references: Path, results: Path, as_json: bool, **given: Any) -> None:
    """Score any results file."""
    from fairseq_fsic.metrics import scores
    from fairseq_fsic.readers.captions import read_captions
    from fairseq_fsic.readers.findings import Findings
    from fairseq_fsic.readers.results import read_results

    findings = Findings()
    reading = options.take_reading(given)
    entries = read_captions(references, reading, findings)
    for line in findings.summary():
        options.echo(line, err=True)
    captions, theirs = read_results(
        results, entries, replace(reading, encoding="utf-8").encoding_of(results)
    )
    found = scores.score(captions, theirs, scores.ScoreOptions(**given))
    (options.print_json if as_json else options.print_scores)(found)
