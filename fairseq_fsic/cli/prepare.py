import re
import shlex
from pathlib import Path
from typing import Any

import click

from fairseq_fsic.cli import options
from fairseq_fsic.cli.options import EXISTING, FILE, POSITIVE
from fairseq_fsic.encoders.identity import DEFAULT_ENCODER


def _shard(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    match = re.fullmatch(r"(\d+)/(\d+)", text or "")
    if text is not None and not (match and 1 <= int(match[1]) <= int(match[2])):
        raise click.BadParameter("write it as 1/4, 2/4, 3/4 or 4/4")
    return match and (int(match[1]) - 1, int(match[2]))


def _folder(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    if path and not path.is_dir():
        raise click.BadParameter(f"{str(path)!r} is not a folder. If it is an archive, unpack it")
    return path


@click.command()
@click.option("--pairs", type=EXISTING, multiple=True, help="Captioned images.")
@click.option(
    "--images", type=EXISTING, callback=_folder, help="The folder that file names start from."
)
@click.option("--out", type=options.NEW_FOLDER, required=True, help="The data set to write.")
@click.option("--unpaired-images", type=EXISTING, multiple=True, help="A folder, or a list.")
@click.option(
    "--unpaired-captions", type=FILE, multiple=True, help="A caption on each line, or a table."
)
@click.option("--valid", type=EXISTING, help="Captioned images that choose the checkpoint.")
@click.option("--test", type=EXISTING, help="Captioned images for the final score.")
@click.option(
    "--paired-fraction",
    type=options.Range(1),
    help="Keep this share of the pairs, drawn as in the paper, and unpair the rest.",
)
@click.option("--encoder", help=f"A model's name or folder.  [default: {DEFAULT_ENCODER}]")
@click.option("--grid", type=click.IntRange(0, 32), default=0, help="N x N regions; 0 pools them.")
@click.option("--crop", is_flag=True, help="Take the central square instead of squashing.")
@click.option("--features", type=EXISTING, help="Image features, or an earlier data set.")
@click.option("--text-features", type=EXISTING, help="Embeddings of the training captions.")
@click.option(
    "--vocabulary", type=click.Choice(["sentencepiece", "words"]), default="sentencepiece"
)
@click.option("--vocabulary-size", type=POSITIVE, default=4000, help="Of sentencepiece, at most.")
@click.option("--min-count", type=POSITIVE, default=6, help="Of a word, for --vocabulary words.")
@click.option("--max-tokens", type=POSITIVE, default=64, help="Longer captions are cut.")
@click.option(
    "--max-corpus",
    type=click.IntRange(0),
    default=50_000,
    help="Unpaired captions to embed and keep, those most like your data; 0 is all.",
)
@click.option("--strict", is_flag=True, help="Make whatever the data check finds an error.")
@click.option("--shard", callback=_shard, metavar="I/N", help="Only extract this share.")
@options.reading
@options.device
@options.precision
@options.as_json
def prepare(as_json: bool, **given: Any) -> None:
    """Check the data, learn the vocabulary and extract features.

    --pairs and both unpaired inputs may be repeated. If it is interrupted, run it again.
    """
    if not given["pairs"] and not given["unpaired_images"]:
        raise click.UsageError("Give --pairs, --unpaired-images or both.")
    from fairseq_fsic.preparation import pipeline
    from fairseq_fsic.preparation.request import Request

    reading = options.take_reading(given)
    request = Request(reading=reading, **given)
    manifest = pipeline.prepare(request)
    summary = manifest["counts"] | {key: manifest[key] for key in ("vocabulary_size", "encoder")}
    if as_json:
        found = {kind: len(items) for kind, items in manifest["findings"].items()}
        options.print_json(summary | {"alignment": manifest["alignment"], "findings": found})
        return
    for name, value in summary.items():
        options.echo(f"{name.replace('_', ' '):<19}{value}")
    if request.shard:
        click.echo("This shard is done. After the last, run the command without --shard.")
    elif summary["paired_images"] or summary["unpaired_captions"]:
        options.echo(f"Next: fsic train {shlex.quote(str(request.out))} --save-dir RUN")
    else:
        options.echo(f"Next: fsic suggest {shlex.quote(str(request.out))} --out review.html")
