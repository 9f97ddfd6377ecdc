"""A `fairseq-train` command, from a recipe's flags and the user's."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from fairseq_fsic.errors import InputError
from fairseq_fsic.host import PACKAGE, fairseq_command
from fairseq_fsic.recipes import Flags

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
    "distributed-world-size": 1,  # or fairseq takes every GPU, which multiplies the batch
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
    for name, value in flags.items():
        if re.fullmatch(r"[+-]?(nan|inf|infinity)", str(value).lower()):
            raise InputError(f"--{name} is {value}, but must be a finite number")
    return flags


def __getattr__(name: str) -> Any:
    """These were here in version 0.1."""
    if moved := {"make_plan": "make_plan", "choose_recipe": "small_recipe"}.get(name):
        return getattr(import_module("fairseq_fsic.training.fitting"), moved)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
