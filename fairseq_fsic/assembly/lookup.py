"""The model that writes nothing new: its candidates are the nearest training captions."""

from collections.abc import Iterable
from dataclasses import replace

import torch

from fairseq_fsic.assembly.model import CaptionModel
from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.decoder import Decoder
from fairseq_fsic.core.search import Hypotheses, Search


class LookupModel(CaptionModel):
    def default_search(self, rerank: bool = True) -> Search:
        return replace(super().default_search(rerank), beam=self.settings.rerank_neighbours)

    def propose(
        self, images: Images, options: Search, members: Iterable[Decoder] | None = None
    ) -> Hypotheses:
        tokens = self.training_memory().look_up(self.space.directions(images), options.beam)
        certain = torch.zeros(tokens.shape, device=tokens.device)
        return Hypotheses(tokens, certain, certain[..., 0])
