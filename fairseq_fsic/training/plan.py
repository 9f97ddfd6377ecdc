"""From a data set, a recipe and the user's flags to a `fairseq-train` command."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fairseq_fsic.errors import InputError
from fairseq_fsic.host import PACKAGE, fairseq_command
from fairseq_fsic.preparation.alignment import alignment_of
from fairseq_fsic.recipes import Flags, recipe_flags
from fairseq_fsic.storage.dataset import PreparedData

log = logging.getLogger(__name__)

# The recipes state their schedules for this many captions, and this many paired ones.
TUNED_ON_CAPTIONS, TUNED_ON_PAIRED = 15_000, 300
_SCHEDULE = (
    *("max-update", "updates-per-epoch", "caption-warmup-updates", "lambda-ramp-updates"),
    *("distill-after-updates", "warmup-updates", "lr-period-updates", "best-after-updates"),
)
# A recipe's flags for a scheduler or an optimiser, and the choices that know each of them.
_KNOWN_TO = {
    "lr-period-updates": ("lr-scheduler", "cosine triangular"),
    "lr-shrink": ("lr-scheduler", "cosine triangular"),
    "warmup-updates": (
        "lr-scheduler",
        "cosine fixed inverse_sqrt polynomial_decay reduce_lr_on_plateau step",
    ),
    **dict.fromkeys(("decay-style", "clip-value", "beta2"), ("optimizer", "fsic_adam")),
}
_ALWAYS: Flags = {
    "task": "few_shot_caption",
    "criterion": "self_distillation",
    "optimizer": "fsic_adam",
    "no-epoch-checkpoints": True,
    "log-format": "json",
    "log-interval": 10,
}


@dataclass(frozen=True)
class Plan:
    data: Path
    run: Path
    recipe: Flags
    overrides: Flags

    @property
    def flags(self) -> Flags:
        places = {"save-dir": self.run, "tensorboard-logdir": self.run / "tensorboard"}
        foreign = {
            flag
            for flag, (part, choices) in _KNOWN_TO.items()
            if part in self.overrides and self.overrides[part] not in choices.split()
        }
        recipe = {flag: value for flag, value in self.recipe.items() if flag not in foreign}
        return {"user-dir": PACKAGE} | _ALWAYS | recipe | places | self.overrides

    def number(self, flag: str, default: int = 0) -> int:
        try:
            return int(self.flags.get(flag, default))
        except ValueError:
            raise InputError(f"--{flag} is {self.flags[flag]!r}, not a whole number") from None

    def scaled(self, factor: float) -> "Plan":
        """The recipe's schedule, longer or shorter in all its parts."""
        schedule = {
            key: math.ceil(round(self.recipe[key] * factor, 6))
            for key in _SCHEDULE
            if key in self.recipe
        }
        return replace(self, recipe=self.recipe | schedule)

    def command(self) -> list[str]:
        words = [*fairseq_command("train"), str(self.data)]
        for name, value in self.flags.items():
            if value is True:
                words.append(f"--{name}")
            elif value is not False:
                words += [f"--{name}", str(value)]
        return words


def parse_flags(words: Sequence[str]) -> Flags:
    flags: Flags = {}
    name = None
    for word in words:
        if word.startswith("--") or word == "-a":
            name, equals, value = ("--arch" if word == "-a" else word)[2:].partition("=")
            flags[name] = value if equals else True
        elif name and flags[name] is True:
            flags[name] = word
        else:
            raise InputError(f"unexpected argument {word!r}")
    return flags


def choose_recipe(data: PreparedData) -> tuple[str, str]:
    """A recipe, and the reason for it."""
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
) -> Plan:
    name, reason = (recipe, "") if recipe else choose_recipe(data)
    plan = Plan(data.path, run, recipe_flags(name), overrides)
    paired, unpaired = data.counts["paired_captions"], data.counts["unpaired_captions"]
    if plan.number("unpaired-caption-batch-size", 1) <= 0:  # the stream is switched off
        unpaired = 0
    images = min(data.counts["unpaired_images"], plan.number("unpaired-image-batch-size", 1))
    flags = recipe_flags(name, overrides.get("arch"), unpaired > 0, images > 0)
    if not recipe:
        # Without unpaired captions, the recipe's schedule is one for the pairs already.
        size = (paired + unpaired) / TUNED_ON_CAPTIONS if unpaired else paired / TUNED_ON_PAIRED
        scale = scale or round(min(max(math.sqrt(size), 0.25), 8), 1)
        share = paired / (paired + unpaired)  # where pairs are much of the data, they count more
        flags["batch-size"] = max(flags["batch-size"], int(12 * share))
        flags["lambda-pairs"] = max(flags["lambda-pairs"], round(share, 1))
        if advise:
            log.info("Recipe %s, as %s; at %g times its length.", name, reason, scale)
    plan = replace(plan, recipe=flags).scaled(scale or 1)
    planned, asked = plan.recipe.get("max-update", 0), plan.number("max-update")
    if "lr-period-updates" in flags and asked > planned > 0:  # its phases lead up to its end
        plan = replace(plan, recipe=flags).scaled(asked / flags["max-update"])
    if advise:
        _advise(data, name, plan)
    return plan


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
    elif not data.counts["valid_images"]:
        log.warning(
            "There are too few pairs to hold any out, so validation uses the training pairs."
        )
    if len(data.split("valid").rows) == 1:
        log.warning("CIDEr is 0 for one validation image, so the last checkpoint will be the best.")
