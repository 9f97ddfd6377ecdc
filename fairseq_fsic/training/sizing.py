"""Sizing a recipe for the data."""

import logging
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from fairseq_fsic.data.alignment import alignment_of, text_is_useful
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.streams import LESSONS_AT_ONCE, spread
from fairseq_fsic.metrics.measures import CIDER, measure_for
from fairseq_fsic.training.context import useful_columns
from fairseq_fsic.training.plan import Plan
from fairseq_fsic.training.recipes import Flags, recipe_flags, recipe_section, suited

log = logging.getLogger(__name__)

SMALL = "aligned"  # the recipe for a small decoder, if none is named
# The small decoders' recipes state their schedules for so many captions and paired captions.
TUNED_ON_CAPTIONS, TUNED_ON_PAIRED = 15_000, 300
LEAST_SHARE, LEAST_SHARE_FOR_STYLE = 1 / 9, 1 / 3  # of a schedule, however few the pairs
MEASURED = 5000  # unpaired captions by which the length of a caption is judged
LEAST_LENDERS = 300  # with fewer unpaired images, most captions would borrow an unrelated one
LEAST_VALID = 30  # images, for a decision to rest on them
CONTINUED_LENGTH, CONTINUED_RATE = 0.25, 0.2


def small_recipe(data: PreparedData) -> tuple[str, str]:
    """The recipe for a small decoder, and the reason for it."""
    measured, name = alignment_of(data), suited(SMALL, text_is_useful(data))
    if not measured:
        return name, "the data has no text embeddings"
    if measured.poor:
        return name, "the encoder's text side does not understand these captions"
    return name, "the data has text embeddings that match its images"


def make_plan(
    data: PreparedData,
    run: Path,
    recipe: str | None,
    overrides: Flags,
    scale: float | None = None,
    advise: bool = True,
    resize: bool = False,
) -> Plan:
    """A named recipe for a small decoder keeps its schedule, unless `resize` is set."""
    name, reason = (recipe, "") if recipe else small_recipe(data)
    plan, resize = Plan(data.path, run, recipe_flags(name), overrides), resize or not recipe
    pairs, corpus, images = (
        data.counts[kind] for kind in ("paired_images", "unpaired_captions", "unpaired_images")
    )
    corpus *= plan.number("unpaired-caption-batch-size", 1) > 0
    images *= plan.number("unpaired-image-batch-size", 1) > 0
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
    if recipe_section(name, "data").get("context") and (columns := useful_columns(data)):
        flags["context"] = ",".join(columns)
    # What a caption takes from its context, such as a name, cannot be seen in the image.
    if (flags | overrides).get("context") or not (data.embeds_text and text_is_useful(data)):
        flags.pop("rerank-check", None)
    if tuned_on := recipe_section(name, "data").get("pairs"):
        least = LEAST_SHARE if data.form.is_plain else LEAST_SHARE_FOR_STYLE
        scale = _size_to_pairs(flags, max((pairs or tuned_on) / tuned_on, least), scale or 1)
    elif resize and "lr-period-updates" in flags:
        scale = _size_to_captions(flags, data, corpus, scale)
    _allow_lengths(flags, replace(plan, recipe=flags).view(data), corpus > 0)
    if advise and not recipe:
        log.info("Recipe %s, as %s; at %g times its length.", name, reason, scale)
    plan = replace(plan, recipe=flags).scaled(scale or 1)
    planned, asked = plan.recipe.get("max-update", 0), plan.number("max-update")
    if "lr-period-updates" in flags and asked > planned > 0:  # as `Plan.stretched`, rounding once
        plan = replace(plan, recipe=flags).scaled(asked / flags["max-update"])
    if data.unseen_images < LEAST_VALID or data.fold:
        plan.recipe["best-after-updates"] = plan.number("max-update")
    if advise:
        _advise(data, name, plan)
    return plan


