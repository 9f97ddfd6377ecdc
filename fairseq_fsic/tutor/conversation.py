"""Asking about one image until each field has a caption within the limits."""

import json
import math
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from statistics import fmean

from fairseq_fsic.captioners.base import Caption, Captions
from fairseq_fsic.common.entries import Asked
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.text.words import clean
from fairseq_fsic.tutor.answers import UnusableError, caption_in, check_language
from fairseq_fsic.tutor.asking import without_thought
from fairseq_fsic.tutor.chat import Habits, Question, Reply
from fairseq_fsic.tutor.prompt import Prompt

TRIES, TRIES_FOR_LIMITS = 2, 3  # for an answer that is no caption, and for one that breaks a limit


class _LimitError(UnusableError):
    """It is a caption, but not within the user's limits."""


class Conversation:
    def __init__(self, prompt: Prompt, context: Asked, habits: Habits) -> None:
        self.prompt, self.context, self.habits = prompt, context, habits
        self.wanted = [field for field in prompt.fields if field not in context.filled]
        self.good: dict[str, Caption] = {}
        self.over: dict[str, Caption] = {}  # the latest that broke a limit

    def captions(self, question: Question, ask: Callable[[Question], Reply]) -> Captions:
        """The tutor is told what was wrong each time."""
        failures, tokens_read = 0, 0
        for _ in range(TRIES_FOR_LIMITS):
            reply = ask(question)
            tokens_read += reply.tokens_in
            faults = self._read(reply, is_record=question.schema is not None)
            if not all(isinstance(fault, _LimitError) for fault in faults.values()):
                failures += 1
            if not faults or failures == TRIES:
                break
            question = _with_advice(question, reply, faults)
        self._shorten()
        problems = [
            f"{field}: {faults[field]}" if field else str(faults[field])
            for field in self.wanted
            if field not in self.good
        ]
        if not self.good:
            raise InputError(next(iter(problems), "every field is written already"))
        fields = {field: [self.good[field]] if field in self.good else [] for field in self.wanted}
        return Captions(fields, "; ".join(problems), tokens_read)

    def _read(self, reply: Reply, is_record: bool) -> dict[str, UnusableError]:
        """It returns what is wrong with each field that still has no caption."""
        missing = [field for field in self.wanted if field not in self.good]
        try:
            texts = self._texts(reply, is_record)
        except UnusableError as error:
            return dict.fromkeys(missing, error)
        faults = {}
        for field in missing:
            try:
                self.good[field] = self._caption(field, texts.get(field, ""), reply)
            except UnusableError as error:
                if field:
                    error.advice = f"{field}: {error.advice}"
                faults[field] = error
        return faults

    def _texts(self, reply: Reply, is_record: bool) -> dict[str, str]:
        if reply.end == "length":
            raise UnusableError("was cut off", "Answer briefly, as the examples do.")
        if not reply.text:
            raise UnusableError("was empty", "Write it.")
        texts = self.prompt.format.read(reply.text)
        if is_record:
            self.habits.strays = self.habits.strays + 1 if texts is None else 0
        elif texts is None:
            texts = self.prompt.format.read_plainly(reply.text)
        if texts is None:
            raise UnusableError(
                f"was no caption: {clean(reply.text[:200])}",
                "Answer in the form that was asked for, with nothing else.",
            )
        return texts

    def _caption(self, field: str, said: str, reply: Reply) -> Caption:
        prompt = self.prompt
        rules, examples = prompt.rules[field], prompt.texts[field]
        text = caption_in(without_thought(said), rules, examples)
        is_instructed = prompt.instructions or self.context.prompt  # perhaps to translate
        if not is_instructed and rules.form.kind != "json":
            check_language(text, examples, prompt.facts(self.context))
        caption = _scored(text, said, reply)
        if broken := rules.broken(text):
            self.over[field] = caption
            raise _LimitError(f"broke a limit: {broken}", f"Write it anew, as {broken}.")
        return caption

    def _shorten(self) -> None:
        """As a last resort, whole tags or sentences may go, but no word."""
        for field in self.over.keys() - self.good.keys():
            rules = self.prompt.rules[field]
            text = rules.shortened(self.over[field].text)
            if not rules.broken(text):
                self.good[field] = replace(self.over[field], text=text)


def _with_advice(question: Question, reply: Reply, faults: dict[str, UnusableError]) -> Question:
    text = reply.text[: 4 * question.limit].encode(errors="ignore").decode()
    advice = dict.fromkeys(fault.advice for fault in faults.values())
    said = {"role": "assistant", "content": text or "(nothing)"}
    told = {"role": "user", "content": "\n".join(advice)}
    return question._replace(messages=[*question.messages, said, told])


def _scored(text: str, said: str, reply: Reply) -> Caption:
    """By the tokens of that field, if the server gives their probabilities."""
    whole = "".join(token for token, _ in reply.tokens)
    start, end = _span(said.strip(), whole)
    ends = accumulate(len(token) for token, _ in reply.tokens)
    own = [
        log_probability
        for (token, log_probability), at in zip(reply.tokens, ends, strict=True)
        if start < at < end + len(token)
    ]
    if not any(own):
        return Caption(text)
    return Caption(text, sum(own), confidence=math.exp(fmean(own)))


def _span(said: str, whole: str) -> tuple[int, int]:
    """Where a field's lines or tags stand in the answer, as JSON spells them. Else all of it."""
    lines = [json.dumps(line, ensure_ascii=False)[1:-1] for line in said.split("\n")]
    start = whole.rfind(f'"{lines[0]}') + 1  # a tag may also be a word of another field
    if not start:
        start = whole.rfind(lines[0])
    last = whole.find(lines[-1], max(start, 0))
    return (start, last + len(lines[-1])) if min(start, last) >= 0 else (0, len(whole))
