"""Telling a refusal, and an answer in another language, by their words.

A record has a place to say that the tutor cannot. The patterns are for one that does not use it.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from fairseq_fsic.text.words import words

_CLAUSE = r"(^|\n|[.!?,;:] |\b(but|and|so|as|that) )"
_TASK = re.compile(
    r"(?i)\b(image|picture|photo|caption|request|content|descri|help|assist|identif|compl"
    r"|provide|generat|process|see\b|do (that|this|so)\b|able to)"
)
# A caption does not speak of its writer, nor to its reader, about the task.
_ASIDE = re.compile(
    rf"{_CLAUSE}([Uu]nfortunately |[Ss]orry )?[Ii](['’](m|d|ll)| am| can| could| do| must| will"
    r"| won| would| need| have (to|no)| refuse| decline)(?! see (?!no\b))"
    r"|\b([Pp]lease|[Cc](an|ould) you) (provide|upload|share|attach|send|try)"
    r"|\byou (haven['’]t|have not|didn['’]t|did not|forgot)"
)
_REFUSAL = re.compile(
    rf"(?i){_CLAUSE}(as an ai\b|as an? ([\w-]+ ){{1,2}}model, i\b|i apologi[sz]e|my apologies"
    r"|i(['’]m| am) (so |very )?(sorry|afraid)[,.]|sorry(, (but|i|that|this|no)\b|[.!]?$)"
    r"|(unable to|cannot|can['’]t) (process|describe|caption|generate|provide|assist|comply)\b"
    r"|no (image|picture|photo) (was|is|has been|provided|attached))"
    r"|there is no (image|picture|photo) (attached|provided|in your|to )"
    r"|(image|picture) (did not|didn['’]t|failed to|could not be) "
    r"(load|upload|come through|process)"
    r"|^(this|the) \w+ (cannot|can['’]t|could not) be (described|captioned|processed|analy[sz]ed)"
    r"|(violates?|against) (\w+ ){1,3}(guidelines|polic(y|ies))|^this request\b"
    r"|tut mir leid|\b(ich kann|kann ich)\b.{0,60}\b(nicht|keine?n?)\b|ich sehe kein"
    r"|je suis désolé|je ne (peux|suis|vois) |lo siento|\bno puedo|mi dispiace|\bnon posso"
    r"|\bnão (posso|consigo)|\b(ik kan|kan ik)\b.{0,60}\b(niet|geen)\b|\bnie mogę|\bне могу"
    r"|\b(kan j[ae]g|j[ae]g kan)\b.{0,20}\b(inte|ikke)\b"
    r"|抱歉|对不起|對不起|我[无無]法|我不能|申し訳|(説明|お手伝い|対応|生成)(することは|は)?できません|죄송"
)
_FUNCTION_WORDS = {
    "English": "a an the and of in on at with is are to by from its",
    "German": "der die das den dem des ein eine einer einem einen und in im an auf mit ist vor",
    "French": "le la les un une des du de et en dans sur avec est sont au",
    "Spanish": "el la los las un una de del y en con sobre es está a al por",
    "Italian": "il la le un una di del della e in su sul con è a da",
    "Portuguese": "o a os as um uma de do da e em no na com sobre está",
    "Dutch": "de het een van en in op met is zijn aan voor",
}
LEAST_WORDS = 6  # fewer may be a name, such as Place de la Concorde
LEAST_SHARE = 0.2  # of the examples' letters, for a script to be one of theirs


def is_refusal(text: str) -> bool:
    return bool(_REFUSAL.search(text) or (_ASIDE.search(text) and _TASK.search(text)))


def is_foreign(spelled: Sequence[str], examples: Sequence[str]) -> bool:
    """Are these words in another script than the examples, or plainly in another language?"""
    some = [words(example) for example in examples[:200]]
    usual = [word for example in some for word in example]
    if not (scripts := _scripts(spelled)) or not (known := _scripts(usual)):
        return False
    script = scripts.most_common(1)[0][0]
    mains = {found.most_common(1)[0][0] for found in map(_scripts, some) if found}
    if script not in mains and known[script] < LEAST_SHARE * known.total():
        return True
    language, count = _languages(usual).most_common(1)[0]
    if len(spelled) < LEAST_WORDS or count < 0.1 * len(usual):  # theirs is none of these
        return False
    found = _languages(set(spelled))
    best = found.most_common(1)[0][0]
    is_theirs_too = any(_languages(one)[best] >= _languages(one)[language] + 2 for one in some)
    return found[best] >= found[language] + 2 and not is_theirs_too


def _languages(spelled: Iterable[str]) -> Counter[str]:
    counts = Counter(spelled)
    return Counter(
        {name: sum(counts[w] for w in own.split()) for name, own in _FUNCTION_WORDS.items()}
    )


def _scripts(spelled: Iterable[str]) -> Counter[str]:
    """Japanese mixes three, which count as one."""
    letters = (letter for word in spelled for letter in word if letter.isalpha())
    names = (unicodedata.name(letter, "?").split()[0] for letter in letters)
    return Counter("CJK" if name.startswith(("HIRAGANA", "KATAKANA")) else name for name in names)
