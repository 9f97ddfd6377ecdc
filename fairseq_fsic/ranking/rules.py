"""What a caption must be like: the form of the examples, and what the user asks for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.form import ENDS, Form, is_json, joins
from fairseq_fsic.common.words import repeats, sentences, tidy, words

LOOP = 3  # times the same three words in one sentence
_STUTTER = re.compile(r"\b([^\W\d]+)(?: \1\b){2,}")  # one word, three times or more
_JSON_PART = re.compile(r'"(?:[^"\\]|\\.)*"|[][{}]|[\w.+-]+')


@dataclass(frozen=True)
class Rules:
    form: Form = Form()  # noqa: RUF009 (it is frozen)
    max_words: int | None = None
    starts_with: str = ""
    avoid: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.max_words is not None and self.max_words < 1:
            raise InputError(f"--max-words is {self.max_words}, but must be at least 1")
        if self.max_words and self.form.kind == "json":
            raise InputError("--max-words would break this model's captions, which are JSON")
        if (
            self.starts_with
            and self.form.kind == "json"
            and self.starts_with.strip()[:1] not in "{["
        ):
            raise InputError("--starts-with would break this model's captions, which are JSON")
        for part in (self.opening, *self.form.fixed_parts):
            if self._avoided(part) != part.strip() and self.avoid:
                raise InputError(f"every caption has {part!r}, which --avoid forbids")

    @staticmethod
    def listed(avoid: str | Sequence[str]) -> tuple[str, ...]:
        """From "man, woman"."""
        return tuple(
            filter(None, map(str.strip, avoid.split(",") if isinstance(avoid, str) else avoid))
        )

    @property
    def opening(self) -> str:
        """The examples' own opening comes first, unless the user's repeats it."""
        own, asked = self.form.opening, self.starts_with.strip()
        return asked if asked.startswith(own) else f"{own} {asked}".strip()

    def holds(self, text: str) -> bool:
        """Is it right as it stands? Such candidates are preferred to mended ones."""
        # Ranking by CIDEr needs no such rule, as it does not reward a repeat.
        looping = not self.form.is_even and self.form.is_repetitive(text)
        return self.mend(text) == text and self.form.has_its_sentence(text) and not looping

    def mend(self, text: str) -> str:
        form = self.form
        text = self._avoided(text)
        if form.kind == "json":
            return text if is_json(text) else _closed_json(text)
        if words(text)[: len(words(self.opening))] != words(self.opening) or not text.startswith(
            self.opening
        ):
            text = f"{self.opening} {text}"
        if form.kind == "tags":
            return self._tags(text)
        if form.kind == "paragraph" or form.ending or form.fixed or self.max_words:
            text = self._prose(text)
        return text

    def _avoided(self, text: str) -> str:
        for word in self.avoid:
            spaced = len(words(word)) == len(word.split())  # or its script has no spaces
            pattern = rf" ?(?<!\w){re.escape(word)}(?!\w)" if spaced else re.escape(word)
            text = re.sub(pattern, "", text, flags=re.IGNORECASE).strip()
        return text

    def _tags(self, text: str) -> str:
        form, found = self.form, [*dict.fromkeys(self.form.split(text))]
        first, last = found[: len(form.split(self.opening))], form.split(form.ending)
        tags = [tag for tag in found if tag not in first + last]
        tags = [tag for tag in tags if tag in form.tags or not form.closed]
        tags = sorted(tags) if form.sorted_tags else tags
        while tags and len(words(" ".join(first + tags + last))) > (self.max_words or 10**9):
            tags.pop()
        return form.separator.join(first + tags + last)

    def _prose(self, text: str) -> str:
        form, ending = self.form, self.form.ending
        joined = bool(ending) and joins(ending)
        body, there, rest = text.partition(ending) if ending else (text, "", "")
        gap = body[len(body.rstrip()) :] if there else " " * (ending[:1] not in ",;:")
        if (
            there and not joined and not form.has_its_sentence(body)
        ):  # it was made to write that late
            body += rest.partition(ending)[0].lstrip()
        fixed = [sentence for _, sentence in form.fixed]
        parts = _without_loops(sentences(body.rstrip()))
        if parts[1:] and form.punctuated and not joined and not parts[-1].rstrip().endswith(ENDS):
            parts.pop()  # it stops in mid-sentence
        closing = [i for i, part in enumerate(parts) if i and part.startswith(form.last_opening)]
        kept = {parts[closing[0]]} if form.last_opening and closing else set()
        if kept and not form.after_last:
            parts = parts[: closing[0] + 1]
        elif kept and closing[0] == len(parts) - 1:
            parts.insert(max(1, len(parts) - 1 - form.after_last), f"{parts.pop().rstrip()} ")
        for place, sentence in form.fixed:
            if sentence not in map(str.strip, parts):
                parts[-1:] = [f"{part.rstrip()} " for part in parts[-1:]]
                parts.insert(place, f"{sentence} ")
        room = (self.max_words or 10**9) - len(words(ending))
        while parts[1:] and len(words("".join(parts))) > room:
            free = [
                i for i, p in enumerate(parts) if i and p not in kept and p.strip() not in fixed
            ]
            parts.pop(free[-1] if free else -1)
        body = _first_words("".join(parts).rstrip(), room)
        return tidy((body.rstrip(".!") if joined else body) + (gap + ending if ending else ""))


def _without_loops(parts: list[str]) -> list[str]:
    """Each sentence once, and only up to one that goes round in circles."""
    kept: dict[tuple[str, ...], str] = {}
    for part in (_STUTTER.sub(r"\1", part) for part in parts):
        if kept and repeats(part) >= LOOP:
            break
        kept.setdefault(tuple(words(part)) or (str(len(kept)),), part)
    return list(kept.values())


def _first_words(text: str, count: int) -> str:
    """For a single sentence that is too long."""
    while len(words(text)) > max(1, count):
        text = (text.rpartition(" ")[0] or text[:-1]).rstrip(" ,;:")
    return text


def _closed_json(text: str) -> str:
    """Its longest start that is valid once its brackets are closed."""
    closers, best = "", "[]" if text.startswith("[") else "{}"
    for part in _JSON_PART.finditer(text):
        closers = {"{": "}", "[": "]"}.get(part[0], "") + closers[part[0] in ("}", "]") :]
        if is_json(closed := text[: part.end()] + closers):
            best = closed
    return best
