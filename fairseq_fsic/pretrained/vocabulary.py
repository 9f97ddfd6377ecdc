"""A pretrained model's own tokeniser."""

import json
from collections.abc import Sequence
from functools import cache

from fairseq_fsic.core.symbols import PAD, SPECIALS, UNK
from fairseq_fsic.data.vocabulary import Vocabulary
from fairseq_fsic.data.words import clean, words
from fairseq_fsic.encoders.hub import Source
from fairseq_fsic.pretrained.families import blank_request, configuration, load_processor


class PretrainedVocabulary(Vocabulary):
    """Its special ids differ from model to model, so it translates them to the method's.

    The model's other control tokens get no id at all, and so can never be written.
    """

    kind = "pretrained"

    def __init__(self, source: Source) -> None:
        self.source, self.serialized = source, json.dumps(source._asdict()).encode()
        processor = load_processor(source)
        self.tokenizer = processor.tokenizer
        self.prompt: list[int] = blank_request(processor)["input_ids"][0].tolist()
        control = set(self.tokenizer.added_tokens_decoder)
        plain = [i for i in range(len(self.tokenizer)) if i not in control]
        self.symbols = [*SPECIALS, *self.tokenizer.convert_ids_to_tokens(plain)]
        self.ours = {theirs: i for i, theirs in enumerate(plain, len(SPECIALS))}
        end, unused = self._end_token(), self.image_token
        # The model's id for each of ours. A caption starts where the prompt ends.
        self.reads = [self.prompt[-1], unused, end, unused, *plain]
        self.writes = [unused, unused, end, unused, *plain]

    def __reduce__(self) -> tuple[object, ...]:
        return vocabulary_of, (self.source,)

    @property
    def image_token(self) -> int:
        config = configuration(self.source)
        return config["image_token_id" if "image_token_id" in config else "image_token_index"]

    def _end_token(self) -> int:
        end = json.loads(self.source.file("generation_config.json").read_bytes()).get(
            "eos_token_id"
        )
        return (
            self.tokenizer.eos_token_id
            if end is None
            else end[-1]
            if isinstance(end, list)
            else end
        )

    def encode(self, text: str) -> list[int]:
        # A caption that spells a control token stays text.
        ids = self.tokenizer.encode(
            f" {clean(text)}", add_special_tokens=False, split_special_tokens=True
        )
        return [self.ours.get(i, UNK) for i in ids]

    def decode(self, ids: Sequence[int]) -> str:
        theirs = [self.writes[i] for i in ids if i > UNK]
        text = self.tokenizer.decode(theirs, clean_up_tokenization_spaces=False)
        return clean(text.replace("\ufffd", ""))  # half of a character's bytes

    def scored_as(self) -> list[int]:
        first: dict[object, int] = {}
        texts = self.tokenizer.batch_decode([[i] for i in self.writes[len(SPECIALS) :]])
        found = [PAD] * len(SPECIALS)
        for i, text in enumerate(texts, len(SPECIALS)):
            spelled = [i] if "\ufffd" in text else words(text)
            found.append(first.setdefault((text[:1] == " ", *spelled), i) if spelled else PAD)
        return found


@cache
def vocabulary_of(source: Source) -> PretrainedVocabulary:
    return PretrainedVocabulary(source)
