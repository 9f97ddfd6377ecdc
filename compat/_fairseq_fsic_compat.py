"""Lets fairseq 0.12.2 import on Python 3.11 and newer, with a current omegaconf and torch.

fairseq fails before it reads `--user-dir`, so the plugin cannot do this. A `.pth` file imports
this module when Python starts; it then idles until fairseq is imported, and changes no file.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

Execute = Callable[[ModuleType], None]
_CONFIGS = ("fairseq.dataclass.configs", "fairseq.models.transformer.transformer_config")


def _restore_is_primitive_type() -> None:
    # fairseq replaces this old function for a moment to put a Namespace into a config.
    from omegaconf import _utils

    names = vars(_utils)
    if "is_primitive_type" not in names:
        names["is_primitive_type"] = names["is_primitive_type_annotation"]
        names["is_primitive_type_annotation"] = lambda kind: names["is_primitive_type"](kind)


def _with_hashable_dataclasses(execute: Execute, module: ModuleType) -> None:
    """These modules use dataclasses as defaults, which Python allows only if they are hashable."""
    import dataclasses

    plain = dataclasses.dataclass

    def hashable(cls: "type | None" = None, **options: bool) -> object:
        # Modules that these two import keep this function, so it must pass them by.
        if cls is not None and cls.__module__ in _CONFIGS:
            options["unsafe_hash"] = True
        return plain(**options) if cls is None else plain(**options)(cls)

    vars(dataclasses)["dataclass"] = hashable
    try:
        execute(module)
    finally:
        vars(dataclasses)["dataclass"] = plain
    _restore_is_primitive_type()


def _without_torchscript(execute: Execute, module: ModuleType) -> None:
    """It compiles five helpers with `torch.jit.script`, which newer releases of torch lack."""
    names = vars(import_module("torch.jit"))
    if "script" in names:
        execute(module)
        return
    names["script"] = lambda function: function
    try:
        execute(module)
    finally:
        del names["script"]


def _finding_installed_plugin(execute: Execute, utils: ModuleType) -> None:
    """fairseq takes `--user-dir fairseq_fsic` for a folder, which only a checkout has."""
    execute(utils)
    plain = utils.import_user_module

    def import_user_module(args: Any) -> None:
        if getattr(args, "user_dir", None) == "fairseq_fsic":
            import_module("fairseq_fsic")
        else:
            plain(args)

    vars(utils)["import_user_module"] = import_user_module


def _knowing_unions(execute: Execute, utils: ModuleType) -> None:
    """fairseq tells an Optional by its text, which in Python 3.14 became `int | None`."""
    from typing import get_args

    execute(utils)
    plain = utils.interpret_dc_type

    def interpret_dc_type(kind: Any) -> Any:
        return get_args(kind)[0] if str(kind).endswith(" | None") else plain(kind)

    vars(utils)["interpret_dc_type"] = interpret_dc_type


def _with_lazy_help(execute: Execute, utils: ModuleType) -> None:
    """One of Hydra's help texts is no string, which argparse refuses from Python 3.14 on."""
    from argparse import ArgumentParser
    from unittest.mock import patch

    execute(utils)
    unchecked = patch.object(ArgumentParser, "_check_help", lambda *_: None, create=True)
    vars(utils)["get_args_parser"] = unchecked(utils.get_args_parser)


_REPAIRS = {
    **dict.fromkeys(_CONFIGS, _with_hashable_dataclasses),
    "fairseq.models.model_utils": _without_torchscript,
    "fairseq.utils": _finding_installed_plugin,
}
if sys.version_info >= (3, 14):
    _REPAIRS["fairseq.dataclass.utils"] = _knowing_unions
    _REPAIRS["hydra._internal.utils"] = _with_lazy_help


class _Finder:
    @staticmethod
    def find_spec(name: str, path: "list[str] | None", target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _REPAIRS else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module
        vars(spec.loader)["exec_module"] = lambda module: _REPAIRS[name](execute, module)
        return spec


sys.meta_path.insert(0, _Finder)  # type: ignore[arg-type]
