"""What would leave the machine, in words for the user to agree to."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from fairseq_fsic.common.entries import Entry
from fairseq_fsic.data.context import choose_columns, require_columns
from fairseq_fsic.project.drafts import agreed_to
from fairseq_fsic.project.models import Agreement
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.store import EXAMPLES, OPEN
from fairseq_fsic.tutor.address import Address


def propose(
    project: Project, address: Address, folders: Sequence[Path], context: str | None = None
) -> tuple[Agreement, list[str]]:
    """`context` names the columns that it reads.

    By default they are those of an earlier agreement with that tutor, or else the short ones.
    """
    whole = {folder.resolve() for folder in folders or [project.photos]}
    outer = sorted(folder for folder in whole if whole.isdisjoint(folder.parents))
    agreement = Agreement(address.place, address.model, list(map(project.place_of, outer)), [])

    def entries(where: str) -> list[Entry]:
        items = project.store.items(where, order="place LIMIT 2000")
        return project.entries(agreed_to(project, agreement, items))

    pairs, others = entries(EXAMPLES), entries(OPEN)
    objections, known = choose_columns(pairs, others), project.tutor_at(address)
    if context is not None:
        agreement.columns = require_columns(context, pairs + others)
    elif known and known.tutor:
        agreement.columns = known.tutor.columns
    else:
        agreement.columns = [column for column, why in objections.items() if not why]
    if address.is_url:
        verb = f"go to {address.name} at {address.place}"
    else:
        verb = f"are read by {address.name} on this machine"
    notes = [f"The images in {' and '.join(map(str, outer))} {verb}, with their captions."]
    if agreement.columns:
        notes.append(
            f"So do these columns: {', '.join(agreement.columns)}. --context '' sends none."
        )
    sent = {column.casefold() for column in agreement.columns}
    for column, why in objections.items():
        if column.casefold() not in sent:
            wider = shlex.quote(",".join([*agreement.columns, column]))
            notes.append(f"The column {column!r} is not sent: {why or f'--context {wider} would'}.")
    return agreement, notes
