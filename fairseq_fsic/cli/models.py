from pathlib import Path

import click

import fairseq_fsic as fsic
from fairseq_fsic.cli import options


@click.command()
@click.argument("project", type=options.FOLDER)
@click.option("--use", metavar="MODEL", help="Make this one current, by its number or its name.")
@click.option("--name", help="Give the current model a name, so that PROJECT/NAME means it.")
def models(project: Path, use: str | None, name: str | None) -> None:
    """List a project's models. Any command takes PROJECT/run-2 for the second."""
    found, current = fsic.models(project, use=use, name=name)
    for one in found:
        called = f", called {one.name}" * bool(one.name) + ", current" * (one == current)
        options.echo(f"{project / f'run-{one.number}'}{called}")
        options.echo(
            f"  {one.kind}, from {one.learned} captioned images, {one.finished}. {one.summary}"
        )
