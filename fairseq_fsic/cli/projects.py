"""The commands of everyday use, which take a project."""

import json
import shlex
import sys
from pathlib import Path
from typing import Any

import click

import fairseq_fsic as fsic
from fairseq_fsic.cli.options import JSON, command_of
from fairseq_fsic.cli.output import echo, is_first_rank, print_json, under_torchrun
from fairseq_fsic.common.errors import InputError, one_line
from fairseq_fsic.settings import (
    CaptionSettings,
    ExportSettings,
    LearnSettings,
    ModelsSettings,
    ReportSettings,
    ReviewSettings,
    ServeSettings,
    SuggestSettings,
)


def _go_on() -> dict[str, Any]:
    """Only a terminal can be asked. Elsewhere, naming a tutor is the agreement."""
    return (
        {"confirm": lambda: click.confirm("Go on?", default=True, err=True)}
        if sys.stdin.isatty()
        else {}
    )


@command_of(LearnSettings, required=("images", "out"))
def learn(images: Path, out: Path, **given: Any) -> None:
    """Learn from the captioned images in PHOTOS, and caption the others into OUT/captions.csv.

    Without --pairs, the captions are those beside or inside the images. Correct OUT/captions.csv
    and repeat the command to learn from your corrections. FLAGS go to fairseq-train.
    """
    from fairseq_fsic.api.learning import carry_out

    given |= {
        "pairs": given["pairs"] or images,
        "unpaired_images": given["unpaired_images"] or images,
    }
    if carry_out(LearnSettings(images=images, caption_unpaired=True, **given, **_go_on()), out):
        project = shlex.quote(str(out))
        echo(f"The captions are in {out / 'captions.csv'}.")
        echo(
            f"Correct them there and repeat this command, or in a browser:\n  fsic review {project}"
        )
        if given["tutor_images"] != 0:
            echo(f"For more images:\n  fsic caption {project} IMAGE_OR_FOLDER")


@command_of(ReviewSettings)
def review(**given: Any) -> None:
    """Open a page on which you correct drafts, learn from them, and caption the whole folder.

    FOLDER holds photographs, or is a project. FLAGS go to fairseq-train.
    """
    fsic.review(**given, **_go_on())


@command_of(CaptionSettings, JSON)
def caption(images: tuple[Path, ...], as_json: bool, **given: Any) -> None:
    """Caption image files, folders, and the images that a table lists with their context.

    MODEL is a project, an export, a run or a checkpoint. With --out or --sidecar, the same
    command continues an interrupted job.
    """
    prints = not (given["out"] or as_json)

    def show(one: "fsic.CaptionedImage") -> None:
        if one.error:
            echo(f"Skipped {one.error}", err=True)
        if prints and one.fields:
            texts = {name: own[0].text for name, own in one.fields.items() if own}
            click.echo(f"{one_line(one.image)}\t{one_line(json.dumps(texts, ensure_ascii=False))}")
        elif prints:
            for best in one.captions:
                click.echo(f"{one_line(one.image)}\t{one_line(best.text)}")

    if prints:  # lines that appear as they come are progress enough
        given |= {"only_new": given["sidecar"], "progress": lambda _: None}
    found = fsic.caption(images=images, each=show, distributed=under_torchrun(), **given)
    if not is_first_rank():
        return
    read = [one for one in found if one.captions]
    if as_json and read:
        print_json([one.record(given["nbest"] > 1) for one in read])
    if odd := [one.image for one in read if one.captions[0].unfamiliar]:
        some = f"({len(odd)}): {'; '.join(odd[:5])}"
        echo(f"Unlike the training images, so check their captions {some}", err=True)
    for one in found:
        # One in a folder is only reported.
        if one.error and not one.captions and Path(one.image) in images:
            raise one.error
    if found and not read and not given.get("only_new"):
        raise InputError(f"{images[0]}: none of its images can be read, or got a caption")


@command_of(ReportSettings)
def report(**given: Any) -> None:
    """Write one self-contained page: whether the model is good, and every image's caption.

    RUN may be a project, which needs no DATA.
    """
    echo(f"Open {fsic.report(**given)} to see the pictures with their captions.")


@command_of(ModelsSettings)
def models(project: Path, **given: Any) -> None:
    """List a project's models, and its tutors. Any command takes PROJECT/run-2 for the second."""
    from fairseq_fsic.api import learning

    found, current = learning.models(project, **given)
    for one in found:
        about = [str(project / f"run-{one.number}")]
        if one.name:
            about.append(f"called {one.name}")
        if one == current:
            about.append("current")
        base = f"{one.base}, a tutor at {one.tutor.place}" if one.tutor else one.base
        echo(", ".join(about))
        echo(f"  {base}, from {one.learned} captioned images, {one.finished}. {one.summary}")
    if not found:
        echo(f"{project} has no model. `fsic learn` makes one.")


@command_of(ExportSettings)
def export(**given: Any) -> None:
    """Write a portable model, which needs neither fairseq nor the training data."""
    model = fsic.export(**given)
    echo(f"The model is in {model.path}.")
    if given["merged"] or given["gguf"]:
        echo("Other programs decode it greedily, as `fsic evaluate --no-rerank` does.")
        return
    if model.captions:
        echo(f"It carries {model.captions} training captions, which anyone who has it can read.")
    if model.differs:
        rare = f", nor {model.removed_words} rare pieces of words" if model.removed_words else ""
        echo(f"It holds no training caption{rare}, so it may caption differently from the run.")
    if model.score:
        scores = f"{model.measure} {model.score}, and the run {model.run_score}"
        echo(f"On {model.images} validation images, it scores {scores}.")
    elif model.differs and given["score"]:
        echo("There are no validation images to measure that on, so read some of its captions.")
    if not model.reads_images:
        echo("Its encoder is unknown, so it cannot caption raw images.")


@command_of(ServeSettings)
def serve(**given: Any) -> None:
    """Caption for any program that takes an OpenAI-compatible URL."""
    fsic.serve(**given)


@command_of(SuggestSettings, required=("out",))
def suggest(out: Path, **given: Any) -> None:
    """List the images most worth captioning next, with drafts, for someone else to correct.

    Give a project, or a run with its data set. With only a data set, the pretrained model drafts.
    """
    from fairseq_fsic.api.suggesting import is_page, saved_name
    from fairseq_fsic.project.project import Project

    found, place = fsic.suggest(out=out, **given), given["data"] or given["model"]
    if is_page(out):
        first, table = f"Open {out}, correct the drafts and save them", saved_name(found)
    else:
        first, table = f"In {out}, correct each 'caption', or put x under 'accepted'", str(out)
    if project := Project.around(place):
        command = shlex.join(["fsic", "review", str(project.folder), "--pairs", table])
        echo(f"{first}. Then take them in:\n  {command}")
    else:
        flags = shlex.join(["--pairs", table, "--features", str(place)])
        echo(f"{first}. Then repeat your `fsic prepare` with a new --out, adding {flags}")
