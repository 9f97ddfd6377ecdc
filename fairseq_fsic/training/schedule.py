"""A recipe's flags, sized for the data."""

import logging
import math
from pathlib import Path

import numpy as np

from fairseq_fsic.data.alignment import alignment_of, text_is_useful
from fairseq_fsic.data.context import choose_columns
from fairseq_fsic.data.dataset import PARTS, PreparedData
from fairseq_fsic.data.streams import spread
from fairseq_fsic.evaluation.measures import CIDER, measure_for
from fairseq_fsic.models.pretrained.loading import USUAL_RESOLUTION
from fairseq_fsic.models.pretrained.model import require_room, vocabulary_to_train_with
from fairseq_fsic.models.pretrained.spec import DEFAULT_MODEL, PretrainedSettings
from fairseq_fsic.models.pretrained.vocabulary import PretrainedVocabulary
from fairseq_fsic.models.registry import PRETRAINED
from fairseq_fsic.readers.images import load_image
from fairseq_fsic.text.vocabulary import Vocabulary
from fairseq_fsic.training.flags import number, scaled, typed
from fairseq_fsic.training.recipes import Flags, recipe_flags, recipe_section, suited

log = logging.getLogger(__name__)

SMALL = "aligned"  # the recipe for a small decoder, if none is named
# The small decoders' recipes state their schedules for so many captions and paired captions.
TUNED_ON_CAPTIONS, TUNED_ON_PAIRED = 15_000, 300
MEASURED = 5000  # unpaired captions by which the length of a caption is judged
LEAST_LENDERS = 300  # with fewer unpaired images, most captions would borrow an unrelated one
LEAST_VALID = 30  # images, for a decision to rest on them
TEACHER_SPANS = 9  # times that a schedule is longer than the teachers' memory, at least
PASSES = 3  # over the pairs, in the recipe of a pretrained model
LEAST_SHARE = 0.1  # of that recipe's schedule
FEW_PAIRS = 30  # images. A model of fewer repeats their content
TILED = 2 * USUAL_RESOLUTION  # four tiles and an overview
CONTINUED_LENGTH, CONTINUED_RATE = 0.25, 0.2


def small_recipe(data: PreparedData) -> str:
    return suited(SMALL, text_is_useful(data))


def unread_columns(data: PreparedData) -> dict[str, str | None]:
    """For each column of the pairs, why a model that reads context leaves it out, or None."""
    train, valid, test, unpaired = (data.parts[part].entries for part in PARTS)
    return choose_columns(train, unpaired or test + valid) if train else {}


def sized_flags(
    data: PreparedData, recipe: str, given: Flags, scale: float | None = None, resize: bool = False
) -> Flags:
    """The recipe's own, before the `given` ones override them.

    A small decoder keeps its schedule, unless `resize` is set.
    """
    pairs, corpus, images = (
        data.counts[kind] for kind in ("paired_images", "unpaired_captions", "unpaired_images")
    )
    if not number(recipe_flags(recipe) | given, "unpaired-caption-batch-size", 1):
        corpus = 0
    if not number(recipe_flags(recipe) | given, "unpaired-image-batch-size", 1):
        images = 0
    lends, kinds = images >= (LEAST_LENDERS if resize else 1), {f.kind for f in data.forms.values()}
    kind = "fields" if data.fields[1:] else data.caption_kind
    flags = recipe_flags(
        recipe, given.get("arch"), corpus > 0, lends, pairs > 0, text_is_useful(data), kind
    )
    if pairs < FEW_PAIRS:
        flags |= recipe_section(recipe, "with-few-pairs")
    elif kind == "sentence":
        is_even = all(form.is_even for form in data.forms.values())
        flags |= recipe_section(recipe, "with-even-lengths" if is_even else "with-uneven-lengths")
    if (measure := measure_for(data.caption_kind)) is not CIDER:
        flags["best-checkpoint-metric"] = measure.key
    if data.fields[1:] or (resize and not all(form.is_plain for form in data.forms.values())):
        flags["keep-form"] = "on"
    columns = [column for column, why in unread_columns(data).items() if not why]
    if columns and recipe_section(recipe, "data").get("context"):
        flags["context"] = ",".join(columns)
    # What a caption takes from its context, such as a name, cannot be seen in the image.
    if (flags | given).get("context") or not (data.embeds_text and text_is_useful(data)):
        flags.pop("rerank-check", None)
    if is_pretrained(flags | given):
        base = given.get("pretrained-model", flags.setdefault("pretrained-model", DEFAULT_MODEL))
        if base == DEFAULT_MODEL and "paragraph" in kinds and _has_detail(data):
            flags.setdefault("pretrained-resolution", TILED)
    if tuned_on := recipe_section(recipe, "data").get("pairs"):
        share = len(data.split("train").rows) / tuned_on
        if scale:  # the user sets the length, as a multiple of the usual one, and the fit does not
            flags["stop-at-fit"] = 0
        scale = (scale or 1) * max(min(share, 8), share / PASSES, LEAST_SHARE if scale else 1)
    elif resize and "lr-period-updates" in flags:
        scale = _size_to_captions(flags, data, corpus, scale)
    _allow_lengths(flags, given, data, corpus > 0)
    if "lr-period-updates" in flags:  # a cosine schedule leads up to its end, wherever that is
        scale = max(scale or 1, number(given, "max-update") / number(flags, "max-update"))
    flags = scaled(flags, scale or 1)
    if data.unseen_images < LEAST_VALID or data.hold_out > 0:
        flags["best-after-updates"] = number(flags, "max-update")
    return flags


