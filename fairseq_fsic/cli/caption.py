from pathlib import Path
from typing import Any

import click

import fairseq_fsic as fsic
from fairseq_fsic.cli import options
from fairseq_fsic.common.errors import InputError, one_line
from fairseq_fsic.common.settings import SIDECARS


@click.command()
@click.argument("model", type=options.MODEL)
@click.argument("images", type=options.EXISTING, nargs=-1, required=True)
@click.option("--nbest", type=options.POSITIVE, default=1, help="Captions for each image.")
@click.option("--out", type=options.NEW_FILE, help="Write a .csv, .json or .jsonl file.")
@click.option("--sidecar", is_flag=True, help="Write x.txt beside each x.jpg that has none.")
@click.option(
    "--sidecar-suffix",
    type=click.Choice(SIDECARS),
    default=SIDECARS[0],
    help="The kind of file that --sidecar writes.",
)
@click.option(
    "--images", "images_in", type=options.FOLDER, help="The folder that a table's names start from."
)
@options.listing
@options.force
@options.decoding
@options.tutor
@options.as_json
def caption(model: Path, images: tuple[Path, ...], as_json: bool, **given: Any) -> None:
    """Caption image files, folders, and the images that a table lists with their context.

    MODEL is a project, an export, a run or a checkpoint. With --out or --sidecar, the same
    command continues an interrupted job.
    """
    prints = not (given["out"] or as_json)

    def show(one: "fsic.CaptionedImage") -> None:
        if one.error:
            options.echo(f"Skipped {one.error}", err=True)
        for best in one.captions if prints else ():
            click.echo(f"{one_line(one.image)}\t{one_line(best.text)}")

    # Lines that appear as they come are progress enough.
    given |= {
        "only_new": given["sidecar"] and prints,
        "progress": (lambda _: None) if prints else None,
    }
    found = fsic.caption(model, images, each=show, distributed=options.under_torchrun(), **given)
    if not options.is_first_rank():
        return
    read = [one for one in found if one.captions]
    if as_json and read:
        options.print_json([one.record(given["nbest"] > 1) for one in read])
    if odd := [one.image for one in read if one.captions[0].unfamiliar]:
        some = f"({len(odd)}): {'; '.join(odd[:5])}"
        options.echo(f"Unlike the training images, so check their captions {some}", err=True)
    for one in found:
        if one.error and Path(one.image) in images:  # one in a folder is only reported
            raise one.error
    if found and not read and not given["only_new"]:
        raise InputError(f"{images[0]}: none of its images can be read")
