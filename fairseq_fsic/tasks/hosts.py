"""Training on several hosts, which need no common disk. Only the first writes checkpoints."""

from pathlib import Path

from torch import distributed

from fairseq_fsic.common.atomic import write_bytes, write_text
from fairseq_fsic.common.digests import sampled_digest
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.ranks import Ranks
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.tasks.config import FewShotCaptionConfig


def agree_across_hosts(cfg: FewShotCaptionConfig, data: PreparedData) -> None:
    """Every process must have the same data, and resume from the first one's checkpoint."""
    if not distributed.is_initialized():
        return
    ranks = Ranks(distributed.get_rank(), distributed.get_world_size())
    inputs = [
        data.manifest["inputs"][kind] for kind in ("images or captions", "corpus or vocabulary")
    ]
    ranks.require_same(inputs, f"{data.path} differs between the hosts. Copy it to all of them")
    is_usual = cfg.restore_file == "checkpoint_last.pt"
    share_checkpoint(
        Path(cfg.save_dir, cfg.restore_file) if is_usual else Path(cfg.restore_file), ranks
    )


def share_checkpoint(path: Path, ranks: Ranks) -> None:
    note = path.with_name(f".{path.name}.copy")  # the digest of the copy that came here last
    own = sampled_digest([path]) if path.is_file() else None
    is_free = own is None or (note.is_file() and note.read_text() == own)
    found = ranks.gather((own, is_free))
    wanted = found[0][0]
    for rank, (digest, may_replace) in enumerate(found):
        if digest != wanted and not (wanted and may_replace):
            raise InputError(
                f"the host of rank {rank} has a {path} that the first host lacks. Copy it there "
                "to resume from it, or else remove it"
            )
    if all(digest == wanted for digest, _ in found):
        return
    content = [None if ranks.own else path.read_bytes()]
    distributed.broadcast_object_list(content)
    if own != wanted and content[0]:
        write_text(note, str(wanted))
        write_bytes(path, content[0])