def continued(plan: Plan, recipe: str | None) -> Plan:
    """For a run that starts from a trained model: short, and validated once."""
    flags = plan.scaled(CONTINUED_LENGTH).recipe
    if "max-update" in flags:
        flags["updates-per-epoch"] = flags["max-update"]
    if stated := recipe_section(recipe, "continued"):
        flags |= stated
    elif "lr" in flags:  # at the full rate, the model forgets more than it can learn again
        flags["lr"] = CONTINUED_RATE * float(flags["lr"])
        if "lr-shrink" in flags:
            flags["lr-shrink"] = min(1, flags["lr-shrink"] / CONTINUED_RATE)
    return replace(plan, recipe=flags)


def taught(plan: Plan, recipe: str | None, images: int) -> Plan:
    """One pass over the lessons of so many images, validated at its end."""
    updates = math.ceil(images / LESSONS_AT_ONCE)
    warmup = min(plan.number("warmup-updates"), updates - 1)
    schedule = dict.fromkeys(("max-update", "updates-per-epoch", "best-after-updates"), updates)
    if "lr-period-updates" in plan.recipe:
        schedule |= {"warmup-updates": warmup, "lr-period-updates": updates - warmup}
    # With a corpus, lessons imitate its captions. Its reranker does better with untaught samples.
    corpus = plan.flags.get("rerank") == "retrieved"
    imitating = {"lesson-preference": 0, "keep-start": "on"} if corpus else {}
    own = schedule | imitating | recipe_section(recipe, "taught")
    return replace(plan, recipe=plan.recipe | own)


def _size_to_captions(flags: Flags, data: PreparedData, corpus: int, scale: float | None) -> float:
    paired = data.counts["paired_captions"]
    share = paired / max(1, paired + corpus)  # where pairs are much of the data, they count more
    flags["batch-size"] = max(flags["batch-size"], int(12 * share))
    flags["lambda-pairs"] = max(flags["lambda-pairs"], round(share, 1))
    # Without unpaired captions, the recipe's schedule is one for the pairs already.
    size = (paired + corpus) / TUNED_ON_CAPTIONS if corpus else paired / TUNED_ON_PAIRED
    return scale or round(min(max(math.sqrt(size), 0.25), 8), 1)


def _size_to_pairs(flags: Flags, share: float, scale: float) -> float:
    """As many passes as the recipe makes, within limits. The teachers follow in the same time."""
    scale *= min(share, 8)
    flags["teacher-alpha"] = round(max(0, 1 - (1 - flags.get("teacher-alpha", 0.9)) / scale), 3)
    return scale


def _allow_lengths(flags: Flags, data: PreparedData, corpus: bool) -> None:
    """Room to write the user's captions whole, unless the recipe itself cuts them."""
    if flags.get("max-caption-length"):
        return
    longest = data.lengths(np.arange(data.counts["paired_captions"])).max(initial=0)
    if corpus:
        lengths = data.lengths(spread(data.unpaired_caption_rows, MEASURED))
        longest = max(longest, np.quantile(lengths, 0.99))
    usual = flags.get("decode-max-len", 20)
    flags["decode-max-len"] = usual if longest <= usual else math.ceil(1.1 * longest)


def _advise(data: PreparedData, recipe: str, plan: Plan) -> None:
    kind = recipe_section(recipe, "data").get("vocabulary")
    if kind not in (None, data.vocabulary.kind):
        log.warning("For this recipe's published results, prepare with --vocabulary %s.", kind)
    measured = alignment_of(data)
    if plan.flags.get("retrieve-by") in ("text", "adapted") and measured and measured.poor:
        log.warning(measured.verdict())
    if 0 < plan.number("max-update") <= plan.number("caption-warmup-updates"):
        log.warning("--max-update ends within --caption-warmup-updates, before any image is seen.")
    elif (
        "lr-period-updates" in plan.flags
        and 0 < plan.number("max-update") < plan.recipe["max-update"]
    ):
        log.warning(
            "--max-update stops this run before its schedule of %d updates has ended. "
            "For a shorter run that is whole, use --scale.",
            plan.recipe["max-update"],
        )
    if data.held_out:
        log.info(
            "There is no validation set, so %d paired images are held out.", len(data.held_out)
        )
