"""fairseq saves only after it has validated. Our runs also save before, and every few minutes."""

import functools
import time
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils
from fairseq.file_io import PathManager
from fairseq.trainer import Trainer

SECONDS = 120  # of training between checkpoints, at most

_get_train_iterator, _train_step = Trainer.get_train_iterator, Trainer.train_step
_save_checkpoint = checkpoint_utils.save_checkpoint


def _is_ours(trainer: Trainer) -> bool:
    return hasattr(trainer.task, "validates")


def _remember_iterator(trainer: Trainer, *rest: Any, **more: Any) -> Any:
    trainer.fsic_iterator = _get_train_iterator(trainer, *rest, **more)
    vars(trainer).setdefault("fsic_saved_at", time.monotonic())
    if _is_ours(trainer) and not trainer.task.validates:
        trainer.cfg.dataset.disable_validation = True
    return trainer.fsic_iterator


def _step_and_save(trainer: Trainer, *rest: Any, **more: Any) -> Any:
    logs = _train_step(trainer, *rest, **more)
    if _is_ours(trainer) and trainer.is_data_parallel_master:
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
checkpoint_utils.save_checkpoint = _save_also_as_best
