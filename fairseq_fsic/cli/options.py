"""Making a command from its settings."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import MISSING, Field, fields
from pathlib import Path
from typing import Any

import click

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import flag
from fairseq_fsic.settings import Settings

_PATHS: dict[str, dict[str, Any]] = {
    "existing": {"exists": True},
    "file": {"exists": True, "dir_okay": False},
    "folder": {"exists": True, "file_okay": False},
    "new file": {"dir_okay": False},
    "new folder": {"file_okay": False},
    "model": {},  # in a project, it may be a name and no folder
}
JSON = click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON value.")


def command_of(
    kind: type[Settings], *more: click.Option, required: Sequence[str] = ()
) -> Callable[[Callable[..., None]], click.Command]:
    """The function gets each of the options by its field's name. Its docstring is the help."""
    # A command's own options come first, and then those of each group that it shares.
    order = [name for group in kind.__mro__ for name in inspect.get_annotations(group)]
    declared = sorted(
        (one for one in fields(kind) if one.metadata), key=lambda one: order.index(one.name)
    )
    parameters = [*(_parameter(one, one.name in required) for one in declared), *more]
    passes_flags = any(one.name == "flags" for one in fields(kind))
    if passes_flags:
        parameters.append(
            click.Argument(["flags"], nargs=-1, type=click.UNPROCESSED, callback=_as_flags)
        )

    def decorate(function: Callable[..., None]) -> click.Command:
        settings = {"ignore_unknown_options": passes_flags}
        return click.Command(function.__name__, settings, function, parameters, function.__doc__)

    return decorate


def _parameter(declared: Field[Any], required: bool) -> click.Parameter:
    own, default = declared.metadata, declared.default
    required, kind = required or default is MISSING, _type_of(own["kind"])
    if name := own["argument"]:
        count = -1 if own["several"] else 1
        return click.Argument([declared.name], required, type=kind, nargs=count, metavar=name)
    name = own["flag"] or flag(declared.name)
    if own["kind"] is bool and own["flag"]:  # it turns the setting off
        return click.Option(
            [name, declared.name],
            is_flag=True,
            callback=lambda _, __, given: not given,
            help=own["help"],
        )
    if own["kind"] is bool:
        spelling = f"{name}/--no-{name[2:]}" if default else name
        return click.Option([spelling], is_flag=True, default=default, help=own["help"])
    usual: dict[str, Any] = {} if required or default in (None, "", ()) else {"default": default}
    return click.Option(
        [name, declared.name],
        type=kind,
        required=required,
        multiple=own["several"],
        callback=lambda _, __, given: default if given in (None, ()) else given,
        metavar=own["metavar"],
        envvar=own["envvar"],
        show_envvar=bool(own["envvar"]),
        help=own["help"],
        **usual,
    )


def _type_of(kind: Any) -> Any:
    if isinstance(kind, tuple):
        return click.Choice(kind)
    if kind in _PATHS:
        return click.Path(path_type=Path, **_PATHS[kind])
    return float if kind == "number" else kind


def _as_flags(_: click.Context, __: click.Parameter, words: Sequence[str]) -> dict[str, Any]:
    """Those that a command passes on to fairseq-train."""
    flags: dict[str, Any] = {}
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
