from pathlib import Path
from typing import Any

import click

import fairseq_fsic as fsic
from fairseq_fsic.cli import options


@click.command()
@click.argument("run", type=options.MODEL)
@click.argument("data", type=options.MODEL, required=False)
@click.option(
    "--split", type=click.Choice(["train", "valid", "test"]), help="By default test, if any."
)
@click.option("--out", type=options.NEW_FILE, help="By default RUN/results-SPLIT.json.")
@click.option("--baselines/--no-baselines", default=True, help="Also score looked-up captions.")
@click.option("--objects", type=options.FILE, help="Also count wrong objects, by this JSON file.")
@click.option(
    "--judge",
    metavar="URL_OR_MODEL",
    help="A large model that marks each sentence or tag as true or false. Name it as a --tutor. "
    "The images go to it, and `fsic report` then shows its marks.",
)
@click.option("--judge-model", metavar="NAME", help="The model on that server.")
@click.option("--judge-key-env", metavar="VARIABLE", help="The variable that holds its key.")
@options.force
@options.decoding
@options.scoring
@options.as_json
def evaluate(run: Path, split: str | None, out: Path | None, as_json: bool, **given: Any) -> None:
    """Caption a split, write COCO results and score them.

    RUN may be a project, which needs no DATA.
    """
    found = fsic.evaluate(run, split=split, out=out or True, **given)
    if found.score:
        click.echo(
            f"{found.measure} is {found.score}, with its 95% interval over "
            f"{found.scores['images']} images.",
            err=True,
        )
    if found.verdict:
        click.echo(found.verdict, err=True)
    if "false_parts" in found.scores:
        said = "The judge finds {false_parts:.0f}% of the sentences or tags false, "
        click.echo(
            (said + "in {false_captions:.0f}% of the captions.").format(**found.scores), err=True
        )
    if as_json:
        options.print_json(
            found.scores | ({"baselines": found.baselines} if found.baselines else {})
        )
    else:
        options.print_scores(
            found.scores, {f"{name} (no training)": v for name, v in found.baselines.items()}
        )
