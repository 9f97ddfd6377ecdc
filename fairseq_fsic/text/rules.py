"""What a caption must be like: the fixed parts of the examples, and the user's limits.

No sentence is ever cut, and no word is taken out of one. Whoever writes a caption that cannot keep
a limit is asked again.
"""

import re
from dataclasses import dataclass, field

from json_repair import repair_json

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.text.form import ENDS, Form, is_json, joins
from fairseq_fsic.text.words import repeats, sentences, tidy, words

LOOP = 3  # times the same three words in one sentence


@dataclass(frozen=True)
class Rules:
    form: Form = field(default_factory=Form)
    max_words: int | None = None
    max_chars: int | None = None
    starts_with: str = ""
    avoid: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.form.kind == "json" and self.max_words:
            raise InputError("--max-words would break this model's captions, which are JSON")
        if self.form.kind == "json" and self.starts_with.strip()[:1] not in "{[":
            raise InputError("--starts-with would break this model's captions, which are JSON")
        for part in (self.opening, self.form.ending):
            if self.avoided_in(part):
                raise InputError(f"every caption has {part!r}, which --avoid forbids")

    @property
    def opening(self) -> str:
        """The examples' own opening comes first, unless the user's repeats it."""
        own, asked = self.form.opening, self.starts_with.strip()
        return asked if asked.startswith(own) else f"{own} {asked}".strip()

    def formed(self, text: str) -> str:
        """With the fixed parts, each tag and each sentence once, and no unfinished sentence."""
        form = self.form
        if form.kind == "json":
            return text if is_json(text) else str(repair_json(text, ensure_ascii=False)) or text
        if form.kind == "tags":
            return self.list_of(form.split(self._opened(text)))
        if form.tail:
            head, tags = form.tail.split(text)
            return form.tail.join(self._prose(self._opened(head)), tags)
        return self._prose(self._opened(text))

    def broken(self, text: str) -> str:
        """The limit that it breaks, in words for whoever wrote it. Empty if there is none."""
        if self.max_words and (count := len(words(text))) > self.max_words:
            return f"it has {count} words, and may have at most {self.max_words}"
        if self.max_chars and len(text) > self.max_chars:
            return f"it has {len(text)} characters, and may have at most {self.max_chars}"
        if word := self.avoided_in(text):
            return f"it has the word {word!r}, which must never be written"
        if unknown := self._unknown_tags(text):
            return f"it has the tag {unknown[0]!r}, which is not among those in use"
        return ""

    def demands(self) -> list[str]:
        """The user's limits, in words for whoever writes a caption."""
        found = {
            f"has at most {self.max_words} words": self.max_words,
            f"has at most {self.max_chars} characters": self.max_chars,
            f"starts with {self.opening!r}": self.starts_with,
            f"never has the words {', '.join(self.avoid)}": self.avoid,
        }
        return [demand for demand, holds in found.items() if holds]

    def shortened(self, text: str) -> str:
        """Without the whole tags or sentences that break a limit. It may still break one."""
        form = self.form
        if form.kind == "json" or not self.broken(text):
            return text
        if form.kind == "tags":
            unknown = self._unknown_tags(text)
            tags = [t for t in self._free_tags(text) if t not in unknown and not self.avoided_in(t)]
            while tags[1:] and self.broken(self.list_of(tags)):
                tags.pop()
            return self.list_of(tags) if tags else text
        if form.tail:
            head, tags = form.tail.split(text)
            tags = [tag for tag in tags if not self.avoided_in(tag)]
            while tags[1:] and self.broken(form.tail.join(head, tags)):
                tags.pop()
            return form.tail.join(head, tags)
        first, *rest = sentences(text)
        rest = [part for part in rest if not self.avoided_in(part)]
        while rest and self.broken(self._prose("".join([first, *rest]))):
            free = [part for part in rest if not self.due_in(part)]
            rest.remove((free or rest)[-1])
        return self._prose("".join([first, *rest]))

    def due_in(self, sentence: str) -> set[str]:
        """Those of its phrases that every example has, and their ending if it ends so."""
        found = {phrase for phrase in self.form.shape.phrases if phrase in sentence}
        if self.form.ending and sentence.rstrip().endswith(self.form.ending):
            found.add(self.form.ending)
        return found

    def avoided_in(self, text: str) -> str:
        for word in self.avoid:
            spaced = len(words(word)) == len(word.split())  # or its script has no spaces
            pattern = rf"(?<!\w){re.escape(word)}(?!\w)" if spaced else re.escape(word)
            if re.search(pattern, text, re.IGNORECASE):
                return word
        return ""

    def list_of(self, tags: list[str]) -> str:
        """Between the tags that every list begins and ends with, and in the examples' order."""
        form = self.form
        first, last = form.split(self.opening), form.split(form.ending)
        if first and tags and tags[0].startswith(f"{first[-1]} "):  # a trigger inside the first tag
            first[-1] = tags[0]
        own = [tag for tag in dict.fromkeys(tags) if tag not in first + last]
        return form.separator.join([*first, *(sorted(own) if form.sorted_tags else own), *last])

    def _free_tags(self, text: str) -> list[str]:
        fixed = self.form.split(self.opening) + self.form.split(self.form.ending)
        return [tag for tag in self.form.split(text) if tag not in fixed]

    def _unknown_tags(self, text: str) -> list[str]:
        if not self.form.closed:
            return []
        return [tag for tag in self._free_tags(text) if tag not in self.form.tags]

    def _opened(self, text: str) -> str:
        """The opening as the examples spell it, in place of any other spelling."""
        opening = self.opening
        wanted = words(opening)
        if text.startswith(opening) and words(text)[: len(wanted)] == wanted:
            return text
        respelled = r"\W*" + r"\W+".join(map(re.escape, wanted)) + r"\b[,:;.]?"
        if wanted and (found := re.match(respelled, text, re.IGNORECASE)):
            return opening + text[found.end() :]
        return f"{opening} {text}"

    def _prose(self, text: str) -> str:
        form, ending = self.form, self.form.ending
        if form.kind != "paragraph" and not ending:
            return text
        joined = bool(ending) and joins(ending)
        body, found, _ = text.partition(ending) if ending else (text, "", "")
        gap = "" if ending[:1] in ",;:" else " "
        if found:
            gap = body[len(body.rstrip()) :]
        parts = _without_loops(sentences(body.rstrip()))
        if parts[1:] and form.punctuated and not joined and not parts[-1].rstrip().endswith(ENDS):
            parts.pop()  # it stops in mid-sentence
        body = "".join(parts).rstrip()
        return tidy((body.rstrip(".!") if joined else body) + (gap + ending if ending else ""))


def _without_loops(parts: list[str]) -> list[str]:
    """Each sentence once, and only up to one that goes round in circles."""
    kept: dict[tuple[str, ...], str] = {}
    for part in parts:
        if kept and repeats(part) >= LOOP:
            break
        kept.setdefault(tuple(words(part)) or (str(len(kept)),), part)
    return list(kept.values())
