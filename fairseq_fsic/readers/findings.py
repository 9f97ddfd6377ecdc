"""What the data check found, so that nothing is left out silently."""

from collections import defaultdict

from fairseq_fsic.common.errors import InputError

SHOWN = 5
DRAFTS = "drafts that nobody changed or accepted, left out (--accept-drafts)"
MISFIT = "rows that do not fit the header, left out"
CUT = "captions that a bare comma may have cut, left out"


class Findings:
    def __init__(self) -> None:
        self.items: dict[str, list[str]] = defaultdict(list)
        self.remarks: dict[str, list[str]] = defaultdict(list)

    def remark(self, kind: str, item: str) -> None:
        """Something that users should know, though nothing is wrong: `--strict` lets it pass."""
        self.remarks[kind].append(item)

    def add(self, kind: str, item: str) -> None:
        """`kind` says what is wrong and what was done about it; `item` says where."""
        self.items[kind].append(item)

    def refuse_lost_rows(self) -> None:
        """For a table that is written again, which must not lose a row on the way."""
        for where in (*self.items.get(MISFIT, ()), *self.items.get(CUT, ())):
            raise InputError(
                f"{where}: does not fit the header. Put any cell that has a separator in quotes"
            )

    def summary(self) -> list[str]:
        lines = []
        for kind, items in (self.items | self.remarks).items():
            more = f"; and {len(items) - SHOWN} more" if len(items) > SHOWN else ""
            lines.append(f"{kind} ({len(items)}): {'; '.join(items[:SHOWN])}{more}")
        return lines
