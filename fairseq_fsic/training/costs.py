"""How long things will take on this machine: their arithmetic, at its measured rate.

The shares of that rate which each job reaches were measured on a CPU. Expect a factor of two.
"""

from typing import Any, NamedTuple

import torch

from fairseq_fsic.encoders.hub import Source
from fairseq_fsic.hardware.devices import dtype_for, product_rate
from fairseq_fsic.pretrained.families import ARCH as PRETRAINED
from fairseq_fsic.pretrained.families import DEFAULT_MODEL, configuration
from fairseq_fsic.storage.dataset import PreparedData
from fairseq_fsic.storage.tokens import TokenStore
from fairseq_fsic.training.plan import Plan

START_UP = 15  # seconds
GPU_RATE = 5e12  # a guess, for a modest card
PREFIX_TOKENS, CAPTION_TOKENS = 80, 14
ENCODER_WORK = 35e9  # the default encoder's operations for an image


class Costs(NamedTuple):
    """Seconds for one of each."""

    update: float
    decoding: float  # an image
    tower: float  # an image; 0 for a small decoder
    encoder: float  # an image

    @property
    def captioning(self) -> float:
        return self.encoder + self.tower + self.decoding


def costs_of(plan: Plan, data: PreparedData) -> Costs:
    beam = plan.number("decode-beam", 5)
    each = data.counts["paired_captions"] / max(1, data.counts["paired_images"])
    encoder = ENCODER_WORK / _rate(plan, "auto")
    pairs = plan.number("batch-size", 50) * bool(each)
    unpaired = [plan.number(f"unpaired-{kind}-batch-size") for kind in ("image", "caption")]
    if plan.flags.get("arch") != PRETRAINED:
        width, rate = plan.number("width", 1), 0.4 * _rate(plan, "float32")
        token = 2 * width * (len(data.vocabulary) + 8 * width) / rate
        update = 3 * CAPTION_TOKENS * (pairs * each + sum(unpaired)) * token
        return Costs(update, beam * CAPTION_TOKENS * token, 0, encoder)
    config = configuration(source_of(plan))
    rate = _rate(plan, plan.flags.get("pretrained-precision", "auto"))
    text, vision = config.get("text_config", {}), config.get("vision_config", {})
    token = (
        2 * (_weights(text) + text.get("vocab_size", 32000) * text.get("hidden_size", 768)) / rate
    )
    patches = (vision.get("image_size", 224) // vision.get("patch_size", 16)) ** 2
    tokens = pairs * (PREFIX_TOKENS + each * CAPTION_TOKENS) or unpaired[0] * PREFIX_TOKENS
    decoding = 3 * (PREFIX_TOKENS + beam * CAPTION_TOKENS / 2) * token
    return Costs(5 * tokens * token, decoding, 2.5 * patches * _weights(vision) / rate, encoder)


def training_seconds(plan: Plan, data: PreparedData) -> float:
    costs, updates = costs_of(plan, data), plan.number("max-update")
    valid = min(
        data.unseen_images or 16, plan.number("max-valid-images") or data.unseen_images or 16
    )
    validations = -(-updates // plan.number("updates-per-epoch", 100))
    seconds = START_UP + updates * costs.update + validations * valid * costs.decoding
    if costs.tower:
        store = TokenStore(data.path, source_of(plan))
        lacking = {
            part: [entry.digest not in store for entry in data.parts[part].entries]
            for part in ("train", "valid")
        }
        learned = min(sum(lacking["train"]), updates * plan.number("batch-size"))
        learned += 0 if lacking["train"] else plan.number("max-unpaired-images")
        seconds += costs.tower * (learned + min(valid, sum(lacking["valid"])))
    return seconds


def in_words(seconds: float) -> str:
    return (
        f"{seconds / 60:.0f} minutes"
        if seconds >= 90
        else f"{seconds:.{1 if seconds < 1 else 0}f} s"
    )


def source_of(plan: Plan) -> Source:
    name = plan.flags.get("pretrained-model", DEFAULT_MODEL)
    return Source.find(name, plan.flags.get("pretrained-revision"))


def _weights(config: dict[str, Any]) -> float:
    width = config.get("hidden_size", 768)
    inner = config.get("intermediate_size", 4 * width)
    return config.get("num_hidden_layers", 12) * width * (3.5 * width + 2.4 * inner)


def _rate(plan: Plan, precision: str) -> float:
    if torch.cuda.is_available() and not plan.flags.get("cpu"):
        return GPU_RATE
    # AMX makes a lone bf16 product many times faster, but not the rest of a model's work.
    rate = product_rate(dtype_for(precision, torch.device("cpu")))
    return min(rate, 2 * product_rate(torch.float32))
