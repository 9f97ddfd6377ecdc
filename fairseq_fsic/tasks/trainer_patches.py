"""The changes to fairseq's behaviour that no hook reaches."""

import functools
import shutil
import sys
import time
from pathlib import Path
from types import TracebackType
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.file_io import PathManager
from fairseq.trainer import Trainer

from fairseq_fsic.common.atomic import replacing
from fairseq_fsic.common.errors import InputError, printable
from fairseq_fsic.common.records import record
from fairseq_fsic.tasks.command_line import refuse_unsupported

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
    sys.stderr.write(printable(f"Error: {error}\n"))  # fairseq silences `print` on other ranks
    sys.exit(2)


PathManager.copy, checkpoint_utils.torch_persistent_save = _copy_whole, _save_whole
if "fairseq_cli" in sys.modules:  # a program of the user's own keeps its tracebacks
    sys.excepthook = _report_briefly


SECONDS = 120  # of training between checkpoints, at most

_get_train_iterator, _train_step = Trainer.get_train_iterator, Trainer.train_step
_start, _save_checkpoint = Trainer.__init__, checkpoint_utils.save_checkpoint


def _is_ours(trainer: Trainer) -> bool:
    return hasattr(trainer.task, "validates")


def _checked_start(trainer: Trainer, cfg: Any, task: Any, *rest: Any, **more: Any) -> None:
    """fairseq-hydra-train has no command line on which this could be checked."""
    if hasattr(task, "validates"):
        groups = "common dataset distributed_training optimization checkpoint ema".split()
        refuse_unsupported({name: v for g in groups for name, v in cfg[g].items()}, trains=True)
    _start(trainer, cfg, task, *rest, **more)


def _remember_iterator(trainer: Trainer, *rest: Any, **more: Any) -> Any:
    trainer.fsic_iterator = _get_train_iterator(trainer, *rest, **more)
    vars(trainer).setdefault("fsic_saved_at", time.monotonic())
    if _is_ours(trainer) and not trainer.task.validates:
        trainer.cfg.dataset.disable_validation = True
    return trainer.fsic_iterator


def _step_and_save(trainer: Trainer, *rest: Any, **more: Any) -> Any:
    logs = _train_step(trainer, *rest, **more)
    if _is_ours(trainer) and trainer.task.monitor.has_fitted:
        done = trainer.cfg.optimization.max_update = trainer.get_num_updates()
        record("note", text=f"The examples fit after {done} updates.")
    elif _is_ours(trainer) and trainer.is_data_parallel_master:
        task, done = trainer.task, trainer.get_num_updates()
        left = min(-done % task.settings.updates_per_epoch, (task.cfg.max_update or 2**62) - done)
        # One update before a validation, so that a resumed run makes that update and validates.
        late = left > 0 and time.monotonic() - trainer.fsic_saved_at > SECONDS
        if late or (left == 1 and task.validates):
            checkpoint_utils.save_checkpoint(
                trainer.cfg.checkpoint, trainer, trainer.fsic_iterator, None
            )
    return logs


@functools.wraps(_save_checkpoint)
def _save_also_as_best(cfg: Any, trainer: Trainer, *rest: Any) -> None:
    """With no images to validate on, the latest model is the best one."""
    last, best = (Path(cfg.save_dir, f"checkpoint_{name}.pt") for name in ("last", "best"))
    unjudged = _is_ours(trainer) and not trainer.task.validates and trainer.is_data_parallel_master
    if unjudged and last.exists():
        best.unlink(missing_ok=True)  # or a kill before the copy would leave an older model in use
    _save_checkpoint(cfg, trainer, *rest)
    trainer.fsic_saved_at = time.monotonic()
    if unjudged and last.exists():
        PathManager.copy(str(last), str(best), overwrite=True)


Trainer.get_train_iterator, Trainer.train_step = _remember_iterator, _step_and_save
Trainer.__init__, checkpoint_utils.save_checkpoint = _checked_start, _save_also_as_best
