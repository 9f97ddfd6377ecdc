"""Text to token ids and back, by sentencepiece or by the paper's word list."""

import io
import json
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import regex
import sentencepiece

from fairseq_fsic.core.symbols import BOS, EOS, PAD, SPECIALS, UNK
from fairseq_fsic.data.words import clean, words
from fairseq_fsic.errors import InputError

SAMPLE = 300_000  # captions that sentencepiece learns from, at most
# sentencepiece reserves these two block characters, so noncharacters stand in for them.
_ESCAPE = str.maketrans("\u2581\u2585", "\ufdd0\ufdd1")
_UNESCAPE = str.maketrans("\ufdd0\ufdd1", "\u2581\u2585")


class Vocabulary:
    kind: str
    symbols: list[str]
    serialized: bytes

    def __len__(self) -> int:
        return len(self.symbols)

    def encode(self, text: str) -> list[int]:
        """Without the end token."""
        raise NotImplementedError

    def decode(self, ids: Sequence[int]) -> str:
        """Special tokens are left out."""
        raise NotImplementedError

    def scored_as(self) -> list[int]:
        """For each token, the first that scores count as the same, or padding for punctuation."""
        first: dict[tuple[object, ...], int] = {}
        scored_as = [PAD] * len(SPECIALS)
        for i, symbol in enumerate(self.symbols[len(SPECIALS) :], len(SPECIALS)):
            spelled = words(symbol)
            scored_as.append(first.setdefault((symbol[0] == "▁", *spelled), i) if spelled else PAD)
        return scored_as

    @property
    def file_name(self) -> str:
        return f"vocabulary.{self.kind}"


class Pieces(Vocabulary):
    """Keeps letter case and punctuation, so captions come out in the user's own style."""

    kind = "sentencepiece"

    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized
        self.model = sentencepiece.SentencePieceProcessor(model_proto=serialized)
        self.symbols = self.model.id_to_piece(list(range(len(self.model))))

    @classmethod
    def learn(cls, captions: list[str], size: int) -> "Pieces":
        captions = [caption.translate(_ESCAPE) for caption in captions] or ["a"]  # it needs some
        characters = set("".join(captions)) - {" "}
        sample = random.Random(0).sample(captions, min(SAMPLE, len(captions)))
        text = "".join(sample[:1000])
        ideographic = len(regex.findall(r"\p{Han}", text)) > len(text) / 3
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*sample, *sorted(characters)]),
            model_writer=model,
            model_type="bpe",
            vocab_size=max(size, len(characters) + len(SPECIALS) + 1),
            hard_vocab_limit=False,
            character_coverage=1.0,
            required_chars="".join(sorted(characters)),
            normalization_rule_name="identity",
            max_sentence_length=2**16,
            max_sentencepiece_length=2 if ideographic else 16,  # or whole phrases become pieces
            bos_id=BOS,
            pad_id=PAD,
            eos_id=EOS,
            unk_id=UNK,
            num_threads=1,
            minloglevel=2,
        )
        return cls(model.getvalue())

    def encode(self, text: str) -> list[int]:
        return self.model.encode(clean(text).translate(_ESCAPE))

    def decode(self, ids: Sequence[int]) -> str:
        return clean(self.model.decode([i for i in ids if i > UNK]).translate(_UNESCAPE))


class Words(Vocabulary):
    """The paper's: lower-cased words without punctuation, the rare ones unknown."""

    kind = "words"

    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized
        self.symbols = serialized.decode().split("\n")
        self.ids = {word: i for i, word in enumerate(self.symbols)}

    @classmethod
    def learn(cls, captions: list[str], min_count: int) -> "Words":
        counts = Counter(word for caption in captions for word in words(caption))
        kept = [word for word, count in counts.most_common() if count >= min_count]
        if not kept:
            raise InputError(f"no word occurs {min_count} times in the captions. Lower --min-count")
        return cls("\n".join([*SPECIALS, *kept]).encode())

    def encode(self, text: str) -> list[int]:
        return [self.ids.get(word, UNK) for word in words(text)]

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self.symbols[i] for i in ids if i > UNK)


def parse_vocabulary(kind: str, serialized: bytes, moved_to: str | None = None) -> Vocabulary:
    if kind == "pretrained":
        from fairseq_fsic.pretrained.vocabulary import Source, vocabulary_of

        return vocabulary_of(
            Source.find(moved_to) if moved_to else Source(**json.loads(serialized))
        )
    return Words(serialized) if kind == Words.kind else Pieces(serialized)


def load_vocabulary(folder: Path, kind: str, moved_to: str | None = None) -> Vocabulary:
    path = folder / f"vocabulary.{kind}"
    try:
        return parse_vocabulary(kind, path.read_bytes(), moved_to)
    except (OSError, RuntimeError, UnicodeError) as error:
        raise InputError(f"{path}: the vocabulary is missing or damaged") from error
