"""Importing the package that a user names, as fairseq's `--user-dir` does."""

import os
import sys
from importlib import import_module
from pathlib import Path

from fairseq_fsic.common.errors import InputError


def import_user_dir(folder: str | os.PathLike[str] | None) -> None:
    if folder:
        path = Path(folder).resolve()
        if path.name in sys.modules:
            return
        if not path.exists():
            raise InputError(f"--user-dir {folder}: does not exist")
        sys.path.insert(0, str(path.parent))
        import_module(path.name)
