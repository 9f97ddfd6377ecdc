from pathlib import Path
from typing import Any

from fairseq_fsic.api.arguments import Place, data_of, model_of, require_positive, take
from fairseq_fsic.api.review_file import is_page, render_review
from fairseq_fsic.api.suggestions import Suggestion, suggestions, untrained_captioner
from fairseq_fsic.captioner import Captioner
from fairseq_fsic.common import outputs
from fairseq_fsic.common.progress import Listener, reporting_to
from fairseq_fsic.common.settings import SUGGESTED
from fairseq_fsic.readers.tables import file_cell, format_table

__all__ = ["Suggestion", "suggest"]


def suggest(
    model: Place | Captioner | None,
    data: Place,
    *,
    count: int = SUGGESTED,
    out: Place | None = None,
    force: bool = False,
    progress: Listener | None = None,
    **decoding: Any,
) -> list[Suggestion]:
    """The unpaired images most worth captioning next. With no model, the pretrained one drafts."""
    require_positive(count=count)
    if out:
        outputs.claim(Path(out), force)
    prepared = data_of(data)
    if model is None:
        captioner = untrained_captioner(**take(decoding, "pretrained_model", "device", "precision"))
    else:
        captioner = model_of(model, **decoding)
    with reporting_to(progress):
        found = suggestions(captioner, prepared, count)
    if out:
        rows = [
            (file_cell(one.name), *[one.drafts[0] if one.drafts else ""] * 2, "") for one in found
        ]
        table = format_table([("image", "caption", "draft", "accepted"), *rows], marked=True)
        outputs.write_output(
            Path(out), render_review(found) if is_page(Path(out)) else table, force
        )
    return found
