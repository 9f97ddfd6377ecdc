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
    """Run the whole job on built-in drawings, offline."""
    require_fairseq()
    from fairseq_fsic.cli.prepare import prepare
    from fairseq_fsic.cli.report import report
    from fairseq_fsic.cli.train import train
    from fairseq_fsic.metrics.scores import cider_by_image, score
    from fairseq_fsic.preparation.scenes import write_scenes
    from fairseq_fsic.storage.dataset import PreparedData

    def call(command: click.Command, *arguments: object) -> None:
        words = list(map(str, arguments))
        click.secho(f"\n$ fsic {command.name} {shlex.join(words)}", bold=True)
        command.main(words, standalone_mode=False)

    scenes, data, run = out / "scenes", out / "data", out / "run"
    if not scenes.exists():
        write_scenes(scenes)
    files = ("pairs.csv", "valid.csv", "test.csv", "unpaired-images.txt", "unpaired-captions.txt")
    inputs = [
        word for name in (*files, "images") for word in (f"--{Path(name).stem}", scenes / name)
    ]
    call(prepare, *inputs, "--encoder", "pixels", "--out", data)
    call(train, data, "--recipe", "demo", "--save-dir", run)
    captions = _generate(data, run)

    entries = PreparedData(data).split("test").entries
    references = [entry.captions for entry in entries]
    shown = zip(entries, captions, cider_by_image(captions, references), strict=True)
    for entry, caption, cider in list(shown)[:8]:
        click.echo(f"{scenes / 'images' / entry.name}  CIDEr {cider:4.0f}  {caption}")
    click.echo(f"\nOn all {len(entries)} held-out drawings:")
    options.print_scores(score(captions, references))
    call(report, run, data, "--out", out / "report.html")


def _generate(data: Path, run: Path) -> list[str]:
    command = [*fairseq_command("generate"), str(data), "--user-dir", str(PACKAGE)]
    command += ["--task", "few_shot_caption", "--path", str(run / "checkpoint_best.pt")]
    click.secho(f"\n$ {shlex.join(command)}", bold=True)
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise TrainingError(f"fairseq-generate failed: {done.stderr[-500:]}")
    return re.findall(r"^D-\d+\t\S+\t(.*)$", done.stdout, re.MULTILINE)
