"""How a kind of decoder meets the rest of the product. These defaults suit one that starts from
random weights and reads the data set's features; `vlm/traits.py` has those of a pretrained one."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from torch import Tensor

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.vocabulary import Vocabulary
from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.decoder import Decoder
from fairseq_fsic.readers.images import Picture
from fairseq_fsic.retrieval.space import FeatureSpace

if TYPE_CHECKING:  # captioning from an export needs no h5py
    from fairseq_fsic.data.dataset import PreparedData

Settings = Mapping[str, Any]  # by the flags' names, with underscores
Context = Mapping[str, object]  # what is known of an image, by column


class Kept(NamedTuple):
    """The images in `photos` are encoded once, and kept in the token store of `data`."""

    photos: Path
    data: Path


class Requester(Protocol):
    int8: bool  # it computes in 8 bits, so the encoder may too

    def load(self, picture: Picture) -> Any:
        """The part of the work that other threads can do ahead."""

    def each(self, shown: Iterable[tuple[Any, Context]]) -> Iterator[Any]:
        """The requests for loaded pictures."""


class Traits:
    recipe: str | None = None  # the one to continue an export with, if not the data's choice
    reads_features = (
        True  # those of the data set's encoder, so pseudo features can be made up for it
    )
    copies_captions = False  # it looks training captions up, and writes none

    def vocabulary(
        self, settings: Settings, data: "PreparedData", earlier: Mapping[str, Any] | None = None
    ) -> Vocabulary:
        """The one to train with. `earlier` is the record of the model that is continued."""
        return data.own_vocabulary

    def with_place(self, settings: Settings, vocabulary: Vocabulary) -> Settings:
        """The settings, with the present place of any files that they name."""
        return settings

    def asked(self, vocabulary: Vocabulary, prompt: str) -> Vocabulary:
        """The one for another prompt than the model learned with."""
        raise InputError("--prompt is for a pretrained model, and this one reads no prompt")

    def attach(self, decoder: Decoder, vocabulary: Vocabulary) -> None:
        """Give a new decoder the vocabulary that its model records."""

    def space(self, size: int, centred: bool, scale: float) -> FeatureSpace:
        return FeatureSpace(size, centred, scale)

    def view(
        self, data: "PreparedData", vocabulary: Vocabulary, device: str | None, precision: str
    ) -> "PreparedData":
        """The data set with the tokens and the requests that this decoder takes."""
        return data

    def require_room(self, data: "PreparedData", limit: int) -> None:
        """Refuse captions, cut at any `limit`, that are too long for the decoder."""

    def requester(
        self, vocabulary: Vocabulary, device: str, precision: str, kept: Kept | None = None
    ) -> Requester | None:
        """What makes a new image's request, if the decoder needs any."""
        return None

    def facts(self, vocabulary: Vocabulary, images: Images) -> list[str]:
        """For each image, the text of its context that the decoder reads."""
        return [""] * len(images.features)

    def tokens_read(self, images: Images) -> list[int]:
        """For each image, the length of the decoder's input."""
        return [images.features.size(1)] * len(images.features)

    def columns(self, vocabulary: Vocabulary) -> list[str]:
        """Those of an image's context that the decoder reads."""
        return []

    def conflicts(self, run: Any) -> Iterator[tuple[object, str]]:
        """As in `assembly/checks.py`."""
        return iter(())

    def idle(self, run: Any) -> Iterator[tuple[bool, str, str]]:
        """As in `assembly/checks.py`."""
        return iter(())

    def unload(self) -> None:
        """Free any weights that this process keeps for its next decoder."""

    def export_files(
        self, settings: Settings, vocabulary: Vocabulary, weights: Mapping[str, Tensor]
    ) -> dict[str, bytes]:
        """What an export holds for other programs, by file name."""
        return {}

    def write_whole(
        self,
        settings: Settings,
        vocabulary: Vocabulary,
        weights: Mapping[str, Tensor],
        folder: Path,
        formats: Collection[str],
    ) -> None:
        """The model with its base, for other programs, as "merged" or "gguf" or both."""
        raise InputError("--merged and --gguf take a pretrained model. A small decoder has --onnx")


def traits_of_class(decoder: Callable[..., Decoder]) -> Traits:
    return getattr(decoder, "traits", Traits())
