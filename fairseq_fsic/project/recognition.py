"""Knowing a row of the user's own table again, or a sidecar. They have no keys to go by.

A row keeps meaning the photograph that it first meant, even when another file has since got that
name, unless the table has been given the new names too.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property

from fairseq_fsic.project.items import Item, Photo
from fairseq_fsic.project.merging import Snapshot
from fairseq_fsic.readers.folders import stem_of
from fairseq_fsic.readers.listings import Record
from fairseq_fsic.text.words import words

ALIKE = 0.5  # the likeness from which a row is an edit of another, and not a new text


@dataclass(eq=False)
class Said:
    said: Snapshot
    photo: Photo | None

    @cached_property
    def wording(self) -> tuple[str, ...]:
        """The same whether a sidecar is read as lines or as a whole."""
        return tuple(sorted(words(" ".join(self.said.content))))


@dataclass(eq=False)
class Link(Said):
    """A row as it was last read, and the item that it means."""

    item: Item
    gone: bool = False  # the source then lacked this row
    astray: bool = False  # its name was not its photograph's any more

    @classmethod
    def to(cls, item: Item, said: Snapshot, gone: bool = False, astray: bool = False) -> "Link":
        return cls(said, item.photo, item, gone, astray)


@dataclass(eq=False)
class Line(Said):
    """A row as the source has it now. Its photograph is the one whose file has that name today."""

    record: Record
    link: Link | None = None


Key = Callable[[Said], Hashable]


class Recognition:
    def __init__(self, lines: list[Line], links: list[Link], is_table: bool) -> None:
        self.lines, self.is_table = lines, is_table
        self.free = dict.fromkeys(sorted(links, key=lambda link: (link.astray, link.gone)))
        present = [link for link in links if not link.gone]
        self.of_name, self.of_photo = _by(self._name, present), _by(_photo, present)

    def run(self, is_known: Callable[[Line], bool]) -> list[Link]:
        """Give each line its link, by ever weaker evidence. It returns the links that are left.

        `is_known` tells whether a line only says what the project has for that file already.
        """
        first, second = (_photo, self._name) if self.has_new_names else (self._name, _photo)
        self._pair_same(lambda one: (first(one), *one.said.columns.items()), is_empty_too=True)
        self._pair_same(first)
        self._pair_same(second)
        self._pair_moved()
        edited = [line for line in self.lines if not line.link and not is_known(line)]
        self._pair_edited(edited, [first, second], ALIKE)
        self._pair_edited([line for line in edited if not self._is_for_new_picture(line)], [first])
        without_file = [line for line in self.lines if not line.photo]
        self._pair_edited(without_file, [self._name])
        self._pair_edited(without_file, [_last_name], ALIKE)
        self._pair_edited(self.lines, [_photo])
        return list(self.free)

    def _name(self, one: Said) -> Hashable:
        """x.txt stays the same file when x.png gives way to x.jpg."""
        return one.said.image if self.is_table else stem_of(one.said.image)

    @cached_property
    def has_new_names(self) -> bool:
        """By the rows whose name has two meanings: which of the two does each resemble?"""
        votes = Counter[bool]()
        for line in self.lines:
            then, now = self.of_name[self._name(line)], self.of_photo[_photo(line)]
            if then != now:
                old, new = _best_fit(line, then), _best_fit(line, now)
                if old != new:
                    votes[new > old] += 1
        return votes[True] > votes[False]

    def _is_for_new_picture(self, line: Line) -> bool:
        """Another picture has replaced its image, and the row has been written anew for it."""
        replaced = [link.item.photo.id for link in self.of_name[self._name(line)]]
        return bool(line.photo and line.photo.maybe in replaced)

    def _pair_same(self, key: Key, is_empty_too: bool = False) -> None:
        waiting = _by(lambda link: (key(link), link.wording), self.free)
        for line in self.lines:
            if not line.link and (line.wording or is_empty_too):
                rivals = waiting[key(line), line.wording]
                # A row that is there, and is given words that it once had, is being edited.
                if not (rivals and rivals[0].gone and self._is_in_place(line)):
                    self._take(line, rivals)

    def _is_in_place(self, line: Line) -> bool:
        """Its name has the meaning that it had, and no other row has taken its link."""
        links = self.of_name[self._name(line)]
        return any(link.photo is line.photo and link in self.free for link in links)

    def _pair_moved(self) -> None:
        """After two renamings, only the words are left to go by."""
        waiting = _by(lambda link: link.wording, self.free)
        for line in self.lines:
            rivals = waiting[line.wording] if line.wording and not line.link else []
            if all(link.item is rivals[0].item for link in rivals):
                moved = (link for link in rivals if link in self.free)
                self._take(line, [link for link in moved if self._has_moved(link, line)])

    def _has_moved(self, link: Link, line: Line) -> bool:
        """Where no file has, it is the person who has given these words to another image."""
        if not line.photo:  # its image has gone since the row got this name
            is_last_name = _last_name(link) == _last_name(line)
            return is_last_name or (link.item.photo.missing and self.has_new_names)
        if link.astray:
            return not self.is_table
        if link.gone or link.item.photo.missing:
            return False
        if any(one.photo is not line.photo for one in self.of_name[self._name(line)]):
            return True
        return not self.is_table and stem_of(link.item.name) != self._name(link)

    def _pair_edited(self, lines: list[Line], keys: list[Key], least: float = 0) -> None:
        present = [link for link in self.free if not link.gone]
        indexes = [(key, _by(key, present)) for key in keys]
        offers = [
            (link.said.likeness(line.said), line, link)
            for key, links in indexes
            for line in lines
            if not line.link
            for link in links[key(line)]
        ]
        for likeness, line, link in sorted(offers, key=lambda offer: -offer[0]):
            if likeness >= least and not line.link and link in self.free:
                self._take(line, [link])

    def _take(self, line: Line, rivals: list[Link]) -> None:
        if rivals:
            line.link = rivals.pop(0)
            del self.free[line.link]


def _photo(one: Said) -> Hashable:
    return id(one.photo)


def _last_name(one: Said) -> Hashable:
    return stem_of(one.photo.name if one.photo else one.said.image)


def _by(key: Key, links: Iterable[Link]) -> dict[Hashable, list[Link]]:
    found = defaultdict(list)
    for link in links:
        found[key(link)].append(link)
    return found


def _best_fit(line: Line, links: list[Link]) -> tuple[float, int]:
    """By its words, and if those are all new, by its other cells, such as an article's number."""
    cells, fits = {cell for cell in line.said.columns.items() if cell[1]}, [(0.0, 0)]
    for link in links:
        likeness = link.said.likeness(line.said)
        fits.append((likeness if likeness >= ALIKE else 0, len(cells & link.said.columns.items())))
    return max(fits)
