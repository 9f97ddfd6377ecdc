"""The commands for studies, which take data sets and runs."""

import re
import shlex
from pathlib import Path
from typing import Any

import click

import fairseq_fsic as fsic
from fairseq_fsic.cli.options import JSON, command_of
from fairseq_fsic.cli.output import echo, is_first_rank, print_json, print_scores, under_torchrun
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.host import ensemble_parts
from fairseq_fsic.settings import (
    CompareSettings,
    EvaluateSettings,
    PrepareSettings,
    ScoreSettings,
    TrainSettings,
)

_DRY_RUN = click.Option(
    ["--dry-run"], is_flag=True, help="Only print the plan, and its last fairseq-train command."
)


@command_of(PrepareSettings, JSON)
def prepare(as_json: bool, shard: str | None, **given: Any) -> None:
    """Check the data, learn the vocabulary and extract features.

    --pairs and both unpaired inputs may be repeated. If it is interrupted, run it again.
    """
    match = re.fullmatch(r"(\d+)/(\d+)", shard or "")
    if shard is not None and not (match and 1 <= int(match[1]) <= int(match[2])):
        raise InputError("write --shard as 1/4, 2/4, 3/4 or 4/4")
    share = match and (int(match[1]) - 1, int(match[2]))
    data = fsic.prepare(distributed=under_torchrun(), shard=share, **given)
    if not is_first_rank():
        return
    summary = data.counts | {"vocabulary_size": data.vocabulary_size, "encoder": data.encoder}
    if as_json:
        found = {kind: len(items) for kind, items in data.findings.items()}
        print_json(summary | {"alignment": data.alignment, "findings": found})
        return
    for name, value in summary.items():
        echo(f"{name.replace('_', ' '):<19}{value}")
    if shard:
        echo("This shard is done. After the last, run the command without --shard.")
    elif summary["paired_images"] or summary["unpaired_captions"]:
        echo(f"Next: fsic train {shlex.quote(str(data.path))} --save-dir RUN")
    else:
        echo(f"Next: fsic suggest {shlex.quote(str(data.path))} --out review.html")


@command_of(TrainSettings, _DRY_RUN)
def train(dry_run: bool, **given: Any) -> None:
    """Train through fairseq-train, or continue a run. FLAGS go to it and override the recipe."""
    if dry_run:
        echo(shlex.join(fsic.training_command(**given)))
        return
    echo(fsic.train(**given).summary())
    echo(f"Next: fsic caption {shlex.quote(str(given['save_dir']))} IMAGE_OR_FOLDER")


@command_of(EvaluateSettings, JSON)
def evaluate(out: Path | None, as_json: bool, **given: Any) -> None:
    """Caption a split, write COCO results and score them.

    RUN may be a project, which needs no DATA, or an ensemble of checkpoints such as a.pt:b.pt.
    """
    has_folder = not ensemble_parts(Path(given["model"]))
    found = fsic.evaluate(out=out or has_folder, **given)
    for name, own in (found.fields or {"": found}).items():
        about = f"{name}: " if name else ""
        if own.score:
            interval = f"with its 95% interval over {own.scores['images']} images"
            echo(f"{about}{own.measure} is {own.score}, {interval}.", err=True)
        if own.verdict and given["split"] != "train":
            echo(own.verdict, err=True)
        if "false_parts" in own.scores:
            said = (
                "The judge finds {false_parts:.0f}% of the sentences or tags false, in "
                "{false_captions:.0f}% of the captions."
            )
            echo(said.format(**own.scores), err=True)
        if not as_json:
            print_scores(
                own.scores, {f"{rival} (no training)": v for rival, v in own.baselines.items()}
            )
    if as_json:
        more = {
            "baselines": found.baselines,
            "fields": {name: own.scores for name, own in found.fields.items()},
        }
        print_json(found.scores | {name: value for name, value in more.items() if value})


@command_of(ScoreSettings, JSON)
def score(as_json: bool, **given: Any) -> None:
    """Score any results file."""
    (print_json if as_json else print_scores)(fsic.score(**given))


@command_of(CompareSettings, JSON)
def compare(as_json: bool, **given: Any) -> None:
    """Did the unpaired data help, and which recipe is best? Train variants over several seeds."""
    found = fsic.compare(**given)
    if as_json:
        print_json(found.records())
    else:
        echo(f"{found.table}\nThe table and the plot are in {given['out']}.")
