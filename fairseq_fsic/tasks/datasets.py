"""The prepared data as fairseq's data sets and dictionary."""

from collections.abc import Sequence
from typing import Any

import torch
from fairseq.data import Dictionary, FairseqDataset
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_fsic.core.symbols import EOS, PAD, SPECIALS
from fairseq_fsic.data.batching import as_tensors
from fairseq_fsic.data.streams import Streams
from fairseq_fsic.data.vocabulary import Vocabulary
from fairseq_fsic.storage.dataset import PreparedData


class TrainingBatches(FairseqDataset):
    """Item i is the whole of batch i, counted across epochs, so no worker needs `set_epoch`."""

    def __init__(self, streams: Streams) -> None:
        self.streams = streams

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {name: as_tensors(part) for name, part in self.streams[index].items()}

    def collater(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        return samples[0]


class ImagesToCaption(FairseqDataset):
    """A split's images. An id is a position in the split; the target is the first reference."""

    def __init__(self, data: PreparedData, split: str) -> None:
        self.data, self.name = data, split
        self.entries, self.rows = data.split(split)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> int:
        return index

    def collater(self, samples: list[int]) -> dict[str, Any]:
        if not samples:  # a rank with no batch left; fairseq's own dummy would count twice
            return self.collater([0]) | {"dummy": True}
        firsts = [text for i in samples for text in self.entries[i].captions[:1]]
        targets = [torch.tensor([*self.data.vocabulary.encode(text), EOS]) for text in firsts]
        return {
            "id": torch.tensor(samples),
            "split": self.name,
            "net_input": as_tensors(self.data.store.batch(self.rows[samples])),
            "target": pad_sequence(targets, True, PAD) if targets else None,
        }


class TextDictionary(Dictionary):
    """Prints finished text, with or without `--post-process`."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        for symbol in vocabulary.symbols[len(SPECIALS) :]:
            self.add_symbol(symbol, overwrite=True)

    def string(self, tensor: Tensor | Sequence[int], *options: Any, **more: Any) -> str:
        return self.vocabulary.decode([int(token) for token in tensor])
