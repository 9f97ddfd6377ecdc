"""How long work takes here: its arithmetic, over the rate that this machine is measured at."""

import time
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.streams import spread
from fairseq_fsic.kernels.devices import training_device
from fairseq_fsic.models.pretrained.loading import skeleton
from fairseq_fsic.models.pretrained.tower import Tower
from fairseq_fsic.models.pretrained.vocabulary import PretrainedVocabulary
from fairseq_fsic.training.flags import number
from fairseq_fsic.training.recipes import Flags
from fairseq_fsic.training.schedule import vocabulary_for

START_UP, LOADING = 12, 6  # seconds: for a process to import its libraries, and for a base model
STEP = 0.0006  # seconds that a small decoder's time step costs, whatever its size
ENCODER = 40e9  # operations for an image in the default encoder, and for its new words
FIT_PASSES = 3.5  # over the pairs, after which they usually fit
SAMPLE_COST = 0.45  # of a token read in bulk, as samples share their beginnings
TEXTS = 60  # that give the captions' length


@dataclass(frozen=True)
class Costs:
    """Seconds for one of each."""

    start: float
    update: float
    decoding: float  # an image, with its ranking
    tower: float = 0  # an image that is not in the cache


@cache
def operations_per_second(device: torch.device, dtype: torch.dtype, int8: bool) -> float:
    """Of a whole network, which reaches about half the rate of one large product."""
    side = 512 if device.type == "cpu" else 4096
    matrix, fastest = torch.ones(side, side, device=device, dtype=dtype), float("inf")
    for _ in range(5):
        started = time.perf_counter()
        float((matrix @ matrix)[0, 0])
        fastest = min(fastest, time.perf_counter() - started)
    share = 0.55
    if device.type != "cpu":
        share = 0.1
    elif int8:
        share = 0.9 if dtype == torch.float32 else 0.7
    return share * 2 * side**3 / fastest


def costs_of(data: PreparedData, flags: Flags) -> Costs:
    vocabulary, device = vocabulary_for(flags, data), training_device(bool(flags.get("cpu")))
    paired = data.counts["paired_captions"]
    rows = spread(np.arange(paired or data.counts["unpaired_captions"]), TEXTS)
    length = 1 + np.mean([len(ids) for ids in vocabulary.encode_all(list(map(data.caption, rows)))])
    captions = paired / data.counts["paired_images"] if paired else 0
    if not isinstance(vocabulary, PretrainedVocabulary):
        rate = operations_per_second(device, torch.float32, False)
        return _of_small_decoder(data, flags, length, captions, rate)
    tower = Tower(vocabulary, str(device), flags.get("pretrained-precision", "auto"))
    rate, model = (
        operations_per_second(device, tower.dtype, tower.int8),
        skeleton(vocabulary.spec.source),
    )
    language = sum(weight.numel() for weight in model.get_decoder().parameters())
    rest = sum(weight.numel() for weight in model.parameters()) - language
    vision = rest - model.get_output_embeddings().weight.numel()
    prompt, token = vocabulary.blank["input_ids"].size(1), 2 * language / rate
    patches = vocabulary.blank["pixel_values"].numel() / (3 * 16 * 16)
    learned = number(flags, "batch-size") * (prompt + captions * length)
    if "labelled-batch-size" in flags:
        learned += number(flags, "labelled-batch-size") * (prompt + 2 * length)
    samples = len(data.fields) * length * (2 + SAMPLE_COST * number(flags, "decode-beam", 1))
    return Costs(
        START_UP + LOADING,
        2.4 * learned * token * number(flags, "ensemble-size", 1),
        (prompt + samples) * token + ENCODER / rate,
        2.3 * max(vision, 0) * patches / rate,
    )


def training_seconds(data: PreparedData, flags: Flags, uncached: int) -> float:
    """`uncached` is how many of its images have yet to go through a tower."""
    costs, updates = costs_of(data, flags), number(flags, "max-update")
    if float(flags.get("stop-at-fit", 0)):
        passes = FIT_PASSES * len(data.split("train").rows) / number(flags, "batch-size", 1)
        updates = min(updates, round(passes))
    valid = min(data.unseen_images, number(flags, "max-valid-images") or data.unseen_images)
    validations = -(-updates // number(flags, "updates-per-epoch", 100))
    work = updates * costs.update + validations * valid * costs.decoding
    return costs.start + work + uncached * costs.tower


def _of_small_decoder(
    data: PreparedData, flags: Flags, length: float, captions: float, rate: float
) -> Costs:
    width, members = number(flags, "width", 512), number(flags, "ensemble-size", 3)
    token = 2 * width * (10 * width + len(data.vocabulary)) / rate
    steps = 2 * length * STEP  # the longest caption of a batch has about twice the mean

    def read(count: float) -> float:
        return count * length * token + steps if count else 0

    corpus, images = (
        min(data.counts[f"unpaired_{kind}s"], number(flags, f"unpaired-{kind}-batch-size", usual))
        for kind, usual in (("caption", 250), ("image", 50))
    )
    update = 3 * members * read(number(flags, "batch-size", 50) * captions) + 3 * read(
        corpus + images
    )
    update += 2 * number(flags, "inner-steps", 100) * read(corpus)
    if float(flags.get("lambda-images", 0.1)) and not number(flags, "distill-after-updates"):
        update += (2 * members + 3) * read(images * number(flags, "pseudo-beam", 5))
    return Costs(START_UP, update, 3 * members * number(flags, "decode-beam", 5) * length * token)
