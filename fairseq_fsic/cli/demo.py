import re
import shlex
import subprocess
from pathlib import Path

import click

from fairseq_fsic.cli import options
from fairseq_fsic.errors import TrainingError
from fairseq_fsic.host import PACKAGE, fairseq_command, require_fairseq


@click.command()
@click.option("--out", type=options.NEW_FOLDER, default="demo", help="Where to write everything.")
def demo(out: Path) -> None:
    """Show on built-in drawings, offline, what unpaired data adds."""
    require_fairseq()
    from fairseq_fsic.cli.prepare import prepare
    from fairseq_fsic.cli.report import report
    from fairseq_fsic.cli.train import train
    from fairseq_fsic.metrics.intervals import bootstrap
    from fairseq_fsic.metrics.scores import cider_by_image
    from fairseq_fsic.preparation.scenes import write_scenes
    from fairseq_fsic.storage.dataset import PreparedData
    from fairseq_fsic.studies.baselines import baseline_captions
    from fairseq_fsic.studies.evaluation import references_of

    def call(command: click.Command, *arguments: object) -> None:
        words = list(map(str, arguments))
        click.secho(f"\n$ fsic {command.name} {shlex.join(words)}", bold=True)
        command.main(words, standalone_mode=False)

    scenes, data = out / "scenes", out / "data"
    alone, run = out / "pairs-alone", out / "all-data"
    if not scenes.exists():
        write_scenes(scenes, pairs=12, sentences=120)
    files = ("pairs.csv", "valid.csv", "test.csv", "unpaired-images.txt", "unpaired-captions.txt")
    inputs = [
        word for name in (*files, "images") for word in (f"--{Path(name).stem}", scenes / name)
    ]
    call(prepare, *inputs, "--encoder", "pixels", "--out", data)
    without = ["--unpaired-image-batch-size", 0, "--unpaired-caption-batch-size", 0]
    call(train, data, "--recipe", "demo", "--save-dir", alone, *without)
    call(train, data, "--recipe", "demo", "--save-dir", run)

    prepared = PreparedData(data)
    test = prepared.split("test")
    before, after = _generate(data, alone), _generate(data, run)
    for entry, old, new in list(zip(test.entries, before, after, strict=True))[:5]:
        click.echo(f"\n{scenes / 'images' / entry.name}")
        click.echo(f"  truth  {entry.captions[0]}\n  pairs  {old}\n  all    {new}")
    click.echo(f"\nCIDEr on {len(test.entries)} held-out drawings, with its 95% interval:")
    for name, captions in {
        f"The {prepared.counts['paired_images']} pairs alone": before,
        "The nearest caption, no training": baseline_captions(prepared, test)["nearest"],
        "With the unpaired data": after,
    }.items():
        scores = cider_by_image(captions, references_of(test))
        click.echo(f"  {name:<34}{bootstrap(scores[None])}")
    call(report, run, data, "--out", out / "report.html")


def _generate(data: Path, run: Path) -> list[str]:
    command = [*fairseq_command("generate"), str(data), "--user-dir", str(PACKAGE)]
    command += ["--task", "few_shot_caption", "--path", str(run / "checkpoint_best.pt")]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise TrainingError(f"fairseq-generate failed: {done.stderr[-500:]}")
    return re.findall(r"^D-\d+\t\S+\t(.*)$", done.stdout, re.MULTILINE)
