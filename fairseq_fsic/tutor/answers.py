"""Is the text of a field a caption? What the person's examples never have is none of it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.cells import MAX_CAPTION
from fairseq_fsic.text.form import Form, is_json
from fairseq_fsic.text.rules import LOOP, Rules
from fairseq_fsic.text.words import clean, repeats, sentences, tidy, words
from fairseq_fsic.tutor.chat import RefusedError

COPIED = 15  # words; a shorter caption may well suit two images
# A tutor that gives no JSON has no other way to say that it cannot.
_REFUSAL = re.compile(
    r"(?i)\bI(['’]m| am)? (can['’]?t|cannot|won['’]t|will not|must decline|apologi[sz]e|afraid|sorry"
    r"|unable|not able|do(n['’]t| not) see)\b|^(sorry,|as an ai\b|please (provide|upload|share))"
    r"|\bno image\b|^(es tut mir leid|(je suis )?désolé|lo siento|mi dispiace|desculpe|抱歉|申し訳)"
)
_QUOTED = re.compile(r"""["“„«][^"“”«»]*["“”»]""")
_LABEL = re.compile(
    r"(?i)^(\w+( \w+)?|[^\n:]{0,40}\b(caption|description|alt text|tags)[^\n:]{0,25}):\s+"
)
# What a chat puts around a text: emphasis, a fence, a heading, a lead, a quotation, a count.
_WRAPPINGS = [
    re.compile(pattern)
    for pattern in (
        r"\*\*",
        r"(?m)^```.*$",
        r"(?m)^#+ .*$",
        r"\A.{0,200}:\n",
        r"(?m)^> ",
        r" \(\d+ \w+\)\Z",
    )
]
_BULLET = re.compile(r"(?m)^\s*([-*•]|\d+[.)])\s+")
_RUN = re.compile(r"(\S)\1{9}")


class UnusableError(InputError):
    """`advice` is what the tutor is told when it is asked once more."""

    def __init__(self, reason: str, advice: str) -> None:
        super().__init__(reason)
        self.advice = advice


def caption_in(answer: str, rules: Rules, examples: Sequence[str], facts: str = "") -> str:
    """In the examples' form. It may still break one of the user's limits."""

    def is_unheard_of(pattern: re.Pattern[str]) -> bool:
        return not any(map(pattern.search, examples))

    text, form = tidy(answer[:MAX_CAPTION]), rules.form
    if _REFUSAL.search(_QUOTED.sub("", text[:300])) and is_unheard_of(_REFUSAL):
        raise RefusedError(f"the tutor refused it: {clean(text)[:200]}")
    if form.kind == "json":
        text = re.sub(r"\A```\w*\n|\n?```\Z", "", text)
        if not is_json(text) or form.faults(text):
            raise UnusableError(
                "the tutor's answer was not JSON with your keys", "Use the examples' keys."
            )
        return text
    for pattern in filter(is_unheard_of, [*_WRAPPINGS, _LABEL]):
        text = pattern.sub("", text).strip()
    if _QUOTED.fullmatch(text) and not any(map(_QUOTED.fullmatch, examples)):
        text = text[1:-1]
    if form.kind == "tags":
        text = _as_list(text, form, examples)
    if not words(text):
        raise UnusableError("the tutor's answer was empty", "Write it.")
    if examples and "\n" in text and not any("\n" in one for one in examples):
        if form.kind != "paragraph" or _BULLET.search(text):
            raise UnusableError(
                "the tutor's answer had more than the caption", "Give the text alone, on one line."
            )
        text = clean(text)
    _refuse_nonsense(text, form, examples, facts)
    return rules.formed(tidy(text))


def _refuse_nonsense(text: str, form: Form, examples: Sequence[str], facts: str) -> None:
    longest = max((len(words(one)) for one in examples), default=80)
    parts = [part.strip() for part in sentences(text)]
    loops = repeats(text) > max(LOOP, form.alike) + 1 or 2 * len(set(parts)) <= len(parts)
    stutters = _RUN.search(text) and not any(map(_RUN.search, examples))
    if loops or stutters or len(words(text)) > 2 * longest + 10:
        raise UnusableError(
            "the tutor's answer rambled", "Write it once, and no longer than the examples."
        )
    if examples and (scripts := _scripts(text)):
        if scripts.most_common(1)[0][0] not in _scripts("".join([*examples[:200], facts])):
            raise UnusableError(
                "the tutor's answer was in another language", "Write in the examples' language."
            )
    if len(words(text)) >= COPIED and examples.count(text) == 1:
        raise UnusableError(
            "the tutor copied an example", "Describe the last image, not an example."
        )


def _as_list(text: str, form: Form, examples: Sequence[str]) -> str:
    """Bullets, quotes, a last full stop and letter case are no part of a tag."""
    known = {tag.casefold(): tag for one in examples for tag in form.split(one)}
    is_lower = all(tag == tag.lower() for tag in known.values())
    marks = "".join(mark for mark in "\"'[]." if not any(mark in (t[0], t[-1]) for t in known))
    parts = form.split(_BULLET.sub("", text))
    if not any("," in tag for tag in known):
        parts = [tag for part in parts for tag in part.split(",")]
    tags = filter(None, (part.strip(f"{marks} ") for part in parts))
    return form.separator.join(known.get(t.casefold(), t.lower() if is_lower else t) for t in tags)


def _scripts(text: str) -> Counter[str]:
    return Counter(unicodedata.name(letter, "?").split()[0] for letter in text if letter.isalpha())
