import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

import fairseq_fsic as fsic
from fairseq_fsic.cli.output import echo
from fairseq_fsic.common.errors import require_torch
from fairseq_fsic.common.host import require_fairseq

_FILES = ("pairs.csv", "valid.csv", "test.csv", "unpaired-images.txt", "unpaired-captions.txt")
_WITHOUT = {"unpaired-image-batch-size": 0, "unpaired-caption-batch-size": 0}


@click.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="demo",
    help="Where to write everything.",
)
def demo(out: Path) -> None:
    """Show on built-in drawings, offline, what unpaired data adds."""
    require_torch("The demo")
    require_fairseq()
    from fairseq_fsic.data.scenes import write_scenes

    scenes, data, page = out / "scenes", out / "data", out / "report.html"
    if not scenes.exists():
        write_scenes(scenes, pairs=12, sentences=120)
    inputs = {Path(name).stem: scenes / name for name in (*_FILES, "images")}
    _announce("prepare", flags=inputs | {"encoder": "pixels", "out": data})
    named: dict[str, Any] = {name.replace("-", "_"): path for name, path in inputs.items()}
    fsic.prepare(out=data, encoder="pixels", **named)

    found = []
    for run, flags in ((out / "pairs-alone", _WITHOUT), (out / "all-data", {})):
        _announce("train", data, flags={"recipe": "demo", "save-dir": run} | flags)
        click.echo(fsic.train(data, run, recipe="demo", flags=flags).summary())
        found.append(fsic.evaluate(run, data))
    before, after = found
    for name in list(after.captions)[:5]:
        click.echo(f"\n{scenes / 'images' / str(name)}\n  truth  {after.references[name][0]}")
        click.echo(f"  pairs  {before.captions[name]}\n  all    {after.captions[name]}")
    click.echo(f"\nCIDEr on {len(after.captions)} held-out drawings, with its 95% interval:")
    click.echo(f"  {'The 12 pairs alone':<34}{before.score}")
    click.echo(
        f"  {'The nearest caption, no training':<34}{after.baselines['nearest']['CIDEr']:.1f}"
    )
    click.echo(f"  {'With the unpaired data':<34}{after.score}")
    _announce("report", run, data, flags={"out": page})
    echo(f"Open {fsic.report(run, data, page)} to see the pictures with their captions.")


def _announce(*words: object, flags: Mapping[str, object]) -> None:
    """The command that does the same."""
    given = [word for name, value in flags.items() for word in (f"--{name}", value)]
    click.secho(f"\n$ fsic {shlex.join(map(str, [*words, *given]))}", bold=True)
