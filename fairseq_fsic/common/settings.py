"""Dataclass fields that become command-line flags."""

import math
from dataclasses import field, fields
from typing import Any, TypeVar

from fairseq_fsic.common.errors import InputError

T = TypeVar("T")
MOST_BEAM = 1024
DECODE_BATCH = 50  # images
LOOPBACK = "127.0.0.1"
ROUND_MINUTES = 15.0  # the time budget of "Learn" on the review page
SIDECARS = (".txt", ".caption", ".xmp")  # that `caption` writes
PRECISIONS = ("auto", "float32", "bf16")  # of frozen models


def setting(
    default: T,
    help: str,
    *,
    choices: tuple[str, ...] | None = None,
    least: float | None = None,
    most: float | None = None,
) -> T:
    """Declare a field with its help text and the values that `check_settings` accepts."""
    if choices:
        help = f"{help} ({', '.join(choices)})"
    limits = {"choices": choices, "least": least, "most": most}
    return field(default=default, metadata={"help": help, **limits})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_settings(settings: Any) -> None:
    for declared in fields(settings):
        value, limits = getattr(settings, declared.name), declared.metadata
        given = f"{flag(declared.name)} is {value!r}, but must be"
        if isinstance(value, float) and not math.isfinite(value):
            raise InputError(f"{given} a finite number")
        if limits.get("choices") and value not in limits["choices"]:
            raise InputError(f"{given} one of {', '.join(limits['choices'])}")
        if limits.get("least") is not None and not value >= limits["least"]:
            raise InputError(f"{given} at least {limits['least']}")
        if limits.get("most") is not None and not value <= limits["most"]:
            raise InputError(f"{given} at most {limits['most']}")


def read_settings(kind: type[T], source: Any) -> T:
    """Build checked settings from a mapping that may lack some fields and hold others."""
    names = [declared.name for declared in fields(kind)]  # type: ignore[arg-type]
    settings = kind(**{name: source[name] for name in names if name in source})
    check_settings(settings)
    return settings


def listed(names: str) -> list[str]:
    """From "one, other"."""
    return [name.strip() for name in names.split(",") if name.strip()]


OLLAMA = "--tutor http://localhost:11434/v1 --tutor-model qwen3-vl:8b-instruct"  # it does not think
