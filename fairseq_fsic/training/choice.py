"""The default recipe, from facts about the data that cost no training."""

import logging
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import regex

from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.streams import spread
from fairseq_fsic.models.pretrained.spec import PretrainedSettings
from fairseq_fsic.models.pretrained.vocabulary import vocabulary_of
from fairseq_fsic.models.registry import PRETRAINED
from fairseq_fsic.text.words import words
from fairseq_fsic.training.recipes import Flags
from fairseq_fsic.training.schedule import small_recipe

log = logging.getLogger(__name__)

LEAST_TEXT = 200  # sentences, for a small decoder to learn a language
SHARED = 0.25  # of the images; Flickr8k's Chinese captions reach 0.1, and UCM's 0.35
LEAST_SHARED = 5  # different captions that several images have; a few are only repeats
FOREIGN = 1.7  # tokens a word; English takes 1.1
MULTILINGUAL = "Qwen/Qwen3-VL-2B-Instruct"


class Choice(NamedTuple):
    recipe: str
    reason: str = ""  # where it is not the usual one


def choose_recipe(data: PreparedData, flags: Flags) -> Choice:
    """Of the flags, only those that name a model have a say."""
    corpus, small = data.counts["unpaired_captions"], small_recipe(data)
    ranks_sentences = data.caption_kind == "sentence" and not data.fields[1:]
    pretrained = "best" if corpus >= LEAST_TEXT and ranks_sentences else "pretrained"
    if "pretrained-model" in flags or flags.get("arch") == PRETRAINED:
        return Choice(pretrained)
    if "arch" in flags:
        return Choice(small)
    if not all(e.digest for part in data.parts.values() for e in part.entries):
        return Choice(small, "a pretrained model needs image files, and the data has only features")
    if _share_captions(data):
        reason = "many images have the same caption"
        return Choice(small if corpus >= LEAST_TEXT else "lookup", reason)
    if _base_knows_language(data):
        return Choice(pretrained)
    reason = "the default pretrained model knows little of this language"
    log.warning("With a GPU or much time, try --pretrained-model %s: %s.", MULTILINGUAL, reason)
    enough = corpus + data.counts["paired_captions"] >= LEAST_TEXT
    return Choice(small, reason) if enough else Choice(pretrained)


def _share_captions(data: PreparedData) -> bool:
    """Are they stock sentences? Long texts, and those with a row of facts, belong to one image."""
    pairs, owners = data.parts["train"].entries, defaultdict(set)
    if data.caption_kind != "sentence" or data.fields[1:] or any(entry.context for entry in pairs):
        return False
    for entry in pairs:
        for caption in entry.captions:
            owners[tuple(words(caption))].add(entry.picture)
    shared = [pictures for pictures in owners.values() if len(pictures) > 1]
    return len(shared) >= LEAST_SHARED and len(set().union(*shared)) >= SHARED * len(pairs)


def _base_knows_language(data: PreparedData) -> bool:
    rows = np.arange(data.counts["paired_captions"] or data.counts["unpaired_captions"])
    texts = [data.caption(row) for row in spread(rows, 200)]
    letters = "".join(regex.findall(r"\p{L}", "".join(texts)))
    latin = len(regex.findall(r"\p{Latin}", letters)) >= 0.9 * len(letters)
    if not latin:
        return False
    # A model that saw little of a language spells its words in many pieces.
    spelled = [word for text in texts for word in words(text) if not word[0].isdigit()]
    tokens = vocabulary_of(PretrainedSettings().spec).encode(" ".join(spelled))
    return len(tokens) / max(1, len(spelled)) < FOREIGN
