"""From what a tutor says to a caption, or to the reason why that is none."""

import re
from collections.abc import Collection

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.form import is_json
from fairseq_fsic.common.words import repeats, tidy, words
from fairseq_fsic.ranking.rules import LOOP, Rules
from fairseq_fsic.tutor.chat import Reply

_THOUGHT = re.compile(r"(?s).*(</(think|thinking|reasoning)>|\[/THINK\]|◁/think▷|<channel\|>)")
_THINKING = re.compile(
    r"<(think|thinking|reasoning)>|\[THINK\]|◁think▷|<\|channel>|^Thinking Process"
)
_FENCE = re.compile(r"(?s)```\w*\n(.*?)\n?```")
_LEAD = re.compile(
    r"(?i)^((sure|certainly|okay)\b[^\n:]*:"
    r"|here('s| is| are)\b[^\n:]*(caption|tags|description)[^\n:]*:|\**caption\**:\**)\s*"
)
_REFUSAL = re.compile(
    r"(?i)^\W*((i['’]?m |i am )?sorry\b|as an ai|i apologi[sz]e|unfortunately,? i\b"
    r"|i(['’]m| am) (not able|unable)|i (can['’]?t|cannot|won['’]t|will not) (help|assist|provide"
    r"|describe|caption|identify|comply|fulfil|see (an|any|the) image)"
    r"|i (do not|don['’]t) see (an|any) image|(no|the) image (was|is) (not )?(provided|attached))"
)
COPIED = 15  # words; a shorter caption may well suit two images


class UnusableError(InputError):
    """`advice` is what the tutor is told when it is asked once more."""

    def __init__(self, reason: str, advice: str = "") -> None:
        super().__init__(reason)
        self.advice = advice


def caption_in(reply: Reply, rules: Rules, examples: Collection[str], longest: int) -> str:
    text = without_thought(reply.text)
    if reply.end == "refused" or (_REFUSAL.match(text) and not any(map(_REFUSAL.match, examples))):
        raise UnusableError("the tutor refused it")
    shorter = f"Write one caption of at most {longest} words, and nothing else."
    if reply.end == "length":
        raise UnusableError("the tutor's answer was cut off", shorter)
    if not any("```" in one or _LEAD.match(one) for one in examples):
        text = _LEAD.sub("", fenced[1] if (fenced := _FENCE.search(text)) else text)
    quoted = re.fullmatch(r'(?s)["“]([^"“”]*)["”]', text)
    text = tidy(quoted[1] if quoted and not any(one[:1] in '"“' for one in examples) else text)
    if not words(text):
        raise UnusableError("the tutor's answer was empty", "Write the caption.")
    if rules.form.kind == "json" and not is_json(text):
        raise UnusableError("the tutor's answer was not JSON", "Answer with valid JSON alone.")
    if len(words(text)) > 2 * longest + 10 or repeats(text) > max(LOOP, rules.form.alike) + 1:
        raise UnusableError("the tutor's answer rambled", shorter)
    if len(words(text)) >= COPIED and list(examples).count(text) == 1:
        raise UnusableError(
            "the tutor copied an example", "Describe the last image, not an example."
        )
    if not rules.form.has_its_sentence(text):
        needed = f"Add the sentence that starts with {rules.form.last_opening!r}."
        raise UnusableError("the tutor left out a sentence that all your captions have", needed)
    return rules.mend(text)


def without_thought(text: str) -> str:
    text = _THOUGHT.sub("", text).strip()
    return "" if _THINKING.search(text) else text
