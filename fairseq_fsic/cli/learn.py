import shlex
from pathlib import Path
from typing import Any

import click

import fairseq_fsic as fsic
from fairseq_fsic.cli import options
from fairseq_fsic.cli.prepare import inputs


@click.command(context_settings=options.PASS_FLAGS)
@click.argument("photos", type=options.FOLDER)
@click.option("--out", type=options.NEW_FOLDER, required=True, help="The project's folder.")
@inputs
@options.training
@options.force
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
def learn(photos: Path, out: Path, flags: tuple[str, ...], **given: Any) -> None:
    """Learn from the captioned images in PHOTOS, and caption the others into OUT/captions.csv.

    Without --pairs, the captions are those beside or inside the images. The same command
    continues, or learns anew if you have added captions. FLAGS go to fairseq-train.
    """
    given |= {"images": photos, "unpaired_images": given["unpaired_images"] or photos}
    pairs = given.pop("pairs") or photos
    captioner = fsic.learn(
        pairs, out=out, caption_unpaired=True, flags=options.parse_flags(flags), **given
    )
    if (table := out / "captions.csv").exists():
        options.echo(f"The captions are in {table}.")
    options.echo(
        f"For more images: fsic caption {shlex.quote(str(captioner.path))} IMAGE_OR_FOLDER"
    )
