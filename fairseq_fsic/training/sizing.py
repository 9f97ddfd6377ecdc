"""Sizing a recipe for the data."""

import logging
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from fairseq_fsic.data.alignment import alignment_of, text_is_useful
from fairseq_fsic.data.context import choose_columns
from fairseq_fsic.data.dataset import PARTS, PreparedData
from fairseq_fsic.data.streams import spread
from fairseq_fsic.metrics.measures import CIDER, measure_for
from fairseq_fsic.readers.images import load_image
from fairseq_fsic.training.command import Command
from fairseq_fsic.training.recipes import Flags, recipe_flags, recipe_section, suited
from fairseq_fsic.vlm.loading import USUAL_RESOLUTION
from fairseq_fsic.vlm.spec import DEFAULT_MODEL

log = logging.getLogger(__name__)

SMALL = "aligned"  # the recipe for a small decoder, if none is named
# The small decoders' recipes state their schedules for so many captions and paired captions.
TUNED_ON_CAPTIONS, TUNED_ON_PAIRED = 15_000, 300
LEAST_SHARE, LEAST_SHARE_FOR_STYLE = 1 / 9, 1 / 3  # of a schedule, however few the pairs
MEASURED = 5000  # unpaired captions by which the length of a caption is judged
LEAST_LENDERS = 300  # with fewer unpaired images, most captions would borrow an unrelated one
LEAST_VALID = 30  # images, for a decision to rest on them
TEACHER_SPANS = 9  # times that a schedule is longer than the teachers' memory, at least
PASSES, MOST_PASSES = 3, 7  # over the pairs: in the recipe of a pretrained model, and at most
SHARE_FOR_PARAGRAPHS = 2 / 3
TILED = 2 * USUAL_RESOLUTION  # four tiles and an overview
CONTINUED_LENGTH, CONTINUED_RATE = 0.25, 0.2


def small_recipe(data: PreparedData) -> str:
    return suited(SMALL, text_is_useful(data))


def unread_columns(data: PreparedData) -> dict[str, str | None]:
    """For each column of the pairs, why a model that reads context leaves it out, or None."""
    train, valid, test, unpaired = (data.parts[part].entries for part in PARTS)
    return choose_columns(train, unpaired or test + valid) if train else {}


def make_command(
    data: PreparedData,
    run: Path,
    recipe: str | None,
    overrides: Flags,
    scale: float | None = None,
    advise: bool = True,
    resize: bool = False,
) -> Command:
    """A named recipe for a small decoder keeps its schedule, unless `resize` is set."""
    name = recipe or small_recipe(data)
    command, resize = Command(data.path, run, recipe_flags(name), overrides), resize or not recipe
    pairs, corpus, images = (
        data.counts[kind] for kind in ("paired_images", "unpaired_captions", "unpaired_images")
    )
    corpus *= command.number("unpaired-caption-batch-size", 1) > 0
    images *= command.number("unpaired-image-batch-size", 1) > 0
    lends = images >= (LEAST_LENDERS if resize else 1)
    flags = recipe_flags(
        name,
        overrides.get("arch"),
        corpus > 0,
        lends,
        pairs > 0,
        text_is_useful(data),
        data.caption_kind,
    )
    if (measure := measure_for(data.caption_kind)) is not CIDER:
        flags["best-checkpoint-metric"] = measure.key
    if resize and not data.form.is_plain:
        flags["keep-form"] = "on"
    columns = [column for column, why in unread_columns(data).items() if not why]
    if columns and recipe_section(name, "data").get("context"):
        flags["context"] = ",".join(columns)
    # What a caption takes from its context, such as a name, cannot be seen in the image.
    if (flags | overrides).get("context") or not (data.embeds_text and text_is_useful(data)):
        flags.pop("rerank-check", None)
    if command.has_tower:
        base = overrides.get(
            "pretrained-model", flags.setdefault("pretrained-model", DEFAULT_MODEL)
        )
        if base == DEFAULT_MODEL and data.caption_kind == "paragraph" and _has_detail(data):
            flags.setdefault("pretrained-resolution", TILED)
    if tuned_on := recipe_section(name, "data").get("pairs"):
        least = LEAST_SHARE if data.form.is_plain else LEAST_SHARE_FOR_STYLE
        own = (len(data.split("train").rows) or tuned_on) / tuned_on
        share = max(own, least)
        if data.caption_kind == "paragraph":  # its form takes longer to learn
            share = max(share, min(own * MOST_PASSES / PASSES, SHARE_FOR_PARAGRAPHS))
        scale = _size_to_pairs(flags, share, scale or 1)
    elif resize and "lr-period-updates" in flags:
        scale = _size_to_captions(flags, data, corpus, scale)
    view = replace(command, recipe=flags).view(data)
    command.traits.require_room(view, command.number("max-caption-length"))
    _allow_lengths(flags, view, corpus > 0, command.number("max-caption-length"))
    command = replace(command, recipe=flags).scaled(scale or 1)
    planned, asked = command.recipe.get("max-update", 0), command.number("max-update")
    if (
        "lr-period-updates" in flags and asked > planned > 0
    ):  # as `Command.stretched`, rounding once
        command = replace(command, recipe=flags).scaled(asked / flags["max-update"])
    if data.unseen_images < LEAST_VALID or data.hold_out > 0:
        command.recipe["best-after-updates"] = command.number("max-update")
    if advise:
        _advise(data, name, command)
    return command


