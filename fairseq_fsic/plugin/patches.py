"""The changes to fairseq's behaviour that no hook reaches."""

import shutil
import sys
from pathlib import Path
from types import TracebackType
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.file_io import PathManager

from fairseq_fsic.common.atomic import replacing
from fairseq_fsic.common.errors import InputError, printable
from fairseq_fsic.common.records import record

_copy, _save, _report = PathManager.copy, checkpoint_utils.torch_persistent_save, sys.excepthook


def _copy_whole(src_path: str, dst_path: str, overwrite: bool = False) -> bool:
    """fairseq copies over checkpoint_last.pt in place, so a kill would leave half of it."""
    if not PathManager.supports_rename(dst_path):
        return _copy(src_path, dst_path, overwrite)
    with replacing(Path(dst_path)) as draft:
        shutil.copyfile(src_path, draft)
    return True


def _save_whole(obj: Any, filename: str, async_write: bool = False) -> None:
    """After a failed write, fairseq tries again at the end of the same file."""
    if async_write or not PathManager.supports_rename(filename):
        return _save(obj, filename, async_write)
    try:
        with replacing(Path(filename)) as draft, draft.open("wb") as file:
            torch.save(obj, file)
    except RuntimeError as error:  # torch hides a full disk behind an error of its own
        raise (error.__context__ or error) from None


def _report_briefly(
    kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    if not isinstance(error, InputError):
        return _report(kind, error, trace)
    record("error", text=str(error))
    print(printable(f"Error: {error}"), file=sys.stderr)
    sys.exit(2)


PathManager.copy, checkpoint_utils.torch_persistent_save = _copy_whole, _save_whole
if "fairseq_cli" in sys.modules:  # a program of the user's own keeps its tracebacks
    sys.excepthook = _report_briefly
