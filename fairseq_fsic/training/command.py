"""A `fairseq-train` command, from a recipe's flags and the user's."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairseq_fsic import assembly  # noqa: F401 (it registers the pretrained decoder)
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.host import PACKAGE, fairseq_command
from fairseq_fsic.common.settings import flag
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.decoders.registry import ARCHITECTURES, DecoderSettings, traits_of
from fairseq_fsic.decoders.traits import Traits
from fairseq_fsic.training.recipes import Flags

SCHEDULE = (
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
class Command:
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

    @property
    def traits(self) -> Traits:
        return traits_of(self.flags.get("arch"))

    @property
    def settings(self) -> dict[str, Any]:
        """The flags that a decoder may have, as its settings."""
        kind = (
            ARCHITECTURES[name].settings
            if (name := self.flags.get("arch")) in ARCHITECTURES
            else DecoderSettings
        )
        return self.settings_of(kind)

    @property
    def has_tower(self) -> bool:
        return not self.traits.reads_features

    def settings_of(self, kind: type) -> dict[str, Any]:
        return typed(kind, self.flags)

    def view(self, data: PreparedData) -> PreparedData:
        """The data with the tokeniser that this command trains with."""
        traits, settings = self.traits, self.settings
        device, precision = (
            "cpu" if self.flags.get("cpu") else None,
            settings.get("pretrained_precision", "auto"),
        )
        return traits.view(data, traits.vocabulary(settings, data), device, precision)

    def stretched(self) -> "Command":
        """A cosine schedule leads up to its end, so a later --max-update lengthens all of it."""
        planned, asked = self.recipe.get("max-update", 0), self.number("max-update")
        later = "lr-period-updates" in self.recipe and asked > planned > 0
        return self.scaled(asked / planned) if later else self

    def number(self, flag: str, default: int = 0) -> int:
        try:
            return int(self.flags.get(flag, default))
        except ValueError:
            raise InputError(f"--{flag} is {self.flags[flag]!r}, not a whole number") from None

    def scaled(self, factor: float) -> "Command":
        """The recipe's schedule, longer or shorter in all its parts."""
        schedule = {
            key: math.ceil(round(self.recipe[key] * factor, 6))
            for key in SCHEDULE
            if key in self.recipe
        }
        return replace(self, recipe=self.recipe | schedule)

    def words(self) -> list[str]:
        words = [*fairseq_command("train"), str(self.data)]
        for name, value in self.flags.items():
            if name.startswith("lesson-"):  # a recipe's word to the plan
                continue
            if value is True:
                words.append(f"--{name}")
            elif value is not False:
                text = str(value)  # a prompt may start as a flag does
                words += [f"--{name}={text}"] if text.startswith("-") else [f"--{name}", text]
        return words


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