def continued(command: Command, recipe: str | None) -> Command:
    """For a run that starts from a trained model: short, and validated once."""
    flags = command.scaled(CONTINUED_LENGTH).recipe
    if "max-update" in flags:
        flags["updates-per-epoch"] = flags["max-update"]
    if stated := recipe_section(recipe, "continued"):
        flags |= stated
    elif "lr" in flags:  # at the full rate, the model forgets more than it can learn again
        flags["lr"] = CONTINUED_RATE * float(flags["lr"])
        if "lr-shrink" in flags:
            flags["lr-shrink"] = min(1, flags["lr-shrink"] / CONTINUED_RATE)
    return replace(command, recipe=flags)


def with_updates(command: Command, updates: int) -> Command:
    """Its whole schedule at that length, validated only at the end."""
    command = command.scaled(updates / command.recipe.get("max-update", updates))
    schedule = dict.fromkeys(("max-update", "updates-per-epoch", "best-after-updates"), updates)
    if "lr-period-updates" in command.recipe:
        schedule["warmup-updates"] = min(command.number("warmup-updates"), updates - 1)
    return replace(command, recipe=command.recipe | schedule)


def with_teachers_in_step(command: Command) -> Command:
    """On a short schedule, the teachers must follow quickly or they would stay untrained."""
    most = round(max(0, 1 - TEACHER_SPANS / command.recipe["max-update"]), 3)
    alpha = min(command.recipe["teacher-alpha"], most)
    return replace(command, recipe=command.recipe | {"teacher-alpha": alpha})


def _has_detail(data: PreparedData) -> bool:
    """Have most of the images more pixels than one tile shows?"""
    entries = (data.parts["train"].entries or data.parts["unpaired"].entries)[:15]
    files = [Path(entry.path) for entry in entries if entry.path and Path(entry.path).is_file()]
    large = sum(max(load_image(file, TILED).size) > USUAL_RESOLUTION for file in files)
    return 2 * large > len(files)


def _size_to_captions(flags: Flags, data: PreparedData, corpus: int, scale: float | None) -> float:
    paired = data.counts["paired_captions"]
    share = paired / max(1, paired + corpus)  # where pairs are much of the data, they count more
    flags["batch-size"] = max(flags["batch-size"], int(12 * share))
    flags["lambda-pairs"] = max(flags["lambda-pairs"], round(share, 1))
    # Without unpaired captions, the recipe's schedule is one for the pairs already.
    size = (paired + corpus) / TUNED_ON_CAPTIONS if corpus else paired / TUNED_ON_PAIRED
    return scale or round(min(max(math.sqrt(size), 0.25), 8), 1)


def _size_to_pairs(flags: Flags, share: float, scale: float) -> float:
    """As many passes as the recipe makes, or on many pairs one. The teachers keep the pace."""
    scale *= max(min(share, 8), share / PASSES)
    flags["teacher-alpha"] = round(max(0, 1 - (1 - flags.get("teacher-alpha", 0.9)) / scale), 3)
    return scale


def _allow_lengths(flags: Flags, data: PreparedData, corpus: bool, limit: int) -> None:
    """Room to write the user's captions whole, unless the recipe itself cuts them."""
    if flags.get("max-caption-length"):
        return
    longest = data.lengths(np.arange(data.counts["paired_captions"])).max(initial=0)
    if corpus:
        lengths = data.lengths(spread(data.unpaired_caption_rows, MEASURED))
        longest = max(longest, np.quantile(lengths, 0.99))
    usual, longest = flags.get("decode-max-len", 20), min(longest, limit or longest)
    flags["decode-max-len"] = usual if longest <= usual else math.ceil(1.1 * longest)


def _advise(data: PreparedData, recipe: str, command: Command) -> None:
    kind = recipe_section(recipe, "data").get("vocabulary")
    if kind not in (None, data.vocabulary.kind):
        log.warning("For this recipe's published results, prepare with --vocabulary %s.", kind)
    measured = alignment_of(data)
    if command.flags.get("retrieve-by") in ("text", "adapted") and measured and measured.poor:
        log.warning(measured.warning())
    if 0 < command.number("max-update") <= command.number("caption-warmup-updates"):
        log.warning("--max-update ends within --caption-warmup-updates, before any image is seen.")
    elif (
        "lr-period-updates" in command.flags
        and 0 < command.number("max-update") < command.recipe["max-update"]
    ):
        log.warning(
            "--max-update stops this run before its schedule of %d updates has ended. "
            "For a shorter run that is whole, use --scale.",
            command.recipe["max-update"],
        )
    if data.held_out and data.hold_out < 0:
        log.info(
            "There is no validation set, so %d paired images are held out.", len(data.held_out)
        )
