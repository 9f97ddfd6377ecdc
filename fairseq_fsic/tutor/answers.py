"""Is the text of a field a caption? What the person's examples never have is none of it."""

import re
from collections.abc import Sequence

from fairseq_fsic.common.entries import MISSING
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.cells import MAX_CAPTION
from fairseq_fsic.text.form import Form, is_json
from fairseq_fsic.text.rules import LOOP, Rules
from fairseq_fsic.text.words import clean, repeats, sentences, tidy, words
from fairseq_fsic.tutor.chat import RefusedError
from fairseq_fsic.tutor.languages import is_foreign, is_refusal

COPIED = 15  # words; a shorter caption may well suit two images
FEW_REUSED = 0.9  # distinct ones among the examples, where each image has its own
USUAL_WORDS = 80  # of the longest caption, if there are no examples
_QUOTED = re.compile(r"""["“„«「][^"“”«»「」]*["“”»」]""")
_ENCLOSED = re.compile(rf"{_QUOTED.pattern}|\*[^*]*\*|_[^_]*_|`[^`]*`|['‘][^'‘’]*['’]")
_LABELS = (
    "caption|description|alt.?text|title|tags|keywords|answer|output|response|assistant"
    "|bildunterschrift|beschreibung|légende|descripción|didascalia|legenda|描述|标题"
)
# What a chat puts around a text.
_WRAPPINGS = [
    re.compile(pattern)
    for pattern in (
        r"(?m)^```.*$",  # a fence
        r"(?m)^#+ .*(?=\n)|\A#+ ",  # a heading
        r"\A\*\*[^*\n]{1,40}(:\*\*|\*\*:)",  # a label in bold
        r"\*\*|\A__|__\Z",
        rf"</?(p|b|i|em|strong|{_LABELS})>",
        r"\A(Sure( thing)?|Certainly|Of course|Absolutely|Okay|Great)[!,.] ",
        r"\A.{0,200}[:：]\n",  # a lead on its own line
        rf"(?i)\A(here(['’]s| is| are)\b[^:\n]{{0,40}}({_LABELS})[^:\n]{{0,40}}):",
        rf"(?i)\A((image|photo|suggested|final|short) )?({_LABELS}) ?[:：]",
        r"(?m)^> ",
        r"\A([-*•]|1[.)]) (?=.*\Z)(?!.* (2[.)]|[*•])(\s|\Z))",  # a list of one
        r" [(\[]\d+ (words|characters|chars)[)\]]\Z",
        r"(?<=[.!?])\s+(Let me know|Would you like|I hope this|Hope this)\b.*\Z",
    )
]
# Other signs of chat, for which the tutor is asked again if no example has one of their kind.
_ASIDES = [
    re.compile(pattern)
    for pattern in (
        rf"(?i)\A([^:\n]{{0,30}}\b({_LABELS})( is| would be)?|here(['’]s| it is| you go)[^:\n]*):",
        r"(?i)\A(no )?caption(ing)?\b|\bword count\b|\bfeel free to\b",
        r"\?\Z",
        r"\A[\[\\<]|[\]}>]\Z|\ufffd",
    )
]
_PERSON = re.compile(r"(?i)\b(i|my|me|we|our|you|your)\b")
_SPEAKER = re.compile(
    r"\bI(['’](m|d|ll)| (am|can|cannot|do|don['’]t|will|won['’]t))\b(?! see )"
    r"|\b([Mm]y (guidelines|policy)|your (message|request))\b"
)
_BULLET = re.compile(r"(?m)^[ \t]*([-*•]|\d+[.)])\s+")
_CODE = re.compile(r"""\A[{\[]\s*["'{]""")
_STUTTER = re.compile(r"([^\s\d]{1,3})\1{9}|(\d)\2{19}")


class UnusableError(InputError):
    """`advice` is what the tutor is told when it is asked once more."""

    def __init__(self, reason: str, advice: str) -> None:
        super().__init__(f"the tutor's answer {reason}")
        self.advice = advice


