"""What a spreadsheet does to a cell that nobody has touched. None of it is a correction."""

import re
import unicodedata
from collections import Counter
from decimal import ROUND_DOWN, ROUND_HALF_UP, Context, Decimal
from difflib import SequenceMatcher
from itertools import product

from fairseq_fsic.common.entries import MISSING
from fairseq_fsic.text.words import tidy

# In the languages of western Europe.
_TRUTHS = ("true wahr vrai verdadero vero waar verdadeiro", "false falsch faux falso onwaar")
_MONTHS = (
    *("jan|jän|ene|gen", "f[eé][bv]", "m[aä]r|mr[zt]", "a[pvb]r", "ma[yig]|mei", "jun|juin|giu"),
    *("jul|juil|lug", "aug|ao[uû]|ago", "se[pt]", "o[cktu]t", "nov", "d[eéi][cz]"),
)
_NUMBER = re.compile(r"([+-]?)[$€£]? ?(\d[\d.,\s]*|[.,]\d+)(e[+-]?\d{1,3})? ?([%$€£]?)", re.I)
_DATE_PART = re.compile(r"\d+|[^\W\d]+")
_LONGEST_VALUE = 40  # characters
_KEPT_DIGITS, _SHOWN_DIGITS = 15, 8  # of a number: those that Excel keeps, and the fewest it saves


def corrected(written: str, read: str) -> str:
    """What the person means a cell to be, which was `written` and has come back as `read`."""
    if read == written or tidy(read) == tidy(written):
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
    if re.match(r"0\d", new):  # only a person adds those zeros
        return False
    for before, after in product(_values(old), _values(new)):
        roundings = [Context(_KEPT_DIGITS, ROUND_DOWN), Context(_KEPT_DIGITS, ROUND_HALF_UP)]
        if (digits := len(after.as_tuple().digits)) >= _SHOWN_DIGITS or "e" in new:
            roundings.append(Context(digits, ROUND_HALF_UP))
        if after in (before, *(one.plus(before) for one in roundings)):
            return True
    return False


def _values(text: str) -> list[Decimal]:
    """With a point for decimals, and with a comma."""
    if not (found := _NUMBER.fullmatch(text)):
        return []
    sign, digits, exponent, unit = (part or "" for part in found.groups())
    values = []
    for thousands, decimal in (",.", ".,"):
        spelled = rf"(\d*|\d{{1,3}}([{thousands}\s]\d{{3}})+)([{decimal}]\d*)?"
        if re.fullmatch(spelled, digits.strip()):
            plain = re.sub(rf"[{thousands}\s]", "", digits).replace(decimal, ".")
            value = Decimal(f"{sign}{plain}{exponent}")
            values.append(value / 100 if unit == "%" else value)
    return values


def _is_same_date(old: str, new: str) -> bool:
    """1-2 becomes "01. Feb" or 01.02.2027, and 2025-03-04 becomes 3/4/25."""
    before, after = _date_parts(old), _date_parts(new)
    if len(before) < 2 or len(after) < 2 or (_values(new) and _values(old)):
        return False
    if _pattern(old) == _pattern(new):  # so the order of its parts matters too
        return before == after
    if old.count(":") > new.count(":") > 0:  # the seconds are not shown
        before = _date_parts(re.sub(r"(:\d+):\d+", r"\1", old))
    if "pm" in new and "pm" not in old and ":" in new:
        after = _date_parts(re.sub(r"(?<![:\d])\d+(?=:)", lambda h: f"{int(h[0]) % 12 + 12}", new))
    elif "am" in new and "am" not in old:
        after = _date_parts(re.sub(r"(?<![:\d])12(?=:)", "0", new))
    # It may drop midnight. It may add midnight, and either the first of the month or this year.
    lost, added = Counter(before) - Counter(after), Counter(after) - Counter(before)
    parts = [part for part in added.elements() if part]
    may_get_year = len(before) == 2 and not re.search(r"\d{4}|:", old)
    return not any(lost) and (parts in ([], [1]) or (len(parts) == 1 and may_get_year))


def _pattern(date: str) -> str:
    """Where its year and its other numbers stand."""
    return re.sub(r"\d+", "n", re.sub(r"\d{4}", "y", date))


def _date_parts(text: str) -> list[int]:
    """Its numbers, with a month's name as one and a year in two digits. Empty if it is no date."""
    parts = []
    for part in _DATE_PART.findall(text):
        month = next((n for n, names in enumerate(_MONTHS, 1) if re.match(names, part)), None)
        if part.isdecimal() and len(part) <= 4:
            parts.append(int(part) % 100)
        elif month and len(part) <= len("septiembre"):
            parts.append(month)
        elif part not in ("am", "pm", "t", "z"):
            return []
    return parts
