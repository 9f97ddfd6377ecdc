"""Do captions name objects that are not there? After CHAIR (Rohrbach et al., EMNLP 2018)."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path, PurePath
from statistics import fmean

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.text.words import words

Phrase = tuple[str, ...]


class Objects:
    """From a JSON file: `words` gives each phrase's object, and `present` each image's objects."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            stored = json.loads(path.read_bytes())
            self.phrases = {tuple(words(text)): kind for text, kind in stored["words"].items()}
            self.present = {name: {*kinds} for name, kinds in stored["present"].items()}
            known = {*self.phrases.values()}
        except (OSError, ValueError, KeyError, AttributeError, TypeError) as error:
            raise InputError(
                f'{path}: must be JSON like {{"words": {{"puppy": "dog"}}, '
                f'"present": {{"a.jpg": ["dog"]}}}}'
            ) from error
        if unknown := set().union(*self.present.values()) - known:
            raise InputError(f"{path}: has no word for the object {min(map(str, unknown))!r}")
        self.longest = max(map(len, self.phrases), default=1)

    def of_image(self, name: str) -> set[str]:
        for key in (name, PurePath(name).name):
            if key in self.present:
                return self.present[key]
        raise InputError(f"{self.path}: does not say which objects {name} has")

    def named_in(self, text: str) -> dict[str, set[str]]:
        """Each object with the words that name it. The longest phrase wins, as in "hot dog"."""
        rest, found = tuple(words(text)), dict[str, set[str]]()
        while rest:
            starts = (rest[:size] for size in range(self.longest, 0, -1))
            phrase = next(filter(self._object, starts), rest[:1])
            if kind := self._object(phrase):
                found.setdefault(kind, set()).update(phrase)
            rest = rest[len(phrase) :]
        return found

    def scores(
        self, names: Sequence[str], captions: Sequence[str], doubtful: Sequence[Collection[str]]
    ) -> dict[str, float]:
        wrong, right = list[list[bool]](), list[list[bool]]()  # is each named object flagged?
        for name, text, doubts in zip(names, captions, doubtful, strict=True):
            present, named = self.of_image(name), self.named_in(text)
            flagged = {kind: not own.isdisjoint(doubts) for kind, own in named.items()}
            wrong.append([flag for kind, flag in flagged.items() if kind not in present])
            right.append([flag for kind, flag in flagged.items() if kind in present])
        found = {
            "wrong_objects": 100 * fmean(map(bool, wrong)),
            "right_objects": fmean(map(len, right)),
        }
        for key, images in (("wrong_flagged", wrong), ("right_flagged", right)):
            if flags := [flag for own in images for flag in own]:
                found[key] = 100 * fmean(flags)
        return found

    def _object(self, phrase: Phrase) -> str | None:
        *start, last = phrase
        plural = last.removesuffix("es") if last.endswith(("ses", "hes", "xes")) else last
        for word in (last, last.removesuffix("s"), plural):
            if kind := self.phrases.get((*start, word)):
                return kind
        return None
