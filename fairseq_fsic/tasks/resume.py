"""What fairseq does not check before it resumes."""

import atexit
import json
import math
import shlex
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

from torch import distributed, nn

from fairseq_fsic import upgrade
from fairseq_fsic.common.atomic import write_bytes, write_json
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.locks import locked
from fairseq_fsic.common.records import record
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.models.checkpoint import read_checkpoint, updates_done
from fairseq_fsic.models.model_io import ModelIO, with_vocabulary
from fairseq_fsic.tasks.config import FewShotCaptionConfig

DATA_RECORD = "trained-on.json"
_SIZED_BY_DATA = (".memory.", ".familiarity.")
_HELD = ExitStack()  # the run's lock, until the process ends
atexit.register(_HELD.close)


def restore_path(cfg: FewShotCaptionConfig) -> Path | None:
    if cfg.restore_file == "checkpoint_last.pt":
        return path if (path := Path(cfg.save_dir, cfg.restore_file)).is_file() else None
    if not Path(cfg.restore_file).is_file():
        raise InputError(f"{cfg.restore_file}: there is no such checkpoint to resume from")
    return Path(cfg.restore_file)


def check_resume(
    cfg: FewShotCaptionConfig, data: PreparedData, model: nn.Module, validates: bool
) -> list[float]:
    """It returns the paired losses so far, and ends the process if nothing is left to do."""
    if _is_first():
        _HELD.close()
        _HELD.enter_context(locked(Path(cfg.save_dir, ".fairseq.lock"), Path(cfg.save_dir)))
    path = restore_path(cfg)
    if path is None:
        return []
    state = read_checkpoint(path)
    try:
        ModelIO.parse(with_vocabulary(state["task_state"], data.vocabulary)).require(data)
    except InputError as error:
        raise InputError(f"cannot resume from {path}. {error}. {_advice(path)}") from None
    saved, built = (
        {name: w.shape for name, w in weights.items() if not any(s in name for s in _SIZED_BY_DATA)}
        | {"reranks": "core.memory.keys" in weights}
        for weights in (upgrade.weights(state["model"], False, "core."), model.state_dict())
    )
    if saved != built:
        raise InputError(
            f"cannot resume from {path}: it holds another model (--recipe, --arch or their sizes). "
            "Use a new --save-dir"
        )
    losses = [] if cfg.reset_optimizer else state["task_state"]["paired_losses"]
    finished = 0 < cfg.max_update <= updates_done(state) and not cfg.reset_optimizer
    finished = finished or has_fitted(losses, cfg, data)
    if differences := _differences(path, state["cfg"]["task"]["data"], data):
        found = f"{path} was trained on other data than {data.path} ({differences})"
        if finished:
            raise InputError(f"{found}, and has no updates left to make. {_advice(path)}")
        record("note", text=f"{found}. It continues on the new data.")
    if finished:
        if not validates and _is_first():  # a kill may have come before this copy
            write_bytes(Path(cfg.save_dir, "checkpoint_best.pt"), path.read_bytes())
        record("note", text=f"{path} already has {updates_done(state)} updates.")
        raise SystemExit(0)  # fairseq would take one more step before it checks --max-update
    return losses


def _advice(path: Path) -> str:
    flag = shlex.join(["--finetune-from-model", str(path)])
    return f"To learn the new data, use a new --save-dir, with or without {flag}"


def _summary(data: PreparedData) -> dict[str, object]:
    digests = {
        kind: data.manifest["inputs"][kind]
        for kind in ("images or captions", "corpus or vocabulary")
    }
    return digests | data.counts


def _is_first() -> bool:
    return not distributed.is_initialized() or distributed.get_rank() == 0


def record_data(cfg: FewShotCaptionConfig, data: PreparedData) -> None:
    if _is_first():
        write_json(Path(cfg.save_dir, DATA_RECORD), _summary(data))


def _differences(checkpoint: Path, old_place: str, data: PreparedData) -> str:
    if (kept := checkpoint.with_name(DATA_RECORD)).exists():
        before = json.loads(kept.read_bytes())
    elif Path(old_place, "dataset.json").exists():
        before = _summary(PreparedData(old_place))
    else:
        return ""
    changed = {kind: now for kind, now in _summary(data).items() if before.get(kind) != now}
    counts = [
        f"{before[k]} {k.replace('_', ' ')}, not {now}"
        for k, now in changed.items()
        if k in data.counts
    ]
    return "; ".join(counts or [f"other {kind}" for kind in changed])


def has_fitted(losses: list[float], cfg: FewShotCaptionConfig, data: PreparedData) -> bool:
    """Has the loss of the latest pass over the pairs fallen far enough below that of the first?"""
    if not (cfg.stop_at_fit and losses):
        return False
    world = distributed.get_world_size() if distributed.is_initialized() else 1
    in_an_update = (cfg.batch_size or 1) * cfg.update_freq[0] * world
    one_pass = math.ceil(len(data.split("train").rows) / in_an_update)
    first, latest = losses[:one_pass], losses[one_pass:][-one_pass:]
    return len(latest) == one_pass and fmean(latest) <= cfg.stop_at_fit * fmean(first)
