"""Fitting a recipe to the size of the data."""

import logging
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from fairseq_fsic.preparation.alignment import alignment_of, text_is_useful
from fairseq_fsic.pretrained.families import ARCH as PRETRAINED
from fairseq_fsic.recipes import Flags, recipe_flags
from fairseq_fsic.storage.dataset import PreparedData
from fairseq_fsic.training.plan import Plan

log = logging.getLogger(__name__)

# The recipes state their schedules for so many captions, paired captions and paired images.
TUNED_ON_CAPTIONS, TUNED_ON_PAIRED, TUNED_ON_IMAGES = 15_000, 300, 60
LEAST_LENDERS = 300  # with fewer unpaired images, most captions would borrow an unrelated one
LEAST_VALID = 30  # images, for a decision to rest on them
CONTINUED_LENGTH, CONTINUED_RATE = 0.25, 0.2


def small_recipe(data: PreparedData) -> tuple[str, str]:
    """The recipe for a small decoder, and the reason for it."""
    measured = alignment_of(data)
    if not measured:
        return "fast", "the data has no text embeddings"
    if measured.poor:
        return "fast", "the encoder's text side does not understand these captions"
    return "aligned", "the data has text embeddings that match its images"


def make_plan(
    data: PreparedData,
    run: Path,
    recipe: str | None,
    overrides: Flags,
    scale: float | None = None,
    advise: bool = True,
    fit: bool = False,
) -> Plan:
    """A small decoder's recipe stays as it is written if it is named, unless `fit` is set."""
    name, reason = (recipe, "") if recipe else small_recipe(data)
    plan, fit = Plan(data.path, run, recipe_flags(name), overrides), fit or not recipe
    pairs, corpus, images = (
        data.counts[kind] for kind in ("paired_images", "unpaired_captions", "unpaired_images")
    )
    corpus *= plan.number("unpaired-caption-batch-size", 1) > 0
    images *= plan.number("unpaired-image-batch-size", 1) > 0
    lends = images >= (LEAST_LENDERS if fit else 1)
    flags = recipe_flags(
        name, overrides.get("arch"), corpus > 0, lends, pairs > 0, text_is_useful(data)
    )
    if plan.flags.get("arch") == PRETRAINED:
        scale = _fit_pretrained(flags, data, scale or 1)
    elif fit and "lr-period-updates" in flags:
        scale = _fit_small(flags, data, corpus, scale)
    if advise and not recipe:
        log.info("Recipe %s, as %s; at %g times its length.", name, reason, scale)
    plan = replace(plan, recipe=flags).scaled(scale or 1)
    planned, asked = plan.recipe.get("max-update", 0), plan.number("max-update")
    if "lr-period-updates" in flags and asked > planned > 0:  # its phases lead up to its end
        plan = replace(plan, recipe=flags).scaled(asked / flags["max-update"])
    if data.unseen_images < LEAST_VALID or data.fold:
        plan.recipe["best-after-updates"] = plan.number("max-update")
    if advise:
        _advise(data, name, plan)
    return plan


def continued(plan: Plan) -> Plan:
    """For a run that starts from a trained model: short, and validated once."""
    flags = plan.scaled(CONTINUED_LENGTH).recipe
    if "max-update" in flags:
        flags["updates-per-epoch"] = flags["max-update"]
    if plan.flags.get("arch") == PRETRAINED:  # validating it would take longer than the training
        flags["max-valid-images"] = LEAST_VALID
    elif "lr" in flags:  # at the full rate, it forgets more than it has time to learn again
        flags["lr"] = CONTINUED_RATE * float(flags["lr"])
        if "lr-shrink" in flags:
            flags["lr-shrink"] = min(1, flags["lr-shrink"] / CONTINUED_RATE)
    return replace(plan, recipe=flags)


def _fit_small(flags: Flags, data: PreparedData, corpus: int, scale: float | None) -> float:
    paired = data.counts["paired_captions"]
    share = paired / max(1, paired + corpus)  # where pairs are much of the data, they count more
    flags["batch-size"] = max(flags["batch-size"], int(12 * share))
    flags["lambda-pairs"] = max(flags["lambda-pairs"], round(share, 1))
    # A model that learns from cut captions, or must stop early, ends in mid-phrase.
    longest = int(np.quantile(data.lengths(), 0.99)) if paired + corpus else 0
    for name in ("max-caption-length", "decode-max-len"):
        flags[name] = max(flags[name], longest)
    # Without unpaired captions, the recipe's schedule is one for the pairs already.
    size = (paired + corpus) / TUNED_ON_CAPTIONS if corpus else paired / TUNED_ON_PAIRED
    return scale or round(min(max(math.sqrt(size), 0.25), 8), 1)


def _fit_pretrained(flags: Flags, data: PreparedData, scale: float) -> float:
    """As many passes as the recipe makes, within limits. The teachers follow in the same time."""
    pairs = data.counts["paired_images"] or TUNED_ON_IMAGES
    scale *= min(max(pairs / TUNED_ON_IMAGES, 1 / 9), 8)
    flags["teacher-alpha"] = round(max(0, 1 - (1 - flags.get("teacher-alpha", 0.9)) / scale), 3)
    texts = [text for entry in data.parts["train"].entries for text in entry.captions]
    # Its tokeniser spells other scripts almost byte by byte.
    longest = max(
        (len(text.encode()) * 2 // (7 if text.isascii() else 3) for text in texts), default=0
    )
    for name, usual in (("max-caption-length", 64), ("decode-max-len", 48)):
        flags[name] = max(flags.get(name, usual), min(longest, 256))
    return scale


def _advise(data: PreparedData, recipe: str, plan: Plan) -> None:
    if recipe == "paper" and data.vocabulary.kind != "words":
        log.warning("The paper used whole words: for its results, prepare with --vocabulary words.")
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
