"""What a spreadsheet does to a cell that nobody has touched. None of it is a correction."""

import math
import re
import unicodedata
from collections import Counter
from difflib import SequenceMatcher

from fairseq_fsic.common.entries import MISSING
from fairseq_fsic.text.words import tidy

# In the languages of western Europe.
_TRUTHS = ("true wahr vrai verdadero vero waar verdadeiro", "false falsch faux falso onwaar")
_MONTHS = (
    *("jan|jän|ene|gen", "f[eé][bv]", "m[aä]r|mr[zt]", "a[pvb]r", "ma[yig]|mei", "jun|juin|giu"),
    *("jul|juil|lug", "aug|ao[uû]|ago", "se[pt]", "o[cktu]t", "nov", "d[eéi][cz]"),
)
_NUMBER = re.compile(r"([+-]?)[$€£]? ?(\d[\d.,\s]*|[.,]\d+)(e[+-]?\d+)? ?([%$€£]?)", re.I)
_DATE_PART = re.compile(r"\d+|[^\W\d]+")
_LONGEST_VALUE = 40  # characters


def corrected(written: str, read: str) -> str:
    """What the person means a cell to be, which was `written` and has come back as `read`."""
    if tidy(read) == tidy(written):
        return written
    if not written or not read:
        return read
    read = _with_lost_letters(written, read)
    if read.startswith("#") and read in MISSING:  # it was taken for a formula
        return written
    old, new = written.strip().casefold(), read.strip().casefold()
    if max(len(old), len(new)) <= _LONGEST_VALUE:
        is_same_truth = any({old, new} <= {*names.split()} for names in _TRUTHS)
        if is_same_truth or _is_same_number(old, new) or _is_same_date(old, new):
            return written
    return read


def _with_lost_letters(written: str, read: str) -> str:
    """A save as ANSI puts "?" for each letter outside the code page, or drops its accent."""
    if written.isascii():
        return read
    if re.fullmatch("".join(map(_as_ansi, written)), read):
        return written
    if read.count("?") <= written.count("?"):
        return read
    masked = "".join(
        "?" if not letter.isascii() and letter not in read else letter for letter in written
    )
    mended = list(read)
    for start, at, size in SequenceMatcher(
        None, masked, read, autojunk=False
    ).get_matching_blocks():
        mended[at : at + size] = written[start : start + size]
    return "".join(mended)


def _as_ansi(letter: str) -> str:
    """A pattern for what may become of it."""
    if letter.isascii():
        return re.escape(letter)
    lost = r"\?\??" if ord(letter) > 0xFFFF else r"\?"
    if letter.encode("cp1252", "ignore"):
        return f"(?:{letter}|{lost})"
    is_latin = unicodedata.name(letter, "").startswith("LATIN")
    return f"(?:{letter}|{lost}|[a-zA-Z])" if is_latin else f"(?:{letter}|{lost})"


def _is_same_number(old: str, new: str) -> bool:
    """007 becomes 7, 12.50 becomes 12,5, and a barcode 4,00638E+12 or its first 15 digits."""
    rounded = re.fullmatch(r"-?\d(?:[.,](\d+))?e\+\d+", new)
    tolerance = 10.0 ** -len(rounded[1] or "") if rounded else 1e-14
    return any(math.isclose(a, b, rel_tol=tolerance) for a in _values(old) for b in _values(new))


def _values(text: str) -> list[float]:
    """With a point for decimals, and with a comma."""
    if not (found := _NUMBER.fullmatch(text)):
        return []
    sign, digits, exponent, unit = (part or "" for part in found.groups())
    values = []
    for thousands, decimal in (",.", ".,"):
        spelled = rf"(\d*|\d{{1,3}}([{thousands}\s]\d{{3}})+)([{decimal}]\d*)?"
        if re.fullmatch(spelled, digits.strip()):
            plain = re.sub(rf"[{thousands}\s]", "", digits).replace(decimal, ".")
            values.append(float(f"{sign}{plain}{exponent}") / (100 if unit == "%" else 1))
    return values


def _is_same_date(old: str, new: str) -> bool:
    """1-2 becomes "01. Feb" or 01.02.2027, and 2025-03-04 becomes 3/4/25."""
    before, after = _date_parts(old), _date_parts(new)
    if before.total() < 2 or after.total() < 2 or (_values(new) and _values(old)):
        return False
    if ":" in old and old.count(":") > new.count(":"):  # the seconds are not shown
        before -= _date_parts(re.sub(r".*:\d+:(\d+).*|.*", r"\1", old))
    if "pm" in new and "pm" not in old:
        after += Counter(part + 12 for part in after if part < 12)
    # It may add this year, the first of the month, or midnight.
    return not before - after - Counter([0] * 3)


def _date_parts(text: str) -> Counter[int]:
    """Its numbers, with a month's name as one and a year in two digits. Empty if it is no date."""
    parts = Counter[int]()
    for part in _DATE_PART.findall(text):
        month = next((n for n, names in enumerate(_MONTHS, 1) if re.match(names, part)), None)
        if part.isdecimal() and len(part) <= 4:
            parts[int(part) % 100] += 1
        elif month and len(part) <= len("septiembre"):
            parts[month] += 1
        elif part not in ("am", "pm", "t", "z"):
            return Counter()
    return parts
