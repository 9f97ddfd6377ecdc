"""Options and output that several commands share."""

import json
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from fairseq_fsic.common.errors import InputError, printable
from fairseq_fsic.common.settings import JAVA_TIMEOUT, PRECISIONS
from fairseq_fsic.readers.rows import SIDECAR_LAYOUTS, ReadOptions
from fairseq_fsic.training.recipes import NAMES


class Range(click.FloatRange):
    """From above 0 to a limit. Unlike click's, it does not take NaN."""

    name = "number"

    def __init__(self, most: float) -> None:
        super().__init__(0, most, min_open=True)

    def convert(self, value: Any, option: Any, context: Any) -> float:
        if math.isnan(number := super().convert(value, option, context)):
            self.fail("nan is not a number.", option, context)
        return number


EXISTING = click.Path(exists=True, path_type=Path)
MODEL = click.Path(path_type=Path)  # in a project, it may be a name and no folder
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FOLDER = click.Path(file_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
POSITIVE = click.IntRange(1, 10**8)
PORT = click.IntRange(0, 65535)
POSITIVE.name = PORT.name = "integer"
ABOVE_ZERO = Range(10**6)
PASS_FLAGS = {"ignore_unknown_options": True}

Command = Callable[..., None]


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
device = click.option(
    "--device", type=click.Choice(["cpu", "cuda", "mps"]), help="By default a GPU, if there is one."
)
precision = click.option(
    "--precision",
    type=click.Choice(PRECISIONS),
    default="auto",
    help="The precision of pretrained models. auto is the fastest on this hardware.",
)
force = click.option(
    "--force", is_flag=True, help="Replace a file that someone else wrote or changed."
)
listing = together(
    click.option(
        "--encoding",
        default=[ReadOptions.encoding],
        multiple=True,
        metavar="[FILE=]NAME",
        help="The encoding of all text files, or of one file or folder; may be repeated.",
    ),
    click.option("--image-column", help="The column that holds the file names."),
)
reading = together(
    listing,
    click.option("--caption-column", multiple=True, help="A column of captions; may be repeated."),
    click.option(
        "--sidecars",
        type=click.Choice(SIDECAR_LAYOUTS),
        default=ReadOptions.sidecars,
        help="Whether x.txt beside x.jpg has a caption on each line, or is one whole caption.",
    ),
)
recipe = together(
    click.option(
        "--recipe", help=f"{', '.join(NAMES)} or a YAML file. By default the data decides."
    ),
    click.option("--scale", type=ABOVE_ZERO, help="Make the recipe's schedule longer or shorter."),
)
training = together(
    recipe,
    click.option(
        "--time-budget", type=ABOVE_ZERO, metavar="MINUTES", help="Shorten training to fit."
    ),
    click.option("--gpus", type=POSITIVE, help="Train on so many GPUs.  [default: 1]"),
    click.option("--prompt", help="What the model is asked. By default the captions decide."),
    click.option(
        "--context",
        metavar="COLUMNS",
        help="The columns that the model reads, such as title,place, or '' for none. "
        "By default every short one.",
    ),
)
tutor = together(
    click.option(
        "--tutor",
        metavar="URL_OR_MODEL",
        help="A large model that writes the captions: an OpenAI-compatible URL, to which your "
        "images then go, or a model of transformers that runs here.",
    ),
    click.option("--tutor-model", metavar="NAME", help="The model on that server."),
    click.option(
        "--tutor-key-env", metavar="VARIABLE", help="The environment variable that holds its key."
    ),
)
user_dir = click.option(
    "--user-dir", type=FOLDER, help="A package that registers your own decoder or scorer."
)
moved = together(
    click.option("--encoder", help="The new place of the model's encoder, if it has moved."),
    click.option("--pretrained-model", help="The new place of its base model, if that has moved."),
)
decoding = together(
    click.option("--beam", type=POSITIVE, help="Beam size. By default the model's own."),
    click.option("--lenpen", type=float, help="Length penalty. By default the model's own."),
    click.option(
        "--no-rerank",
        "rerank",
        is_flag=True,
        callback=lambda _, __, given: not given,
        help="Decode once, without comparing candidates. It is faster.",
    ),
    click.option(
        "--max-words", type=POSITIVE, help="End each caption at a sentence within so many."
    ),
    click.option("--prompt", help="Ask this, in place of what the model learned with."),
    click.option("--starts-with", default="", help="Begin each caption with this text."),
    click.option(
        "--avoid", default="", metavar="WORDS", help="Never write these, such as man,woman."
    ),
    click.option(
        "--members", default="", help="Decode with only these models of the ensemble, such as 0,2."
    ),
    user_dir,
    moved,
    device,
    precision,
)
scoring = together(
    click.option("--tokenizer", type=click.Choice(["words", "ptb"]), default="words"),
    click.option("--meteor", is_flag=True, help="Add METEOR (needs Java)."),
    click.option("--spice", is_flag=True, help="Add SPICE (needs Java and a download)."),
    click.option("--word-vectors", type=FILE, help="Add WMD, from this word2vec file."),
    click.option(
        "--java-timeout",
        type=ABOVE_ZERO,
        default=JAVA_TIMEOUT,
        help="Seconds allowed for each Java step.",
    ),
)


def parse_flags(words: Sequence[str]) -> dict[str, Any]:
    """The flags that a command passes on to fairseq-train."""
    flags: dict[str, Any] = {}
    name = None
    for word in words:
        if word.startswith("--") or word == "-a":
            name, equals, value = ("--arch" if word == "-a" else word)[2:].partition("=")
            flags[name] = value if equals else True
        elif name and flags[name] is True:
            flags[name] = word
        else:
            raise InputError(f"unexpected argument {word!r}")
    return flags


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_first_rank() -> bool:
    return not under_torchrun() or os.environ["RANK"] == "0"


def echo(text: str, err: bool = False) -> None:
    """For whatever may hold a user's text."""
    click.echo(printable(text), err=err)


def print_json(value: Any) -> None:
    echo(json.dumps(value, ensure_ascii=False, indent=1))


def print_scores(scores: dict[str, Any], beside: dict[str, dict[str, Any]] | None = None) -> None:
    def cell(value: Any) -> str:
        return f"{value:<25.2f}" if isinstance(value, float) else f"{value:<25}"

    columns = {"this model": scores} | (beside or {})
    if beside:
        click.echo(f"{'':<18}{''.join(map(cell, columns))}".rstrip())
    for name in scores:
        cells = [cell(column.get(name, "")) for column in columns.values()]
        click.echo(f"{name:<18}{''.join(cells)}".rstrip())
