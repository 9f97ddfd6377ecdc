"""What fairseq does not check before it resumes."""

from pathlib import Path

from fairseq_fsic.errors import InputError
from fairseq_fsic.host.records import record
from fairseq_fsic.storage.checkpoints import read_checkpoint, updates_done
from fairseq_fsic.storage.dataset import PreparedData
from fairseq_fsic.storage.model_io import ModelIO
from fairseq_fsic.tasks.config import FewShotCaptionConfig


def check_resume(
    cfg: FewShotCaptionConfig, data: PreparedData, shapes: dict[str, tuple[int, ...]]
) -> None:
    """`shapes` are those of the parameters of the model that is about to be trained."""
    default = cfg.restore_file == "checkpoint_last.pt"
    path = Path(cfg.save_dir, cfg.restore_file) if default else Path(cfg.restore_file)
    if not path.is_file():
        if not default:
            raise InputError(f"{path}: there is no such checkpoint to resume from")
        return
    state = read_checkpoint(path)
    try:
        ModelIO.parse(state["task_state"]).require(data)
    except InputError as error:
        raise InputError(f"cannot resume from {path}. {error}") from None
    saved = {name: tuple(tensor.shape) for name, tensor in state["model"].items()}
    if saved.keys() != shapes.keys() or any(
        saved[name] != shape for name, shape in shapes.items() if ".memory." not in name
    ):
        raise InputError(
            f"cannot resume from {path}: it holds another model (--recipe, --arch or their sizes). "
            "Use a new --save-dir"
        )
    if 0 < cfg.max_update <= updates_done(state) and not cfg.reset_optimizer:
        record("note", text=f"{path} already has {updates_done(state)} updates.")
        raise SystemExit(0)  # fairseq would take one more step before it looks
