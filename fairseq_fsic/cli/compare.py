from pathlib import Path
from typing import Any

import click

from fairseq_fsic.cli import options
from fairseq_fsic.studies.variants import VARIANTS


@click.command(context_settings=options.PASS_FLAGS)
@click.argument("data", type=options.FOLDER)
@click.option("--out", type=options.NEW_FOLDER, required=True, help="For the runs and the results.")
@click.option(
    "--variants",
    default="pairs,all",
    help=f"The first is the yardstick. From {', '.join(VARIANTS)} and FLAG=VALUE; / joins them.",
)
@click.option("--seeds", type=options.POSITIVE, default=3, help="Runs of each variant.")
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
    data: Path,
    out: Path,
    variants: str,
    split: str | None,
    as_json: bool,
    force: bool,
    flags: tuple[str, ...],
    **given: Any,
) -> None:
    """Did the unpaired data help? Train variants over several seeds, or continue doing so."""
    from fairseq_fsic.storage import outputs
    from fairseq_fsic.storage.atomic import write_bytes, write_json, write_text
    from fairseq_fsic.storage.dataset import PreparedData
    from fairseq_fsic.storage.locks import locked
    from fairseq_fsic.studies import comparison, plots
    from fairseq_fsic.studies.evaluation import references_of
    from fairseq_fsic.training.plan import parse_flags

    for kind in ("md", "json", "png"):
        outputs.claim(out / f"comparison.{kind}", outputs.COMPARISON, force)
    prepared = PreparedData(data)
    if split is None and not prepared.counts["test_images"]:
        click.echo("With no test set, this scores the images that chose the checkpoints.", err=True)
        split = "valid"
    study = comparison.Study(
        prepared, out, flags=parse_flags(flags), split=split or "test", **given
    )
    references = references_of(prepared.split(study.split))
    kept, twins = study.distinct(variants.split(","))
    skipped = "".join(
        f"Skipped {name}: with this recipe and data, it is the same as {twin}.\n"
        for name, twin in twins.items()
    )
    click.echo(skipped, err=True, nl=False)
    with locked(out / ".lock", out):
        found = comparison.outcomes(study.captions(kept), references)

    table = comparison.as_markdown(found, len(references)) + skipped
    records = [one._asdict() | {"verdict": comparison.verdict(one.gain)} for one in found]
    panels: dict[str, Any] = {
        "CIDEr": {one.name: one.cider for one in found},
        "Gain over the first": {one.name: one.gain for one in found},
    }
    write_text(out / "comparison.md", table)
    write_json(out / "comparison.json", records)
    write_bytes(out / "comparison.png", plots.intervals(panels))
    if as_json:
        options.print_json(records)
    else:
        options.echo(f"{table}\nThe table and the plot are in {out}.")
