"""A pretrained decoder reads its tower's tokens, but retrieval goes by the data set's encoder.

So an image is one long row: that encoder's pooled feature, and then the tokens end to end.
"""

from collections.abc import Sequence

import numpy as np

from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.ensemble import widen
from fairseq_fsic.retrieval.space import FeatureSpace


def join_features(encoded: Sequence[np.ndarray], tokens: np.ndarray) -> np.ndarray:
    """Each image's features [r, D], and tokens [B, R, W]: [B, 1, D + R * W]."""
    pooled = np.stack([regions.mean(0, dtype=np.float32) for regions in encoded])
    return np.concatenate([pooled.astype(tokens.dtype), tokens.reshape(len(tokens), -1)], 1)[
        :, None
    ]


class JoinedSpace(FeatureSpace):
    def __init__(self, size: int, token_width: int) -> None:
        super().__init__(size, centred=False)
        self.token_width = token_width

    def for_decoding(self, images: Images) -> Images:
        return Images(
            widen(images.features[:, 0, len(self.mean) :]).unflatten(1, (-1, self.token_width))
        )
