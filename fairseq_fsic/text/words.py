"""The one word tokenisation, for scores and for the paper's vocabulary."""

import unicodedata
from collections import Counter

import regex
import sentencex

NAME = "fsic-words-1"

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_LETTERS = (
    rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED}]][[\p{{L}}\p{{N}}\p{{M}}\u200c\u200d]--[{_UNSPACED}]]*"
)
_WORD = regex.compile(
    rf"{_LETTERS}(?:(?:-|(?<=\d)[.,:](?=\d)){_LETTERS})*"  # t-shirt and 2.5 stay whole
    r"|(?<=[\p{L} ])'s\b"  # as in the Penn Treebank
    r"|[\p{L}\p{N}]\p{M}*",  # in scripts without spaces, each character is a word
    regex.V1,
)
_STOP_WORDS = frozenset(
    """a about above after again all also am an and any are as at be been before being below
    between both but by can could did do does down during each few for from had has have having he
    her here hers him his how i if in into is it its just me more most my no nor not of off on once
    only or other our out over own s same she should so some such than that the their them then
    there these they this those through to too under until up very was we were what when where which
    while who whom why will with would you your""".split()
)


def clean(text: str) -> str:
    """One Unicode form, and single spaces in place of any run of white space."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", " ").split())


def tidy(text: str) -> str:
    """As `clean`, but line breaks and indentation stay. This is the form in which we store text."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    indents = (len(line) - len(line.lstrip(" \t")) for line in lines)
    # Full-width and no-break spaces are typed on purpose.
    bodies = (regex.sub(r"[^\S\p{Zs}]+| |\0", " ", line) for line in lines)
    kept = (
        line[:indent] + regex.sub(" +", " ", body).lstrip(" ")
        for line, indent, body in zip(lines, indents, bodies, strict=True)
    )
    return unicodedata.normalize("NFC", "\n".join(map(str.rstrip, kept)).strip())


def words(text: str) -> list[str]:
    """Lower-cased words without punctuation."""
    text = unicodedata.normalize("NFC", text).replace("\u0130", "i").replace("\u2019", "'")
    return _WORD.findall(text.lower())


def content_words(text: str) -> frozenset[str]:
    """Without English stop words, and without a final "s"."""
    parts = (part for word in words(text) for part in regex.findall(r"\w+", word))
    return frozenset(part.removesuffix("s") for part in parts if part not in _STOP_WORDS)


def word_f1(first: frozenset[str], second: frozenset[str]) -> float:
    """Of two texts' content words, from 0 to 1."""
    return 2 * len(first & second) / (len(first) + len(second) or 1)


def sentences(text: str) -> list[str]:
    """Each with the white space after it, so that they join to the text."""
    found: list[str] = []
    for part in sentencex.segment("en", text):
        if found and not part.strip():
            found[-1] += part
        else:
            found.append(part)
    return found


def repeats(text: str) -> int:
    """How often it has its commonest three words in a row. "very very very" counts twice."""
    spelled = words(text)
    triples = Counter(zip(spelled, spelled[1:], spelled[2:], strict=False))
    return max((count + (a == b == c) for (a, b, c), count in triples.items()), default=0)


def searchable(text: str) -> str:
    """Its words without case or accents, each between spaces."""
    plain = regex.sub(
        r"(?<=[\p{Latin}\p{Greek}\p{Arabic}\p{Hebrew}]\p{Mn}*)\p{Mn}",
        "",
        unicodedata.normalize("NFKD", text.casefold()),
    )
    return f" {' '.join(words(regex.sub(r'[-.:,]', ' ', plain)))} "