def is_pretrained(flags: Flags) -> bool:
    return flags.get("arch") == PRETRAINED


def vocabulary_for(flags: Flags, data: PreparedData) -> Vocabulary:
    if not is_pretrained(flags):
        return data.vocabulary
    return vocabulary_to_train_with(typed(PretrainedSettings, flags), data, {})


def continued(flags: Flags, recipe: str) -> Flags:
    """For a run that starts from a trained model: short, and validated once."""
    flags = scaled(flags, CONTINUED_LENGTH)
    if "max-update" in flags:
        flags["updates-per-epoch"] = flags["max-update"]
    if stated := recipe_section(recipe, "continued"):
        flags |= stated
    elif "lr" in flags:  # at the full rate, the model forgets more than it can learn again
        flags["lr"] = CONTINUED_RATE * float(flags["lr"])
        if "lr-shrink" in flags:
            flags["lr-shrink"] = min(1, flags["lr-shrink"] / CONTINUED_RATE)
    return flags


def with_updates(flags: Flags, updates: int) -> Flags:
    """Its whole schedule at that length, validated only at the end."""
    flags = scaled(flags, updates / flags.get("max-update", updates))
    flags |= dict.fromkeys(("max-update", "updates-per-epoch", "best-after-updates"), updates)
    if "lr-period-updates" in flags:
        flags["warmup-updates"] = min(number(flags, "warmup-updates"), updates - 1)
    return flags


def with_teachers_in_step(flags: Flags) -> Flags:
    """On a short schedule, the teachers must follow quickly or they would stay untrained."""
    most = round(max(0, 1 - TEACHER_SPANS / flags["max-update"]), 3)
    return flags | {"teacher-alpha": min(flags["teacher-alpha"], most)}


def warnings_for(data: PreparedData, recipe: str, flags: Flags, given: Flags) -> list[str]:
    found, whole = [], flags | given
    kind = recipe_section(recipe, "data").get("vocabulary")
    if kind not in (None, data.vocabulary.kind):
        found.append(f"For this recipe's published results, prepare with --vocabulary {kind}.")
    measured = alignment_of(data)
    if whole.get("retrieve-by") in ("text", "adapted") and measured and measured.poor:
        found.append(measured.warning())
    end, planned = number(whole, "max-update"), number(flags, "max-update")
    if 0 < end <= number(whole, "caption-warmup-updates"):
        found.append("--max-update ends within --caption-warmup-updates, before any image is seen.")
    elif "lr-period-updates" in whole and 0 < end < planned:
        found.append(
            f"--max-update stops this run before its schedule of {planned} updates has ended. "
            "For a shorter run that is whole, use --scale."
        )
    if data.held_out and data.hold_out < 0:
        held = len(data.held_out)
        found.append(f"There is no validation set, so {held} paired images are held out.")
    return found


def _allow_lengths(flags: Flags, given: Flags, data: PreparedData, corpus: bool) -> None:
    """Room to write the user's captions whole, unless the recipe itself cuts them."""
    vocabulary = vocabulary_for(flags | given, data)

    def lengths(rows: np.ndarray) -> np.ndarray:
        if vocabulary is data.vocabulary:
            return data.lengths(rows)
        return np.array(list(map(len, vocabulary.encode_all(list(map(data.caption, rows))))), int)

    limit = number(flags | given, "max-caption-length") or math.inf
    longest = lengths(np.arange(data.counts["paired_captions"])).max(initial=0)
    if isinstance(vocabulary, PretrainedVocabulary):
        require_room(vocabulary, data, int(min(longest, limit)))
    if flags.get("max-caption-length"):
        return
    if corpus:
        longest = max(
            longest, np.quantile(lengths(spread(data.unpaired_caption_rows, MEASURED)), 0.99)
        )
    usual, longest = flags.get("decode-max-len", 20), min(longest, limit)
    flags["decode-max-len"] = usual if longest <= usual else math.ceil(1.1 * longest)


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
