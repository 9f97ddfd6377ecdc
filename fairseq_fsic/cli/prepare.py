import re
import shlex
from typing import Any

import click

import fairseq_fsic as fsic
from fairseq_fsic.cli import options
from fairseq_fsic.cli.options import EXISTING, POSITIVE
from fairseq_fsic.common.identity import DEFAULT_ENCODER
from fairseq_fsic.data.request import VOCABULARIES, Request


def _shard(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    match = re.fullmatch(r"(\d+)/(\d+)", text or "")
    if text is not None and not (match and 1 <= int(match[1]) <= int(match[2])):
        raise click.BadParameter("write it as 1/4, 2/4, 3/4 or 4/4")
    return match and (int(match[1]) - 1, int(match[2]))


inputs = options.together(
    click.option(
        "--pairs",
        type=EXISTING,
        multiple=True,
        help="A table of images and captions, or a folder with sidecars.",
    ),
    click.option(
        "--unpaired-images",
        type=EXISTING,
        multiple=True,
        help="Images without captions: a folder, a list or a table.",
    ),
    click.option(
        "--unpaired-captions",
        type=EXISTING,
        multiple=True,
        help="Text in your style, without images: a caption on each line, or a table.",
    ),
    click.option(
        "--valid", type=EXISTING, help="Captioned images to validate on, which are never learned."
    ),
    click.option("--test", type=EXISTING, help="Captioned images for the final score."),
    click.option(
        "--encoder",
        help=f"The model that turns images into features.  [default: {DEFAULT_ENCODER}]",
    ),
    click.option(
        "--drop-captions", is_flag=True, help="Go on without captions that an earlier data set has."
    ),
    click.option(
        "--strict",
        is_flag=True,
        help="Stop at any problem in the files, such as an unreadable image.",
    ),
    click.option(
        "--accept-drafts",
        is_flag=True,
        help="Also learn from drafts that nobody has corrected or accepted.",
    ),
    options.reading,
    options.device,
    options.precision,
)


@click.command()
@click.option("--out", type=options.NEW_FOLDER, required=True, help="The data set to write.")
@click.option("--images", type=EXISTING, help="The folder that file names start from.")
@inputs
@click.option(
    "--paired-fraction",
    type=options.Range(1),
    help="Keep this share of the pairs, drawn as in the paper, and unpair the rest.",
)
@click.option(
    "--grid",
    type=click.IntRange(0, 32),
    default=Request.grid,
    help="Keep N x N regions of each image, for attention; 0 keeps one vector.",
)
@click.option("--crop", is_flag=True, help="Take the central square instead of squashing.")
@click.option("--features", type=EXISTING, help="Image features, or an earlier data set.")
@click.option("--text-features", type=EXISTING, help="Embeddings of the training captions.")
@click.option("--vocabulary", type=click.Choice(VOCABULARIES), default=Request.vocabulary)
@click.option(
    "--vocabulary-size",
    type=POSITIVE,
    default=Request.vocabulary_size,
    help="The most pieces that sentencepiece may have.",
)
@click.option(
    "--min-count",
    type=POSITIVE,
    default=Request.min_count,
    help="How often a word must occur, with --vocabulary words.",
)
@click.option("--max-tokens", type=POSITIVE, help="Cut longer captions. By default none is cut.")
@click.option(
    "--max-corpus",
    type=click.IntRange(0),
    default=Request.max_corpus,
    help="Unpaired captions to embed and keep, those most like your data; 0 is all.",
)
@click.option(
    "--shard",
    callback=_shard,
    metavar="I/N",
    help="Only extract the I-th of N shares of the features.",
)
@options.as_json
def prepare(as_json: bool, **given: Any) -> None:
    """Check the data, learn the vocabulary and extract features.

    --pairs and both unpaired inputs may be repeated. If it is interrupted, run it again.
    """
    data = fsic.prepare(distributed=options.under_torchrun(), **given)
    if not options.is_first_rank():
        return
    summary = data.counts | {"vocabulary_size": data.vocabulary_size, "encoder": data.encoder}
    if as_json:
        found = {kind: len(items) for kind, items in data.findings.items()}
        options.print_json(summary | {"alignment": data.alignment, "findings": found})
        return
    for name, value in summary.items():
        options.echo(f"{name.replace('_', ' '):<19}{value}")
    if given["shard"]:
        click.echo("This shard is done. After the last, run the command without --shard.")
    elif summary["paired_images"] or summary["unpaired_captions"]:
        options.echo(f"Next: fsic train {shlex.quote(str(data.path))} --save-dir RUN")
    else:
        options.echo(f"Next: fsic suggest {shlex.quote(str(data.path))} --out review.html")
