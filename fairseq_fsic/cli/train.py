import shlex
from pathlib import Path

import click

from fairseq_fsic.cli import options


@click.command(context_settings=options.PASS_FLAGS)
@click.argument("data", type=options.FOLDER)
@click.option("--save-dir", type=options.NEW_FOLDER, required=True, help="The run's folder.")
@options.recipe
@click.option(
    "--time-budget", type=options.ABOVE_ZERO, metavar="MINUTES", help="Shorten it to fit."
)
@click.option("--dry-run", is_flag=True, help="Only print the fairseq-train command.")
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
def train(
    data: Path,
    save_dir: Path,
    recipe: str | None,
    scale: float | None,
    time_budget: float | None,
    dry_run: bool,
    flags: tuple[str, ...],
) -> None:
    """Train through fairseq-train, or continue a run. FLAGS go to it and override the recipe."""
    from fairseq_fsic.storage.dataset import PreparedData
    from fairseq_fsic.training.budget import fit_budget
    from fairseq_fsic.training.logs import read_history
    from fairseq_fsic.training.plan import make_plan, parse_flags
    from fairseq_fsic.training.process import run_plan

    plan = make_plan(PreparedData(data), save_dir, recipe, parse_flags(flags), scale)
    if dry_run:
        click.echo(shlex.join(plan.command()))
        return
    run_plan(fit_budget(plan, time_budget) if time_budget else plan)
    validations = read_history(save_dir)["valid"]
    if records := [stats for stats in validations if stats["cider"] >= stats.get("best_cider", 0)]:
        best = records[-1]
        click.echo(
            f"Best validation CIDEr {best['cider']:.1f}, at update {best['num_updates']:.0f}."
        )
    click.echo(f"Next: fsic caption {save_dir} IMAGE_OR_FOLDER")
