"""Additive attention over regions, as Att2in2 and Up-Down use it."""

import math

from torch import Tensor, nn

from fairseq_fsic.core.decoder import State


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.key = nn.Linear(width, width)
        self.query = nn.Linear(width, width, bias=False)
        self.score = nn.Linear(width, 1, bias=False)

    def start(self, regions: Tensor, mask: Tensor | None) -> State:
        """The part of a decoder's state that `forward` reads."""
        state = {"regions": regions, "keys": self.key(regions)}
        return state if mask is None else state | {"padding": ~mask}

    def forward(self, hidden: Tensor, state: State) -> Tensor:
        scores = self.score((state["keys"] + self.query(hidden)[:, None]).tanh_())[..., 0]
        if "padding" in state:
            scores = scores.masked_fill(state["padding"], -math.inf)
        return (scores.softmax(1)[:, None] @ state["regions"])[:, 0]


def region_projection(feature_size: int, width: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.Linear(feature_size, width), nn.ReLU(), nn.Dropout(dropout))
