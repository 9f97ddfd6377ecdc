"""How far to trust a caption. A model invents other things each time that it is asked."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import regex

from fairseq_fsic.common.form import Form
from fairseq_fsic.common.words import content_words, sentences, words

LEAST_TEXTS = 4
SUPPORT, SUPPORT_IF_EVEN = 0.2, 0.4  # short sentences have more in common
SUPPORT_FOR_FACTS = 0.75  # numbers, materials and names, which a reader takes for facts
SUPPORT_FOR_SENTENCES, SUPPORT_FOR_TAGS = 0.4, 0.3  # below which they are dropped
_FACTS = frozenset(
    """two three four five six seven eight nine ten eleven twelve dozen twenty hundred thousand
    acrylic aluminium aluminum bamboo brass bronze ceramic chrome copper cotton granite iron leather
    linen mahogany marble nylon oak pine plastic polyester porcelain rattan silk steel suede teak
    velvet walnut wool""".split()
)
_NAME = regex.compile(r"(?<=[\p{L},] )\p{Lu}[\w-]+")


class Support:
    """For each word, the share of an image's candidates that have it."""

    def __init__(self, texts: Sequence[str], votes: Sequence[float], form: Form, facts: str = ""):
        """`facts` is the image's context, whose words are never doubted."""
        self.can_tell = len(votes) >= LEAST_TEXTS
        self.least = SUPPORT_IF_EVEN if form.is_even else SUPPORT
        self.shares = defaultdict[str, float](float)
        for text, vote in zip(texts, votes, strict=True):
            for word in content_words(text):
                self.shares[word] += vote / sum(votes)
        self.form, self.fixed = form, content_words(" ".join(form.fixed_parts))
        self.shares.update(dict.fromkeys(content_words(facts) | self.fixed, 1))

    def confidence(self, text: str) -> float | None:
        """The mean support of its words, but for those that every caption must have."""
        own = [min(1.0, self.shares[word]) for word in content_words(text) - self.fixed]
        return round(fmean(own or [0]), 4) if self.can_tell else None

    def without_unsupported(self, text: str) -> str:
        """A shorter true caption beats a longer false one. It is never left empty."""
        return self._supported_tags(text) if self.form.kind == "tags" else self._supported(text)

    def _supported_tags(self, text: str) -> str:
        tags = self.form.split(text)
        least = {
            tag: min(self.shares[word] for word in own)
            for tag in tags
            if (own := content_words(tag) - self.fixed) and self.can_tell
        }
        bar = min(SUPPORT_FOR_TAGS, max(least.values(), default=0))
        return self.form.separator.join(tag for tag in tags if least.get(tag, 1) >= bar)

    def _supported(self, text: str) -> str:
        form, (first, *rest) = self.form, sentences(text) or [""]

        def stays(sentence: str) -> bool:
            due = form.last_opening and sentence.startswith(form.last_opening)
            due = due or (form.ending and sentence.rstrip().endswith(form.ending))
            share = self.confidence(sentence) if content_words(sentence) - self.fixed else None
            return bool(due) or share is None or share >= SUPPORT_FOR_SENTENCES

        return "".join([first, *filter(stays, rest)]).rstrip()

    def doubtful(self, text: str) -> tuple[str, ...]:
        """In lower case."""
        names = words(" ".join(_NAME.findall(text)))

        def is_doubtful(word: str) -> bool:
            is_fact = word in _FACTS or word in names or word[0].isdigit()
            least = SUPPORT_FOR_FACTS if is_fact else self.least
            return any(self.shares[part] < least for part in content_words(word))

        return tuple(filter(is_doubtful, dict.fromkeys(words(text)))) if self.can_tell else ()
