"""What the data check found, so that nothing is left out silently."""

from collections import defaultdict

SHOWN = 5


class Findings:
    def __init__(self) -> None:
        self.items: dict[str, list[str]] = defaultdict(list)

    def add(self, kind: str, item: str) -> None:
        """`kind` says what is wrong and what was done about it; `item` says where."""
        self.items[kind].append(item)

    def summary(self) -> list[str]:
        lines = []
        for kind, items in self.items.items():
            more = f"; and {len(items) - SHOWN} more" if len(items) > SHOWN else ""
            lines.append(f"{kind} ({len(items)}): {'; '.join(items[:SHOWN])}{more}")
        return lines
