"""A second, finished model whose captions join the candidates for reranking."""

import torch
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from fairseq_fsic.assembly.model import CaptionModel
from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.search import Hypotheses
from fairseq_fsic.core.symbols import EOS, PAD
from fairseq_fsic.core.teachers import FullPrecision
from fairseq_fsic.data.vocabulary import Vocabulary

CANDIDATES = 32


class SecondDecoder(FullPrecision):
    def __init__(self, model: CaptionModel, theirs: Vocabulary, ours: Vocabulary) -> None:
        super().__init__()
        self.model, self.theirs, self.ours = model.requires_grad_(False), theirs, ours

    def forward(self, images: Images, steps: int) -> Hypotheses:
        """Its best captions in our vocabulary, [B, K, steps]. Longer ones count as not found."""
        own = Images(images.features[..., : len(self.model.space.mean)], images.mask)
        tokens, log_probs, scores = (part[:, :CANDIDATES] for part in self.model.caption(own))
        texts = map(self.theirs.decode, tokens.flatten(0, 1).tolist())
        spelled = [torch.tensor([*self.ours.encode(text), EOS]) for text in texts]
        tokens = pad_sequence(spelled, True, PAD).to(scores.device).unflatten(0, scores.shape)
        lost = scores.isneginf() | (tokens.ne(PAD).sum(2) > steps)
        tokens = F.pad(tokens, (0, steps - tokens.size(2)), value=PAD)
        return Hypotheses(
            tokens.masked_fill(lost[..., None], PAD),
            F.pad(log_probs.sum(2, keepdim=True), (0, steps - 1)),  # only the total carries over
            scores.masked_fill(lost, -torch.inf),
        )
