"""What a user's package adds besides decoders: terms of the loss, labellers and scorers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import flag, read_settings

F = TypeVar("F", bound=Callable[..., Any])
LISTENERS: list[Callable[[], None]] = []  # called after each registration, so fairseq learns flags


@dataclass
class NoSettings:
    pass


class Extension(NamedTuple):
    function: Callable[..., Any]
    settings: type

    @property
    def flags(self) -> list[str]:
        return [flag(one.name)[2:] for one in fields(self.settings)]

    def bound(self, values: Mapping[str, Any]) -> Callable[..., Any]:
        return partial(self.function, read_settings(self.settings, values))


class Registry(dict[str, Extension]):
    def __init__(self, kind: str) -> None:
        self.kind = kind

    def add(self, name: str, function: F, settings: type) -> F:
        if not is_dataclass(settings):
            raise InputError(f"the settings of the {self.kind} {name!r} must be a dataclass")
        if name in self:
            raise InputError(f"a {self.kind} named {name!r} is already registered")
        self[name] = Extension(function, settings)
        for listener in LISTENERS:
            listener()
        return function

    def __missing__(self, name: str) -> Extension:
        raise InputError(
            f"no {self.kind} is named {name!r}. Import its package first, or give that folder as "
            "--user-dir"
        )


TERMS, LABELLERS, SCORERS = Registry("term"), Registry("labeller"), Registry("scorer")


def register_labeller(name: str, settings: type = NoSettings) -> Callable[[F], F]:
    """Make a function `--labeller NAME`, with a flag for each field of the dataclass `settings`.

    It is called as `function(settings, path, context)` for an uncaptioned image, and returns a
    dictionary from captions to their weights. An empty one leaves the image out.
    """
    return lambda function: LABELLERS.add(name, function, settings)


def register_scorer(name: str, settings: type = NoSettings) -> Callable[[F], F]:
    """Make a function `--scorers NAME`, with a flag for each field of the dataclass `settings`.

    It is called as `function(settings, images, candidates)`, and returns a number for each
    candidate of each image. Reranking gives it as much weight as all the other scorers.
    """
    return lambda function: SCORERS.add(name, function, settings)
