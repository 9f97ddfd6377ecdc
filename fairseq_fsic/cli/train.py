import shlex
from pathlib import Path
from typing import Any

import click

import fairseq_fsic as fsic
from fairseq_fsic.cli import options


@click.command(context_settings=options.PASS_FLAGS)
@click.argument("data", type=options.FOLDER)
@click.option("--save-dir", type=options.NEW_FOLDER, required=True, help="The run's folder.")
@options.training
@click.option(
    "--dry-run", is_flag=True, help="Only print the plan, and its last fairseq-train command."
)
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
def train(save_dir: Path, dry_run: bool, flags: tuple[str, ...], **given: Any) -> None:
    """Train through fairseq-train, or continue a run. FLAGS go to it and override the recipe."""
    given |= {"save_dir": save_dir, "flags": options.parse_flags(flags)}
    if dry_run:
        options.echo(shlex.join(fsic.training_command(**given)))
        return
    click.echo(fsic.train(**given).summary())
    options.echo(f"Next: fsic caption {shlex.quote(str(save_dir))} IMAGE_OR_FOLDER")
