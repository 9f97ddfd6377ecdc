import shlex
import time
from pathlib import Path

import click

from fairseq_fsic.cli import options


@click.command(context_settings=options.PASS_FLAGS)
@click.argument("data", type=options.FOLDER)
@click.option("--save-dir", type=options.NEW_FOLDER, required=True, help="The run's folder.")
@options.recipe
@click.option(
    "--time-budget", type=options.ABOVE_ZERO, metavar="MINUTES", help="Choose and shorten to fit."
)
@click.option("--gpus", type=options.POSITIVE, help="Train on so many GPUs.  [default: 1]")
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
    gpus: int | None = None,
) -> None:
    """Train through fairseq-train, or continue a run. FLAGS go to it and override the recipe."""
    deadline = time_budget and time.monotonic() + 60 * time_budget
    from fairseq_fsic.hardware.devices import require_gpus
    from fairseq_fsic.storage.dataset import PreparedData
    from fairseq_fsic.training.jobs import STAGES, Job
    from fairseq_fsic.training.logs import cider_of, kept_validation
    from fairseq_fsic.training.plan import parse_flags
    from fairseq_fsic.training.runs import settled, train_run

    overrides = parse_flags(flags)
    if gpus:
        require_gpus(gpus, "cpu" in overrides)
        overrides["distributed-world-size"] = gpus
    job = Job(PreparedData(data), save_dir, save_dir / STAGES, overrides, scale, deadline)
    if dry_run:
        job, recipe = settled(job, recipe)
        for name in job.helpers(recipe).values():
            options.echo(f"A real run trains {name} first, in {job.stage(name).run}.", err=True)
        options.echo(shlex.join(job.plan(recipe, advise=True).command()))
        return
    train_run(job, recipe)
    if not job.data.unseen_images:
        click.echo("The finished model is kept. It has no score, as it learned from all the pairs.")
    elif kept := kept_validation(save_dir):
        click.echo(
            f"Best validation CIDEr {cider_of(kept)} on {kept['images']:.0f} images, "
            f"at update {kept['num_updates']:.0f}."
        )
    options.echo(f"Next: fsic caption {shlex.quote(str(save_dir))} IMAGE_OR_FOLDER")
