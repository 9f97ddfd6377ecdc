"""A pretrained model's own tokeniser and chat template."""

import json
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any

from PIL import Image

from fairseq_fsic.common.entries import context_value
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.encoders.hub import ModelPlace
from fairseq_fsic.kernels.devices import TURN
from fairseq_fsic.models.pretrained.loading import (
    ONE_TILE,
    load_processor,
    resolution_options,
    skeleton,
)
from fairseq_fsic.models.pretrained.spec import Spec
from fairseq_fsic.text.symbols import PAD, SPECIALS, UNK
from fairseq_fsic.text.vocabulary import Vocabulary
from fairseq_fsic.text.words import tidy, words

_ANSWER = "ANSWER"


class PretrainedVocabulary(Vocabulary):
    """Its special ids differ from model to model, so it translates them to the method's.

    The model's other control tokens come last, and are never written.
    """

    kind, learned = "pretrained", False

    def __init__(self, spec: Spec) -> None:
        self.spec, self.serialized = spec, spec.serialized()
        self.processor, config = load_processor(spec.source), skeleton(spec.source).config
        self.tokenizer = self.processor.tokenizer
        self.options = resolution_options(self.processor, spec.resolution)
        # For a single tile, the processor would first enlarge an image, and then shrink it.
        self.one_resize = {"do_resize": False} if self.options == ONE_TILE else {}
        self.image_token, rows = config.image_token_id, config.get_text_config().vocab_size
        added = self.tokenizer.added_tokens_decoder
        self.control = {i for i, one in added.items() if one.special}
        self.control.add(self.image_token)
        if spelled := [text for text in self._control_texts if text in spec.prompt]:
            raise InputError(f"--prompt holds {spelled[0]}, which is a control token of the model")
        self.lead, end = self._around_answer(config)

        plain = [i for i in range(min(rows, len(self.tokenizer))) if i not in self.control]
        others = sorted(set(range(rows)) - {end, *plain})
        unused = self.image_token if self.image_token < rows else others[0]
        self.ours = {theirs: i for i, theirs in enumerate(plain, len(SPECIALS))}
        self.symbols = [*SPECIALS, *self.tokenizer.convert_ids_to_tokens(plain)]
        self.unwritten = tuple(range(len(self.symbols), len(self.symbols) + len(others)))
        self.symbols += [f"<control {i}>" for i in others]
        # The model's id for each of ours. A caption starts with the prompt's last token.
        self.writes = [unused, unused, end, unused, *plain, *others]
        self.reads = [int(self.blank["input_ids"][0, -1]), end, end, end, *self.writes[UNK + 1 :]]

    def __reduce__(self) -> tuple[object, ...]:
        return vocabulary_of, (self.spec,)

    def question(self, context: Mapping[str, object]) -> str:
        """A line for each column that has a value, and the prompt."""
        values = {column: context_value(context, column) for column in self.spec.columns}
        lines = "".join(f"{column}: {value}\n" for column, value in values.items() if value)
        question = lines + (getattr(context, "prompt", "") or self.spec.prompt)
        # What users give is text, and never a control token.
        for token in self._control_texts:
            question = question.replace(token, f"{token[0]} {token[1:]}")
        return question

    @cached_property
    def _control_texts(self) -> list[str]:
        added = self.tokenizer.added_tokens_decoder
        return [added[i].content for i in sorted(self.control & {*added})]

    def chat(self, question: str | None = None) -> str:
        """The text up to the answer, with one token for the image."""
        return self.processor.apply_chat_template(
            self._turn(question), add_generation_prompt=True, enable_thinking=False
        )

    def inputs(self, image: Image.Image, question: str | None = None, **more: Any) -> Any:
        """The model's whole input for the prompt and this image."""
        chat, options = self.chat(question), self.options | self.text_options | more
        with TURN:
            return self.processor(text=chat, images=[image], return_tensors="pt", **options)

    @cached_property
    def text_options(self) -> dict[str, Any]:
        """As in transformers' own `apply_chat_template`, a start token is not added twice."""
        chat, first = self.chat(), self.tokenizer.bos_token
        return {"add_special_tokens": False} if first and chat.startswith(first) else {}

    @cached_property
    def blank(self) -> Any:
        return self.without_picture()

    def without_picture(self, question: str | None = None) -> Any:
        return self.inputs(Image.new("RGB", (64, 64)), question, **self.one_resize)

    def encode(self, text: str) -> list[int]:
        return self.encode_all([text])[0]

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        # After a line break, as some tokenisers put a space before the start of any text.
        given = ["\n", *(f"\n{self.lead}{tidy(text)}" for text in texts)]
        with TURN:  # a caption that spells a control token stays text
            start, *found = self.tokenizer(
                given, add_special_tokens=False, split_special_tokens=True
            )["input_ids"]
        own = (ids[len(start) :] if ids[: len(start)] == start else ids for ids in found)
        return [[self.ours.get(i, UNK) for i in ids] for ids in own]

    def decode(self, ids: Sequence[int]) -> str:
        theirs = [self.writes[i] for i in ids if UNK < i < len(SPECIALS) + len(self.ours)]
        with TURN:
            text = self.tokenizer.decode(theirs, clean_up_tokenization_spaces=False)
        return tidy(text.replace("\ufffd", ""))  # half of a character's bytes

    def scored_as(self) -> list[int]:
        first: dict[object, int] = {}
        texts = self.tokenizer.batch_decode([[i] for i in self.ours])
        found = [PAD] * len(SPECIALS)
        for i, text in enumerate(texts, len(SPECIALS)):
            spelled = [i] if "\ufffd" in text else words(text)
            found.append(first.setdefault((text[:1] == " ", *spelled), i) if spelled else PAD)
        return found + [PAD] * len(self.unwritten)

    def _turn(self, question: str | None = None) -> list[dict[str, Any]]:
        content = [{"type": "image"}, {"type": "text", "text": question or self.spec.prompt}]
        return [{"role": "user", "content": content}]

    def _around_answer(self, config: Any) -> tuple[str, int]:
        """The white space that the chat template puts before an answer, and the token after it."""
        answer = {"role": "assistant", "content": [{"type": "text", "text": _ANSWER}]}
        asked = self.chat()
        whole = self.processor.apply_chat_template([*self._turn(), answer], enable_thinking=False)
        before, _, after = whole.rpartition(_ANSWER)
        lead = "" if asked[-1].isspace() else before[len(before.rstrip()) :]
        stated = config.get_text_config().eos_token_id
        ends = [
            i for i in self.tokenizer.encode(after, add_special_tokens=False) if i in self.control
        ]
        ends += [self.tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated])]
        end = next(i for i in (self.spec.end, *ends) if i is not None)
        return lead if self.spec.lead is None else self.spec.lead, end


@cache
def vocabulary_of(spec: Spec) -> PretrainedVocabulary:
    return PretrainedVocabulary(spec)


def parse_pretrained(serialized: bytes, moved_to: str | None) -> PretrainedVocabulary:
    stored = json.loads(serialized)
    source = ModelPlace(stored["name"], stored["revision"]).moved_to(moved_to)
    return vocabulary_of(Spec.of(stored, source))
