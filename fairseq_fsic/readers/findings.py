"""What the data check found, so that nothing is left out silently."""

from collections import defaultdict
from collections.abc import Mapping

from fairseq_fsic.common.errors import InputError

SHOWN = 5
DRAFTS = "drafts that nobody changed or accepted, left out (--accept-drafts)"
MISFIT = "rows that do not fit the header, left out"
CUT = "captions that a bare comma may have cut, left out"


def misfit(where: str) -> InputError:
    advice = "Put any cell that has a separator in quotes"
    return InputError(f"{where}: does not fit the header. {advice}")


class Findings:
    def __init__(
        self, items: Mapping[str, list[str]] = {}, remarks: Mapping[str, list[str]] = {}
    ) -> None:
        self.items, self.remarks = defaultdict(list, items), defaultdict(list, remarks)

    def extend(self, other: "Findings") -> None:
        for ours, theirs in ((self.items, other.items), (self.remarks, other.remarks)):
            for kind, items in theirs.items():
                ours[kind] += [item for item in items if item not in {*ours[kind][:SHOWN]}]

    def remark(self, kind: str, item: str) -> None:
        """Something that users should know, though nothing is wrong: `--strict` lets it pass."""
        self.remarks[kind].append(item)

    def add(self, kind: str, item: str) -> None:
        """`kind` says what is wrong and what was done about it; `item` says where."""
        self.items[kind].append(item)

    def refuse_lost_rows(self) -> None:
        """For a table that is written again, which must not lose a row on the way."""
        for where in (*self.items.get(MISFIT, ()), *self.items.get(CUT, ())):
            raise misfit(where)

    def summary(self) -> list[str]:
        lines = []
        for kind, items in (self.items | self.remarks).items():
            more = f"; and {len(items) - SHOWN} more" if len(items) > SHOWN else ""
            lines.append(f"{kind} ({len(items)}): {'; '.join(items[:SHOWN])}{more}")
        return lines
