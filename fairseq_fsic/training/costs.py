"""How long things will take on this machine: their arithmetic, at its measured rate.

The shares of that rate which each job reaches were measured on a CPU. Expect a factor of two.
"""

from typing import NamedTuple

import numpy as np
import torch

from fairseq_fsic.data.streams import spread
from fairseq_fsic.hardware.devices import dtype_for, product_rate
from fairseq_fsic.storage.dataset import PreparedData
from fairseq_fsic.training.plan import Plan

START_UP = 15  # seconds
GPU_RATE = 5e12  # a guess, for a modest card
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
    work, counts = plan.traits.work(plan.settings, data), data.counts
    rate, each = (
        _rate(plan, work.precision),
        counts["paired_captions"] / max(1, counts["paired_images"]),
    )
    rows = np.arange(counts["paired_captions"] or counts["unpaired_captions"])
    length = 1 + plan.view(data).lengths(spread(rows, 200)).mean() if len(rows) else 1
    pairs, token = plan.number("batch-size", 50) * bool(each), work.token / rate
    unpaired = [plan.number(f"unpaired-{kind}-batch-size") for kind in ("image", "caption")]
    if work.tower:  # then the unpaired data is read only where there are no pairs
        tokens = pairs * (work.prefix + each * length) or unpaired[0] * work.prefix
        written = work.prefix + plan.number("decode-beam", 5) * length / 2  # samples share rows
    else:
        tokens, written = (
            length * (pairs * each + sum(unpaired)),
            plan.number("decode-beam", 5) * length,
        )
    return Costs(
        work.update_factor * tokens * token,
        work.decoding_factor * written * token,
        work.tower / rate,
        ENCODER_WORK / _rate(plan, "auto"),
    )


def training_seconds(plan: Plan, data: PreparedData) -> float:
    costs, updates, view = costs_of(plan, data), plan.number("max-update"), plan.view(data)
    valid = min(data.unseen_images, plan.number("max-valid-images") or data.unseen_images)
    validations = -(-updates // plan.number("updates-per-epoch", 100))
    lacking = {part: view.prepare_images(data.parts[part].rows)[0] for part in ("train", "valid")}
    learned = min(lacking["train"], updates * plan.number("batch-size"))
    learned += 0 if data.counts["paired_images"] else plan.number("max-unpaired-images")
    seconds = START_UP + updates * costs.update + validations * valid * costs.decoding
    return seconds + costs.tower * (learned + min(valid, lacking["valid"]))


def in_words(seconds: float) -> str:
    return (
        f"{seconds / 60:.0f} minutes"
        if seconds >= 90
        else f"{seconds:.{1 if seconds < 1 else 0}f} s"
    )


def uses_gpu(plan: Plan) -> bool:
    return torch.cuda.is_available() and not plan.flags.get("cpu")


def _rate(plan: Plan, precision: str) -> float:
    if uses_gpu(plan):
        return GPU_RATE
    # AMX makes a lone bf16 product many times faster, but not the rest of a model's work.
    rate = product_rate(dtype_for(precision, torch.device("cpu")))
    return min(rate, 2 * product_rate(torch.float32))
