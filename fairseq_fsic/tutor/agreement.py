"""What would leave the machine, in words for the user to agree to."""

from collections.abc import Sequence
from pathlib import Path

from fairseq_fsic.data.context import choose_columns, require_columns
from fairseq_fsic.project.drafts import agreed_to
from fairseq_fsic.project.models import Agreement
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.store import EXAMPLES, OPEN
from fairseq_fsic.tutor.address import Address


def propose(
    project: Project, address: Address, folders: Sequence[Path], context: str | None = None
) -> tuple[Agreement, list[str]]:
    """`context` names the columns that it reads. By default those are the short ones."""
    whole = {folder.resolve() for folder in folders or [project.photos]}
    outer = sorted(f for f in whole if not any(other in f.parents for other in whole))
    agreement = Agreement(address.place, address.model, list(map(project.place_of, outer)), [])
    pairs, others = (
        project.entries(
            agreed_to(project, agreement, project.store.items(where, order="place LIMIT 2000"))
        )
        for where in (EXAMPLES, OPEN)
    )
    unread = choose_columns(pairs, others)
    if context is None:
        agreement.columns = [column for column, why in unread.items() if not why]
    else:
        agreement.columns = require_columns(context, pairs + others)
    verb = (
        f"go to {address.name} at {address.place}"
        if address.is_url
        else f"are read by {address.name}, here"
    )
    notes = [f"The images in {' and '.join(map(str, outer))} {verb}, with their captions."]
    if agreement.columns:
        notes.append(
            f"So do these columns: {', '.join(agreement.columns)}. --context '' sends none."
        )
    for column, why in unread.items():
        if column not in agreement.columns:
            notes.append(f"The column {column!r} is not sent: {why or 'as asked'}.")
    return agreement, notes
