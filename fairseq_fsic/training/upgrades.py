"""Costlier settings of the pretrained model, which the default tries where there is time."""

import logging
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.data.streams import some_of
from fairseq_fsic.readers.images import load_image
from fairseq_fsic.training.jobs import Job
from fairseq_fsic.training.recipes import Flags

log = logging.getLogger(__name__)

DETAILED = 600  # pixels on the longer side, from which tiles show more than the one square does
WORTH = 1.02  # times the score, to pay for slower captioning ever after


class Upgrade(NamedTuple):
    name: str  # its stage's folder ends in this
    flags: Flags
    cost: float  # times the training; stated, as an estimate would have to ask the hub

    def of(self, job: Job) -> Job:
        return replace(job, overrides=job.overrides | self.flags, label=f"{job.label}-{self.name}")

    def is_open(self, job: Job) -> bool:
        """The user has not decided it by hand."""
        return self.flags.keys().isdisjoint(job.overrides)

    def __str__(self) -> str:
        return " ".join(f"--{flag} {value}" for flag, value in self.flags.items())


LARGER = Upgrade("larger", {"pretrained-model": "HuggingFaceTB/SmolVLM-500M-Instruct"}, 2)
TILES = Upgrade("tiles", {"pretrained-resolution": 1024}, 4)


def possible(job: Job) -> list[Upgrade]:
    found = [LARGER, TILES] if _detailed(job) else [LARGER]
    return [one for one in found if one.is_open(job)]


def can_be_had(job: Job, recipe: str) -> bool:
    try:
        plan = job.plan(recipe)
        plan.traits.fetch(plan.settings, job.data)
    except InputError as error:
        log.warning("A pretrained captioner is left out: %s.", error)
        return False
    return True


def _detailed(job: Job) -> bool:
    paths = [entry.path for entry in some_of(job.data.split("train"), 9).entries if entry.path]
    return (
        bool(paths) and median(max(load_image(Path(p), DETAILED).size) for p in paths) >= DETAILED
    )