def caption_in(answer: str, rules: Rules, examples: Sequence[str]) -> str:
    """In the examples' form. It may still break one of the user's limits."""

    def is_unheard_of(pattern: re.Pattern[str]) -> bool:
        return not any(map(pattern.search, examples))

    if len(answer) > MAX_CAPTION:
        raise _rambled()
    # A lone surrogate, which JSON can spell, is in no encoding.
    text, form = tidy(answer.encode(errors="ignore").decode()), rules.form
    if form.kind == "json" and is_json(unfenced := re.sub(r"\A```\w*\n|\n?```\Z", "", text)):
        if form.faults(unfenced):
            raise UnusableError("had other keys than your examples", "Use the examples' keys.")
        return unfenced
    for pattern in _WRAPPINGS:
        if pattern.search(text) and is_unheard_of(pattern):
            text = pattern.sub("", text).strip()
    if _ENCLOSED.fullmatch(text) and not any(map(_ENCLOSED.fullmatch, examples)):
        text = text[1:-1]
    if _refuses(text) and not any(map(_refuses, examples)):
        raise RefusedError(f"the tutor refused it: {clean(text)[:200]}")
    if form.kind == "json":
        raise UnusableError("was not JSON", "Give JSON with the examples' keys.")
    if form.kind == "tags":
        text = _as_list(text, form, examples)
    if not words(text) or (text.rstrip(".") in MISSING and text not in examples):
        raise UnusableError("was empty", "Write it.")
    if _CODE.match(text) and examples and is_unheard_of(_CODE):
        raise UnusableError("had other keys than it was asked for", "Give the text alone.")
    text = _without_new_lines(text, form, examples)
    own = _QUOTED.sub("“”", text)
    speaks = _SPEAKER.search(own) and is_unheard_of(_PERSON)
    if examples and (speaks or any(one.search(own) and is_unheard_of(one) for one in _ASIDES)):
        raise UnusableError("had more than a caption", "Give it alone, as the examples are.")
    _refuse_nonsense(text, rules, examples)
    return rules.formed(tidy(text))


def check_language(text: str, examples: Sequence[str], facts: str) -> None:
    """What it quotes, from the image or from its facts, may be in any."""
    known = set(words(facts))
    own = [word for word in words(_QUOTED.sub("", text)) if word not in known]
    if is_foreign(own, examples):
        raise UnusableError("was in another language", "Write in the examples' language.")


def _refuses(text: str) -> bool:
    return is_refusal(_QUOTED.sub("", text[:300]))


def _without_new_lines(text: str, form: Form, examples: Sequence[str]) -> str:
    """The sentences of a paragraph may come on a line each. Any other new line is chat."""
    is_new = [
        mark in text and not any(mark in example for example in examples) for mark in ("\n", "\n\n")
    ]
    if not examples or not any(is_new):
        return text
    if form.kind == "paragraph" and "\n\n" not in text and not _BULLET.search(text):
        return clean(text)
    raise UnusableError("had more than the caption", "Give it alone, laid out as the examples are.")


def _refuse_nonsense(text: str, rules: Rules, examples: Sequence[str]) -> None:
    longest = max((len(words(one)) for one in examples), default=rules.max_words or USUAL_WORDS)
    parts = [part.strip() for part in sentences(text)]
    loops = repeats(text) > max(LOOP, rules.form.alike) + 1 or 2 * len(set(parts)) <= len(parts)
    stutters = _STUTTER.search(text) and not any(map(_STUTTER.search, examples))
    if loops or stutters or len(words(text)) > 2 * longest + 10:
        raise _rambled()
    reuses_captions = len(set(examples)) < FEW_REUSED * len(examples)
    if len(words(text)) >= COPIED and examples.count(text) == 1 and not reuses_captions:
        raise UnusableError("was a copy of an example", "Describe the last image, not an example.")


def _rambled() -> UnusableError:
    return UnusableError("rambled", "Write it once, and no longer than the examples.")


def _as_list(text: str, form: Form, examples: Sequence[str]) -> str:
    """Bullets, quotes, a last full stop and letter case are no part of a tag."""
    known = {tag.casefold(): tag for one in examples for tag in form.split(one)}
    is_lower = all(tag == tag.lower() for tag in known.values())
    ends = {letter for tag in known for letter in (tag[0], tag[-1])}
    debris = "".join(mark for mark in "\"'“”[].#* " if mark not in ends)
    parts = form.split(_BULLET.sub("", text))
    for mark in ",;":
        if not any(mark in tag for tag in known):
            parts = [tag for part in parts for tag in part.split(mark)]
    tags = []
    for tag in filter(None, (part.strip(debris) for part in parts)):
        tags.append(known.get(tag.casefold(), tag.lower() if is_lower else tag))
    return form.separator.join(tags)
