"""Reading the records in a run's log."""

import json
import re
from pathlib import Path
from typing import Any

from fairseq_fsic.common.records import LOGGER
from fairseq_fsic.metrics.intervals import Interval
from fairseq_fsic.metrics.measures import MEASURES, Measure

LOG = "train.log"
_RECORD = re.compile(rf"\| INFO \| (train_inner|valid|{LOGGER}) \| (\{{.*\}})$")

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
    history: dict[str, dict[float, Stats]] = {"train_inner": {}, "valid": {}}
    lines = (run / LOG).read_text("utf-8", "replace").split("\n") if (run / LOG).exists() else []
    for kind, stats in filter(None, map(parse_line, lines)):
        if kind in history:
            history[kind][stats["num_updates"]] = stats
    return {kind: [found[update] for update in sorted(found)] for kind, found in history.items()}


def kept_validation(run: Path) -> Stats | None:
    """The validation of the run's best checkpoint."""
    found = [
        one
        for one in read_history(run)["valid"]
        if all(one.get(m.key, 0) >= one.get(f"best_{m.key}", 0) for m in MEASURES)
    ]
    return found[-1] if found else None


def score_of(stats: Stats, measure: Measure) -> Interval | None:
    """An earlier release's log has only CIDEr, and perhaps no interval."""
    if (key := measure.key) not in stats:
        return None
    mean: float = stats[key]
    return Interval(mean, stats.get(f"{key}_low", mean), stats.get(f"{key}_high", mean))
