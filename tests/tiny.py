"""Tiny models and batches."""

import torch

import examples.gru_decoder  # noqa: F401 (a decoder with none of the optional methods)
from fairseq_fsic.criterions.extra_terms import TERM_TYPES, ObjectiveSettings
from fairseq_fsic.criterions.self_distillation import WeightedSum
from fairseq_fsic.models.batches import Batch, Images
from fairseq_fsic.models.caption_model import CaptionModel, ModelSettings
from fairseq_fsic.models.registry import architecture
from fairseq_fsic.retrieval.fitted import FittedParts, TrainingSample
from fairseq_fsic.text.symbols import EOS, PAD, SPECIALS
from fairseq_fsic.text.vocabulary import Words

SHIPPED = ["fsic_nic", "fsic_att2in2", "fsic_updown", "fsic_transformer"]
FAIRSEQS = ["fsic_fairseq_lstm", "fsic_fairseq_transformer"]
ARCHS = [*SHIPPED, *FAIRSEQS, "gru"]
NIC = ("cell", "image_input", "image_shortcut", "embeddings")
VOCABULARY, FEATURES, REGIONS = 9, 6, 3


def model(arch="fsic_nic", vocabulary=VOCABULARY, seed=0, dtype=torch.float64, **settings):
    torch.manual_seed(seed)
    values = {"width": 8, "dropout": 0.0, "layers": 2, "heads": 2}
    values |= {key: settings.pop(key) for key in list(settings) if key in (*values, *NIC)}
    own = ModelSettings(**{"decode_max_len": 4} | settings)
    decoders = [
        architecture(arch).build(values, vocabulary, FEATURES) for _ in range(own.ensemble_size)
    ]
    built = CaptionModel(decoders, own, FEATURES).to(dtype)
    built.vocabulary = Words(
        "\n".join([*SPECIALS, *(f"w{i}" for i in range(4, vocabulary))]).encode()
    )
    with torch.no_grad():  # so that teachers differ from students, and predictions are not flat
        for parameter in built.parameters():
            parameter += 0.4 * torch.randn_like(parameter)
    return built


def images(count, dtype=torch.float64):
    mask = torch.arange(REGIONS) < torch.randint(1, REGIONS + 1, (count, 1))
    return Images(torch.randn(count, REGIONS, FEATURES, dtype=dtype), mask)


def captions(count, longest=5, vocabulary=VOCABULARY):
    lengths, steps = torch.randint(1, longest + 1, (count, 1)), torch.arange(longest + 1)
    tokens = torch.randint(4, vocabulary, (count, longest + 1))
    return tokens.masked_fill(steps == lengths, EOS).masked_fill(steps > lengths, PAD)


def batch(dtype=torch.float64):
    owners = torch.tensor([0, 0, 1, 2])
    return Batch(images(3, dtype), captions(4), owners, images(3, dtype), captions(4))


def objective(seed=0, **settings):
    own = ObjectiveSettings(**settings)
    return WeightedSum([kind(own) for kind in TERM_TYPES], seed)


def fitted(retrieve_by="text"):
    sample = TrainingSample(
        images(12, torch.float32),
        captions(30),
        torch.randn(30, FEATURES),
        torch.arange(8) // 2,
        torch.arange(VOCABULARY),
    )
    return FittedParts(lambda: sample, retrieve_by)
