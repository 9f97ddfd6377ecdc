"""Reading a run's log, for its progress and its curves."""

import json
import re
from pathlib import Path
from typing import Any

from fairseq_fsic.common.records import LOGGER

LOG = "train.log"
_RECORD = re.compile(rf"\| INFO \| (train_inner|valid|{LOGGER}) \| (\{{.*\}})$")
KINDS = ("train_inner", "valid", "pseudo_captions")

Stats = dict[str, Any]


def parse_line(line: str) -> tuple[str, Stats] | None:
    """fairseq's "train_inner" or "valid" with its numbers, or an event of ours with its fields."""
    if not (match := _RECORD.search(line.rstrip())):
        return None
    try:
        fields = json.loads(match[2])
        if match[1] == LOGGER:
            return fields.pop("event"), fields
        numbers = {k.removeprefix("valid_"): float(v) for k, v in fields.items() if v is not None}
        return match[1], numbers
    except ValueError:  # a line that a kill cut short
        return None


def read_history(run: Path) -> dict[str, list[Stats]]:
    """By update. Of the updates that a resumed run did twice, the later ones count."""
    history: dict[str, dict[float, Stats]] = {kind: {} for kind in KINDS}
    lines = (run / LOG).read_text("utf-8", "replace").split("\n") if (run / LOG).exists() else []
    for kind, stats in filter(None, map(parse_line, lines)):
        if kind in history:
            history[kind][stats["num_updates"]] = stats
    return {kind: [found[update] for update in sorted(found)] for kind, found in history.items()}
