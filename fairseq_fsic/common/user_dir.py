"""Importing the package that a user names, as fairseq's `--user-dir` does."""

import os
import sys
from importlib import import_module
from pathlib import Path


def import_user_dir(folder: str | os.PathLike[str] | None) -> None:
    if folder:
        path = Path(folder).resolve()
        sys.path.insert(0, str(path.parent))
        import_module(path.name)
