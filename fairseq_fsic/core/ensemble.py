"""Several decoders as one."""

from collections.abc import Iterable

import torch
from torch import Tensor

from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.decoder import Decoder, State


def widen(tensor: Tensor) -> Tensor:
    """Half precision is for matrix products; probabilities need float32 or more."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def combine(logits: list[Tensor], geometric: bool = False) -> Tensor:
    """Log-probabilities of the mean of the members' probabilities, or of their logits."""
    if len(logits) == 1:
        return logits[0].log_softmax(-1, dtype=torch.promote_types(logits[0].dtype, torch.float32))
    if geometric:
        total = sum(map(widen, logits[1:]), widen(logits[0]))
        return (total / len(logits)).log_softmax(-1)
    total = sum((widen(member).softmax(-1) for member in logits[1:]), widen(logits[0]).softmax(-1))
    return total.div_(len(logits)).clamp_min_(torch.finfo(total.dtype).tiny).log_()


class Ensemble(Decoder):
    """A decoder whose logits are the members' combined log-probabilities. Not for training."""

    def __init__(self, members: Iterable[Decoder], geometric: bool = False) -> None:
        super().__init__()
        self.members = list(members)  # a plain list, as the members belong to their model
        self.geometric = geometric

    def start(self, features: Tensor, mask: Tensor | None) -> State:
        return self.begin(Images(features, mask))

    def begin(self, images: Images) -> State:
        return _merge([member.begin(images) for member in self.members])

    @torch.no_grad()
    def forward(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        results = [member(tokens, _part(state, m)) for m, member in enumerate(self.members)]
        log_probs = combine([logits for logits, _ in results], self.geometric)
        return log_probs, _merge([after for _, after in results])


def _merge(states: list[State]) -> State:
    return {f"{m}.{name}": value for m, state in enumerate(states) for name, value in state.items()}


def _part(state: State, member: int) -> State:
    prefix = f"{member}."
    return {name[len(prefix) :]: value for name, value in state.items() if name.startswith(prefix)}
