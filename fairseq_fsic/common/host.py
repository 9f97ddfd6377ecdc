"""Finding fairseq, and registering the plugin with it. This file never imports fairseq."""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from fairseq_fsic.common.errors import InputError

PACKAGE = Path(__file__).resolve().parents[1]
_REGISTERING = (
    "tasks.trainer_patches",
    "tasks.optimizer",
    "models.fairseq_model",
    "criterions.extra_terms",
    "tasks.few_shot_caption",
)
_IMPORTING_FAIRSEQ = tuple(
    f"fairseq_fsic.{start}"
    for start in ("tasks.", "criterions.", "models.fairseq_model", "common.fairseq_flags")
)


def fairseq_is_loaded() -> bool:
    return hasattr(sys.modules.get("fairseq"), "tasks")


def register_with_fairseq() -> None:
    """Now, or once fairseq is imported: its `--user-dir` skips a package that is loaded."""
    if fairseq_is_loaded():
        for module in _REGISTERING:
            import_module(f"fairseq_fsic.{module}")
    else:
        sys.meta_path.insert(0, _AfterFairseq())


class _AfterFairseq:
    """Registers once fairseq has loaded, and so has any module of ours that was importing it."""

    loading = 0

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        is_watched = name == "fairseq" or name.startswith(_IMPORTING_FAIRSEQ)
        spec = PathFinder.find_spec(name, path) if is_watched else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            self.loading += 1
            try:
                execute(module)
            finally:
                self.loading -= 1
            if not self.loading and fairseq_is_loaded():
                sys.meta_path.remove(self)
                register_with_fairseq()

        vars(spec.loader)["exec_module"] = execute_and_register
        return spec


def require_fairseq() -> None:
    if find_spec("fairseq") is None:
        install = f"{shlex.quote(sys.executable)} -m pip install --no-deps fairseq==0.12.2"
        if not shutil.which("c++"):  # it then builds without the parts that we do not use
            install = f"READTHEDOCS=1 {install}"
        raise InputError(f"fairseq is not installed. Install it with:\n  {install}")


def fairseq_command(tool: str) -> list[str]:
    """`fairseq-train` or `fairseq-generate` of this very Python, whatever PATH holds."""
    require_fairseq()
    script = Path(sys.executable).with_name(f"fairseq-{tool}")
    return [str(script)] if script.exists() else [sys.executable, "-m", f"fairseq_cli.{tool}"]


def ensemble_parts(path: Path) -> list[Path]:
    """The models of a:b, as fairseq's --path spells an ensemble. None for a single model."""
    parts = [Path(part) for part in str(path).split(os.pathsep) if part]
    return parts if len(parts) > 1 and not path.exists() else []
