"""From the decoding options to a captioner."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_fsic.cli.options import take
from fairseq_fsic.host.user_dir import import_user_dir

if TYPE_CHECKING:
    from fairseq_fsic.captioner import Captioner


def take_captioner(model: Path, given: dict[str, Any]) -> "Captioner":
    from fairseq_fsic.captioner import Captioner

    import_user_dir(given.pop("user_dir"))
    decoding = take(
        given, "device", "beam", "lenpen", "members", "precision", "encoder", "pretrained_model"
    )
    return Captioner.load(model, rerank=not given.pop("no_rerank"), **decoding)
