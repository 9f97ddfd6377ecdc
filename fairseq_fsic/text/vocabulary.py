"""Text to token ids and back, by sentencepiece or by the paper's word list."""

import io
import random
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from importlib import import_module

import regex
import sentencepiece

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.text.symbols import BOS, EOS, PAD, SPECIALS, UNK
from fairseq_fsic.text.words import tidy, words

SAMPLE = 300_000  # captions that sentencepiece learns from, at most
# sentencepiece reserves two block characters and drops line breaks, so noncharacters stand in.
_ESCAPE = str.maketrans({"\u2581": "\ufdd0", "\u2585": "\ufdd1", "\n": " \ufdd2 "})
_UNESCAPE = str.maketrans("\ufdd0\ufdd1", "\u2581\u2585")
_BREAK, _REMOVED = "\ufdd2", "\ufdd3"  # the second begins a token that an export has left out


class Vocabulary:
    kind: str
    symbols: list[str]
    serialized: bytes
    learned = True  # from the user's text

    def __len__(self) -> int:
        return len(self.symbols)

    def encode(self, text: str) -> list[int]:
        """Without the end token."""
        raise NotImplementedError

    @cached_property
    def joining(self) -> tuple[int, ...]:
        """The tokens that go on with a word. A mark for the space begins each of the others."""
        pieces = enumerate(self.symbols) if self.kind != "words" else ()
        return tuple(i for i, piece in pieces if piece[:1].isascii() and piece[:1].isalnum())

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return list(map(self.encode, texts))

    def decode(self, ids: Sequence[int]) -> str:
        """Special tokens are left out."""
        raise NotImplementedError

    def without(self, rare: Collection[int]) -> "Vocabulary":
        """A copy in which these tokens keep their ids, but have lost their spelling."""
        raise NotImplementedError

    @cached_property
    def unwritten(self) -> tuple[int, ...]:
        """The tokens that no search may choose, besides the special ones."""
        return tuple(i for i, symbol in enumerate(self.symbols) if symbol.startswith(_REMOVED))

    def scored_as(self) -> list[int]:
        """For each token, the first that scores count as the same, or padding for punctuation."""
        first: dict[tuple[object, ...], int] = {}
        scored_as = [PAD] * len(SPECIALS)
        for i, symbol in enumerate(self.symbols[len(SPECIALS) :], len(SPECIALS)):
            spelled = [] if symbol.startswith(_REMOVED) else words(symbol)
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
        captions = [caption.translate(_ESCAPE) for caption in captions] or ["a"]  # never no text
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
        text = tidy(text).translate(_ESCAPE)
        return self.model.encode(text if self.model[_BREAK] != UNK else text.replace(_BREAK, ""))

    def decode(self, ids: Sequence[int]) -> str:
        text = self.model.decode([i for i in ids if i > UNK]).translate(_UNESCAPE)
        return tidy(regex.sub(f" ?{_BREAK} ?", "\n", text))

    def without(self, rare: Collection[int]) -> "Pieces":
        """Single characters stay, and so do the parts from which a kept piece is merged."""
        proto = import_module("sentencepiece.sentencepiece_model_pb2").ModelProto
        model, gone = proto.FromString(self.serialized), set(rare)
        kept = "\n".join(symbol for i, symbol in enumerate(self.symbols) if i not in gone)
        for i, piece in enumerate(model.pieces):
            if i > UNK and len(piece.piece.lstrip("▁")) > 1 and piece.piece not in kept:
                piece.piece = f"{_REMOVED}{i}"
        return Pieces(model.SerializeToString())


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

    def without(self, rare: Collection[int]) -> "Words":
        gone = {i for i in rare if i > UNK}
        symbols = (f"{_REMOVED}{i}" if i in gone else word for i, word in enumerate(self.symbols))
        return Words("\n".join(symbols).encode())


def learned_vocabulary(kind: str, serialized: bytes) -> Vocabulary:
    return Words(serialized) if kind == Words.kind else Pieces(serialized)
