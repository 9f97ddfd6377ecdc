"""Lets fairseq 0.12.2 import on Python 3.11 and newer, with a current omegaconf.

fairseq fails before it reads `--user-dir`, so the plugin cannot do this. A `.pth` file imports
this module when Python starts; it then idles until fairseq is imported, and changes no file.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_CONFIGS = ("fairseq.dataclass.configs", "fairseq.models.transformer.transformer_config")


def _restore_is_primitive_type() -> None:
    # fairseq replaces this old function for a moment to put a Namespace into a config.
    from omegaconf import _utils

    names = vars(_utils)
    if "is_primitive_type" not in names:
        names["is_primitive_type"] = names["is_primitive_type_annotation"]
        names["is_primitive_type_annotation"] = lambda kind: names["is_primitive_type"](kind)


def _find_installed_plugin(utils: ModuleType) -> None:
    """fairseq takes `--user-dir fairseq_fsic` for a folder, which only a checkout has."""
    plain = utils.import_user_module

    def import_user_module(args: Any) -> None:
        if getattr(args, "user_dir", None) == "fairseq_fsic":
            import_module("fairseq_fsic")
        else:
            plain(args)

    vars(utils)["import_user_module"] = import_user_module


class _Finder:
    @staticmethod
    def find_spec(name: str, path: "list[str] | None", target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in (*_CONFIGS, "fairseq.utils") else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_with_hashable_dataclasses(module: ModuleType) -> None:
            # These modules use dataclasses as defaults, which Python allows only if hashable.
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

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            _find_installed_plugin(module)

        own = execute_with_hashable_dataclasses if name in _CONFIGS else execute_and_patch
        vars(spec.loader)["exec_module"] = own
        return spec


sys.meta_path.insert(0, _Finder)  # type: ignore[arg-type]
