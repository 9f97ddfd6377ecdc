"""The least time for greedy captions with SmolVLM: python scripts/floor.py MODEL IMAGES

It counts only the matrix products, at the rate that this processor reaches on a large one: the
layers' in 8 bits, and attention's in the fastest floats.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from fairseq_fsic.kernels import int8
from fairseq_fsic.kernels.devices import fastest_dtype
from fairseq_fsic.models.checkpoint import read_model
from fairseq_fsic.models.pretrained.loading import skeleton
from fairseq_fsic.models.pretrained.vocabulary import PretrainedVocabulary

SIDE, CAPTION = 2048, 20  # of the timed matrices; tokens


def rate(product: Callable[[], object]) -> float:
    """Multiplications a second, at best."""
    times = []
    for _ in range(10):
        start = time.perf_counter()
        product()
        times.append(time.perf_counter() - start)
    return SIDE**3 / min(times)


def weights(part: nn.Module) -> int:
    return sum(one.weight.numel() for one in part.modules() if isinstance(one, nn.Linear))


def main() -> None:
    vocabulary = read_model(Path(sys.argv[1])).interface.vocabulary
    assert isinstance(vocabulary, PretrainedVocabulary)
    model = skeleton(vocabulary.spec.source)
    vision, tiles = model.config.vision_config, vocabulary.blank["pixel_values"].size(1)
    patches = (vision.image_size // vision.patch_size) ** 2
    tokens = vocabulary.blank["input_ids"].size(1) + CAPTION
    in_layers = tiles * patches * weights(model.model.vision_model)
    in_layers += tokens * weights(model.get_decoder()) + CAPTION * weights(model.lm_head)
    in_attention = tiles * 2 * patches**2 * vision.hidden_size * vision.num_hidden_layers

    x = torch.randn(SIDE, SIDE, dtype=fastest_dtype(torch.device("cpu")))
    rounded = int8.Product(*int8.rounded_weight(x))
    seconds = in_layers / rate(lambda: rounded(x)) + in_attention / rate(lambda: x @ x)
    print(f"{int(sys.argv[2]) * seconds:.1f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
