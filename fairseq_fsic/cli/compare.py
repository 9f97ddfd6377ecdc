from pathlib import Path
from typing import Any

import click

import fairseq_fsic as fsic
from fairseq_fsic.api.variants import USUAL_VARIANTS, VARIANTS
from fairseq_fsic.cli import options
from fairseq_fsic.common.settings import SEEDS


@click.command(context_settings=options.PASS_FLAGS)
@click.argument("data", type=options.MODEL)
@click.option("--out", type=options.NEW_FOLDER, required=True, help="For the runs and the results.")
@click.option(
    "--variants",
    default=",".join(USUAL_VARIANTS),
    help="The others are compared with the first. "
    f"Choose from {', '.join(VARIANTS)} and FLAG=VALUE; / joins them.",
)
@click.option("--recipes", default="", help="Compare these instead, such as pretrained,aligned.")
@click.option("--seeds", type=options.POSITIVE, default=SEEDS, help="Runs of each variant.")
@click.option("--split", type=click.Choice(["valid", "test"]), help="By default test, if any.")
@click.option("--jobs", type=options.POSITIVE, default=1, help="Runs at the same time.")
@click.option(
    "--branch-after",
    type=options.POSITIVE,
    help="Train so many updates on the pairs alone, once a seed. Each variant continues from that.",
)
@options.recipe
@options.force
@options.as_json
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
def compare(
    out: Path, variants: str, recipes: str, as_json: bool, flags: tuple[str, ...], **given: Any
) -> None:
    """Did the unpaired data help, and which recipe is best? Train variants over several seeds."""
    found = fsic.compare(
        out=out,
        variants=variants.split(","),
        recipes=[*filter(None, recipes.split(","))],
        flags=options.parse_flags(flags),
        **given,
    )
    if as_json:
        options.print_json(found.records())
    else:
        options.echo(f"{found.table}\nThe table and the plot are in {out}.")
