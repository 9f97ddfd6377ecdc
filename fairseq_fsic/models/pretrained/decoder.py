"""A LoRA adapter on a frozen vision-language model. The features are its tower's tokens."""

from functools import lru_cache

import torch
from torch import Tensor, nn

from fairseq_fsic.models.batches import Images, Packed
from fairseq_fsic.models.decoder import Decoder, Reader, State
from fairseq_fsic.models.pretrained import shared_prefix
from fairseq_fsic.models.pretrained.backend import Backend
from fairseq_fsic.models.pretrained.frozen import adapted_layers
from fairseq_fsic.models.pretrained.loading import skeleton
from fairseq_fsic.models.pretrained.reference import Reference
from fairseq_fsic.models.pretrained.spec import PretrainedSettings, Spec
from fairseq_fsic.models.pretrained.tower import Tower
from fairseq_fsic.models.pretrained.vocabulary import vocabulary_of
from fairseq_fsic.models.registry import PRETRAINED, register_decoder


@lru_cache(maxsize=1)
def backend_of(spec: Spec, device: str, precision: str, kind: str) -> Backend:
    """All the decoders of a model share the one."""
    fast = kind == "auto" and shared_prefix.suits(skeleton(spec.source).config)
    tower = Tower(vocabulary_of(spec), device, precision)
    return (shared_prefix.SharedPrefix if fast else Reference)(tower)


@register_decoder(PRETRAINED, PretrainedSettings)
class Pretrained(Decoder):
    """Its sizes are the frozen model's, whatever it is given."""

    def __init__(
        self, settings: PretrainedSettings, vocabulary_size: int, feature_size: int
    ) -> None:
        super().__init__()
        self.settings, self.spec = settings, settings.spec
        self.vocabulary_size = len(vocabulary_of(self.spec))
        self.feature_size = skeleton(self.spec.source).get_input_embeddings().embedding_dim
        self.adapter = nn.ParameterList()
        for outputs, inputs in adapted_layers(self.spec.source).values():  # as peft starts them
            self.adapter.append(
                nn.init.kaiming_uniform_(torch.empty(settings.lora_rank, inputs), 5**0.5)
            )
            self.adapter.append(torch.zeros(outputs, settings.lora_rank))
        self._backend: Backend | None = None

    @property
    def backend(self) -> Backend:
        """On the adapter's device. The frozen weights are loaded when they are first needed."""
        device, own = self.adapter[0].device, self.settings
        if self._backend is None or self._backend.frozen.device != device:
            self._backend = backend_of(
                self.spec, str(device), own.pretrained_precision, own.pretrained_backend
            )
        return self._backend

    def start(self, features: Tensor, mask: Tensor | None) -> State:
        return self.begin(Images(features, mask))

    def begin(self, images: Images) -> State:
        return self.backend.begin(self._weights(), images)

    def forward(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        return self.backend.forward(self._weights(), tokens, state)

    def head(self) -> nn.Module | None:
        return self.backend.head

    def reader(self, captions: Packed) -> Reader:
        return lambda state: self.backend.read(self._weights(), captions, state)

    def read(self, images: Images, captions: Packed, projected: bool = False) -> Tensor:
        given = images._replace(requests=None) if projected else images
        return self.backend.read_whole(self._weights(), given, captions)

    def _weights(self) -> list[Tensor]:
        return list(self.adapter.parameters())
