"""The prepared data as fairseq's data sets and dictionary."""

from collections.abc import Sequence
from typing import Any

import torch
from fairseq.data import Dictionary, FairseqDataset
from torch import Tensor

from fairseq_fsic.common.errors import one_line
from fairseq_fsic.data.batching import as_tensors
from fairseq_fsic.data.dataset import PreparedData, Split
from fairseq_fsic.data.streams import Streams
from fairseq_fsic.models.image_use import first_references
from fairseq_fsic.text.symbols import SPECIALS
from fairseq_fsic.text.vocabulary import Vocabulary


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

    def __init__(self, data: PreparedData, name: str, split: Split) -> None:
        self.data, self.name, self.split = data, name, split

    def __len__(self) -> int:
        return len(self.split.rows)

    def __getitem__(self, index: int) -> int:
        return index

    def collater(self, samples: list[int]) -> dict[str, Any]:
        if not samples:  # a rank with no batch left; fairseq's own dummy would count twice
            return self.collater([0]) | {"dummy": True, "id": torch.zeros(0, dtype=torch.long)}
        images = as_tensors(self.data.images(self.split.rows[samples]))
        return {
            "id": torch.tensor(samples),
            "split": self.name,
            "net_input": images | {"src_tokens": ImageNames.tokens(samples)},
            "target": first_references(self.data, self.split, samples),
        }


class TypedImages(FairseqDataset):
    """The numbers of the images typed into `fairseq-interactive`, under the names it insists on."""

    name = "typed"

    def __init__(self, numbers: list[Tensor]) -> None:
        self.numbers = numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> int:
        return index

    def collater(self, samples: list[int]) -> dict[str, Any]:
        numbers = torch.stack([self.numbers[i] for i in samples])
        inputs = {"src_tokens": numbers, "src_lengths": torch.ones(len(samples))}
        return {"id": torch.tensor(samples), "net_input": inputs}


class ImageNames:
    """As the source dictionary, it makes fairseq print each image's name in its S- line."""

    def __init__(self) -> None:
        self.names: list[str] = []

    @staticmethod
    def tokens(positions: Sequence[int]) -> Tensor:
        return torch.tensor(positions)[:, None] + len(SPECIALS)  # fairseq strips what is padding

    @staticmethod
    def position(tokens: Tensor) -> int:
        return int(tokens[0]) - len(SPECIALS)

    def string(self, tokens: Tensor, *options: Any) -> str:
        return one_line(self.names[self.position(tokens)])


class TextDictionary(Dictionary):
    """Prints finished text."""

    results: Any = None  # fairseq builds its scorer from this dictionary alone

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        for symbol in vocabulary.symbols[len(SPECIALS) :]:
            self.add_symbol(symbol, overwrite=True)

    def string(self, tensor: Tensor | Sequence[int], *options: Any, **more: Any) -> str:
        return one_line(self.vocabulary.decode([int(token) for token in tensor]))
