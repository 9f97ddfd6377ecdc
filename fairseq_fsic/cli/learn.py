import shlex
import sys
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
@options.tutor
@click.option(
    "--tutor-images",
    type=click.IntRange(0),
    metavar="N",
    help="The tutor captions at most so many, and a student the rest. 0 only tries it.",
)
@click.option(
    "--tutor-requests",
    type=click.IntRange(1, 256),
    metavar="N",
    help="How many requests the tutor gets at a time.  [default: 8]",
)
@click.option("--student", is_flag=True, help="Also train a small model on the tutor's captions.")
@click.option(
    "--rewrite", is_flag=True, help="Have the tutor write its drafts again, with your corrections."
)
@options.training
@options.force
@click.option(
    "--dry-run", is_flag=True, help="Read and encode the images, print the plan, and stop."
)
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
def learn(photos: Path, out: Path, flags: tuple[str, ...], **given: Any) -> None:
    """Learn from the captioned images in PHOTOS, and caption the others into OUT/captions.csv.

    Without --pairs, the captions are those beside or inside the images. Correct OUT/captions.csv
    and repeat the command to learn from your corrections. FLAGS go to fairseq-train.
    """
    given |= {"images": photos, "unpaired_images": given["unpaired_images"] or photos}
    pairs = given.pop("pairs") or photos
    if given["tutor"] and sys.stdin.isatty():
        given["confirm"] = lambda: click.confirm("Go on?", default=True, err=True)
    if fsic.learn(pairs, out=out, caption_unpaired=True, flags=options.parse_flags(flags), **given):
        project = shlex.quote(str(out))
        options.echo(f"The captions are in {out / 'captions.csv'}.")
        options.echo("Correct them there and repeat this command, or in a browser:")
        options.echo(f"  fsic review {project}")
        options.echo(f"For more images:\n  fsic caption {project} IMAGE_OR_FOLDER")
