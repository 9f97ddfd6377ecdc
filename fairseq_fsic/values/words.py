"""The one word tokenisation, for scores and for the paper's vocabulary."""

import unicodedata

import regex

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


def clean(text: str) -> str:
    """One Unicode form, and single spaces in place of any run of white space."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", " ").split())


def tidy(text: str) -> str:
    """As `clean`, but line breaks and indentation stay. This is the form in which we store text."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    indents = (len(line) - len(line.lstrip(" \t")) for line in lines)
    kept = (line[:indent] + clean(line) for line, indent in zip(lines, indents, strict=True))
    return "\n".join(map(str.rstrip, kept)).strip()


def words(text: str) -> list[str]:
    """Lower-cased words without punctuation."""
    text = unicodedata.normalize("NFC", text).replace("\u0130", "i").replace("\u2019", "'")
    return _WORD.findall(text.lower())
