"""The flags of `fairseq-train`: checking them, scaling them, and spelling out the command."""

import contextlib
import io
import logging
import math
from pathlib import Path
from typing import Any

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.extensions import LABELLERS
from fairseq_fsic.common.host import PACKAGE, fairseq_command, require_fairseq
from fairseq_fsic.common.settings import flag
from fairseq_fsic.common.user_dir import import_user_dir
from fairseq_fsic.training.recipes import Flags

SCHEDULE = (
    *("max-update", "updates-per-epoch", "caption-warmup-updates", "lambda-ramp-updates"),
    *("distill-after-updates", "warmup-updates", "lr-period-updates", "best-after-updates"),
)
# These are for the plan, and never reach fairseq.
PLANNING = ("lesson-images", "lesson-rounds", "lesson-passes", "labeller")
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
    "distributed-world-size": 1,  # or fairseq takes every GPU, which multiplies the batch
}


def number(flags: Flags, name: str, default: int = 0) -> int:
    try:
        return int(flags.get(name, default))
    except ValueError:
        raise InputError(f"--{name} is {flags[name]!r}, not a whole number") from None


def scaled(flags: Flags, factor: float) -> Flags:
    """With the schedule longer or shorter in all its parts."""
    own = (name for name in SCHEDULE if name in flags)
    return flags | {name: math.ceil(round(number(flags, name) * factor, 6)) for name in own}


def overridden(flags: Flags, given: Flags) -> Flags:
    """A cosine schedule leads up to its end, so a later --max-update lengthens all of it."""
    planned, asked = number(flags, "max-update"), number(given, "max-update")
    if "lr-period-updates" in flags and asked > planned > 0:
        flags = scaled(flags, asked / planned)
    foreign = {
        name
        for name, (part, choices) in _KNOWN_TO.items()
        if part in given and given[part] not in choices.split()
    }
    return {name: value for name, value in flags.items() if name not in foreign} | given


def typed(kind: type, flags: Flags) -> dict[str, Any]:
    """The values for a dataclass of settings."""
    given = {name.replace("-", "_"): value for name, value in flags.items()}
    found = {}
    for name, default in vars(kind()).items():
        try:
            found[name] = type(default)(given.get(name, default))
        except ValueError:
            raise InputError(f"{flag(name)} cannot be {given[name]!r}") from None
    return found


def command_words(data: Path, run: Path, flags: Flags) -> list[str]:
    places = {"save-dir": run, "tensorboard-logdir": run / "tensorboard"}
    whole = {"user-dir": PACKAGE} | _ALWAYS | places | flags
    return [*fairseq_command("train"), str(data), *_spelled(whole)]


def refuse_unknown(flags: Flags) -> None:
    """At once, where fairseq would do so only when the slow work before it is done."""
    import_user_dir(flags.get("user-dir"))
    of_labeller = LABELLERS[str(flags["labeller"])].flags if "labeller" in flags else []
    given = {name: value for name, value in flags.items() if name not in (*of_labeller, "user-dir")}
    if not _spelled(given):
        return
    require_fairseq()
    # Without a handler there, importing fairseq would set up the logging of the user's program.
    logging.root.addHandler(placeholder := logging.NullHandler())
    from fairseq import options

    logging.root.removeHandler(placeholder)
    from fairseq_fsic.models.registry import ARCHITECTURES

    unknown = set(given) - set(PLANNING)
    for arch in [given["arch"]] if "arch" in given else ARCHITECTURES:
        if not unknown:
            return
        words = _spelled(_ALWAYS | {"arch": arch, "lr-scheduler": "cosine"} | given)
        complaint = io.StringIO()
        try:
            with contextlib.redirect_stderr(complaint):
                parser = options.get_training_parser()
                _, left = options.parse_args_and_arch(parser, ["data", *words], parse_known=True)
        except SystemExit:
            raise InputError(complaint.getvalue().rpartition("error: ")[2].strip()) from None
        unknown &= {word[2:].partition("=")[0] for word in left}
    if unknown:
        raise InputError(f"there is no option --{min(unknown)}, here or in fairseq-train")


def _spelled(flags: Flags) -> list[str]:
    words = []
    for name, value in flags.items():
        if name in PLANNING or value is False:
            continue
        if value is True:
            words.append(f"--{name}")
        elif str(value).startswith("-"):  # a prompt may start as a flag does
            words.append(f"--{name}={value}")
        else:
            words += [f"--{name}", str(value)]
    return words
