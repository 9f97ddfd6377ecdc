"""Reading fairseq's log."""

import json
import re
from pathlib import Path

LOG = "train.log"
_STATS = re.compile(r"\| INFO \| (train_inner|valid) \| (\{.*\})$")

Stats = dict[str, float]


def parse_line(line: str) -> tuple[str, Stats] | None:
    """("train_inner" or "valid", its numbers), if the line has any."""
    if not (match := _STATS.search(line.rstrip())):
        return None
    try:
        stats = json.loads(match[2]).items()
        return match[1], {k.removeprefix("valid_"): float(v) for k, v in stats if v is not None}
    except ValueError:  # a line that a kill cut short
        return None


def read_history(run: Path) -> dict[str, list[Stats]]:
    """By update. Of the updates that a resumed run did twice, the later ones count."""
    history: dict[str, dict[float, Stats]] = {"train_inner": {}, "valid": {}}
    lines = (run / LOG).read_text("utf-8", "replace").split("\n") if (run / LOG).exists() else []
    for kind, stats in filter(None, map(parse_line, lines)):
        history[kind][stats["num_updates"]] = stats
    return {kind: [found[update] for update in sorted(found)] for kind, found in history.items()}
