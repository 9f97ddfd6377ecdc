"""Options and output that several commands share."""

import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from fairseq_fsic.readers.tables import ReadOptions
from fairseq_fsic.recipes import NAMES

EXISTING = click.Path(exists=True, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FOLDER = click.Path(file_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
POSITIVE = click.IntRange(min=1)
ABOVE_ZERO = click.FloatRange(0, min_open=True)
PASS_FLAGS = {"ignore_unknown_options": True}

Command = Callable[..., None]


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _check_encoding(context: click.Context, option: click.Parameter, name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise click.BadParameter(f"{name!r} is not a text encoding") from None
    return name


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
device = click.option(
    "--device", type=click.Choice(["cpu", "cuda"]), help="By default a GPU, if there is one."
)
reading = together(
    click.option("--encoding", default="utf-8", callback=_check_encoding, help="Of text files."),
    click.option("--image-column", help="The column that holds the file names."),
    click.option("--caption-column", multiple=True, help="A column of captions; may be repeated."),
)
recipe = together(
    click.option(
        "--recipe", help=f"{', '.join(NAMES)} or a YAML file. By default the data decides."
    ),
    click.option("--scale", type=ABOVE_ZERO, help="Make the recipe's schedule longer or shorter."),
)
decoding = together(
    click.option("--beam", type=POSITIVE, help="Beam size. By default the model's own."),
    click.option("--lenpen", type=float, help="Length penalty. By default the model's own."),
    click.option("--no-rerank", is_flag=True, help="Use plain beam search."),
    click.option("--members", default="", help="Members to decode with, such as 0,2."),
    click.option("--user-dir", type=FOLDER, help="A package that registers the model's decoder."),
    device,
)
scoring = together(
    click.option("--tokenizer", type=click.Choice(["words", "ptb"]), default="words"),
    click.option("--meteor", is_flag=True, help="Add METEOR (needs Java)."),
    click.option("--spice", is_flag=True, help="Add SPICE (needs Java and a download)."),
    click.option("--word-vectors", type=FILE, help="Add WMD, from this word2vec file."),
    click.option("--java-timeout", default=600.0, help="Seconds allowed for each Java step."),
)


def take(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: options.pop(name) for name in names}


def take_reading(options: dict[str, Any]) -> ReadOptions:
    return ReadOptions(*take(options, "encoding", "image_column", "caption_column").values())


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, ensure_ascii=False, indent=1))


def print_scores(scores: dict[str, Any], beside: dict[str, dict[str, Any]] | None = None) -> None:
    def cell(value: Any) -> str:
        return f"{value:<25.2f}" if isinstance(value, float) else f"{value:<25}"

    columns = {"this model": scores} | (beside or {})
    if beside:
        click.echo(f"{'':<18}{''.join(map(cell, columns))}".rstrip())
    for name in scores:
        cells = [cell(column.get(name, "")) for column in columns.values()]
        click.echo(f"{name:<18}{''.join(cells)}".rstrip())
