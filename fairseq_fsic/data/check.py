"""The data check, which runs before any slow work."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.progress import tracked
from fairseq_fsic.data.collect import Collection, place
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.readers.copies import COARSE, copies_among, miniature
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.images import file_digest, load_image
from fairseq_fsic.text.words import words

FEW_IMAGES = 20  # with fewer, chance could make most of them share a sentence with the corpus
STOCK_SHARE = 0.25  # of the captions
_GARBLED = re.compile("Ã[\x80-\xbf]|â€")  # UTF-8 that was read as cp1252
_ORDER = ("test", "valid", "train", "unpaired")  # an image belongs to the first part that has it


def check_files(collection: Collection) -> dict[str, str]:
    """Decode each image's file, set its digest, and mark copies. Return the failures by path."""
    problems = {}

    def inspect(entry: Entry) -> np.ndarray | None:
        try:
            small = miniature(load_image(Path(place(entry)), 4 * COARSE))
        except InputError as error:
            problems[place(entry)], entry.digest = str(error), None
            return None
        entry.digest = file_digest(Path(place(entry)))
        return small

    entries = [entry for part in _ORDER for entry in collection.parts[part] if entry.path]
    with ThreadPoolExecutor() as pool:
        found = list(tracked(pool.map(inspect, entries), "Checking images", len(entries), "image"))
    if sound := [entry for entry in entries if entry.digest]:
        paths, captioned = [Path(place(e)) for e in sound], sum(bool(e.captions) for e in sound)
        coarse = np.stack([small for small in found if small is not None])
        for original, copy in copies_among(paths, coarse, captioned):
            if sound[copy].digest != sound[original].digest:
                sound[copy].copy_of = sound[original].digest
    return problems


def drop_unusable(
    collection: Collection,
    has_features: Callable[[Entry], bool],
    problems: dict[str, str],
    findings: Findings,
) -> None:
    def usable(entry: Entry) -> bool:
        if entry.digest or has_features(entry):
            return True
        if entry.path:
            findings.add("unreadable images, left out", problems[entry.path])
        elif entry.captions:
            findings.add("captions without an image, left out", entry.name)
        else:
            findings.add("listed images that do not exist, left out", entry.name)
        return False

    collection.parts = {part: list(filter(usable, es)) for part, es in collection.parts.items()}


def check_overlap(collection: Collection, findings: Findings) -> None:
    """Keep validation and test images out of training, and report what else is repeated."""
    parts = collection.parts
    first: dict[str, tuple[str, Entry]] = {}
    for part in _ORDER:
        kept = []
        for entry in parts[part]:
            key = entry.picture if entry.digest else place(entry)
            other, twin = first.setdefault(key, (part, entry))
            names = entry.name if twin.name == entry.name else f"{entry.name} = {twin.name}"
            if other != part and part != "valid":
                report = findings.remark if other == "train" else findings.add
                report(f"{part} images that are also {other} images, left out", names)
                continue
            if other != part:
                findings.add(f"{part} images that are also {other} images, kept", names)
            elif twin is not entry:
                findings.add("duplicate images, kept", names)
            kept.append(entry)
        parts[part] = kept

    held_out = {
        _spelling(caption): split
        for split in ("valid", "test")
        for entry in parts[split]
        for caption in entry.captions
    }
    stock = _stock_sentences(collection)
    answers = {text: split for text, split in held_out.items() if text not in stock}
    _drop_from_corpus(collection, _pairs_in_corpus(collection) | answers, findings)
    for entry in parts["train"]:
        if any(map(_GARBLED.search, entry.captions)):
            findings.add(
                "captions that look garbled, as if read in a wrong encoding, kept", entry.name
            )
        if len(set(entry.captions)) < len(entry.captions):
            findings.add("paired images with the same caption twice, kept", entry.name)
    for caption, count in Counter(collection.corpus).items():
        if count > 1:
            findings.add("unpaired captions that are repeated, kept", repr(caption))
    for caption in dict.fromkeys([*collection.paired_captions(), *collection.corpus]):
        if held_out and (split := held_out.get(_spelling(caption))):
            findings.add(f"training captions that are also {split} captions, kept", repr(caption))


def _spelling(caption: str) -> str:
    """Equal for two captions that every score takes for the same."""
    return " ".join(words(caption))


def _stock_sentences(collection: Collection) -> set[str]:
    """The captions that several pictures share, if that is the rule in this data.

    They are no one image's answer, and a corpus of such data would be nearly empty without them.
    """
    pictures = defaultdict(set)
    for entry in collection.entries():
        for caption in entry.captions:
            pictures[_spelling(caption)].add(entry.picture if entry.digest else place(entry))
    shared = {text: len(own) for text, own in pictures.items() if len(own) > 1}
    is_usual = sum(shared.values()) >= STOCK_SHARE * sum(map(len, pictures.values()))
    return set(shared) if is_usual else set()


def _drop_from_corpus(collection: Collection, splits: dict[str, str], findings: Findings) -> None:
    """`splits` names the split of each spelling that must go."""
    if not splits:
        return
    kept = []
    for caption in collection.corpus:
        if split := splits.get(_spelling(caption)):
            findings.add(f"unpaired captions of the {split} images, left out", repr(caption))
        else:
            kept.append(caption)
    collection.corpus = kept


def _pairs_in_corpus(collection: Collection) -> dict[str, str]:
    """The pairs' own sentences, if the corpus was made from them: held-out pairs judge a model too.

    A corpus may well share stock sentences with the pairs, so it must have those of most images.
    """
    entries = collection.parts["train"]
    if not entries or not collection.corpus:
        return {}
    own = [set(map(_spelling, entry.captions)) for entry in entries]
    owners = Counter(text for texts in own for text in texts)
    counts = Counter(text for text in map(_spelling, collection.corpus) if text in owners)
    unique = {text for text, count in counts.items() if count == owners[text] == 1}
    if 2 * sum(not unique.isdisjoint(texts) for texts in own) > max(len(entries), FEW_IMAGES):
        return dict.fromkeys(unique, "train")
    return {}


def require_earlier_captions(collection: Collection, earlier: PreparedData) -> None:
    """Building on a data set must not lose its captions by an oversight."""
    now: Counter[str | None] = Counter()
    for entry in collection.entries():
        now.update(dict.fromkeys({entry.digest, place(entry)} - {None}, len(entry.captions)))
    lost = [
        entry.name
        for part in earlier.parts.values()
        for entry in part.entries
        if len(entry.captions) > max(now[entry.digest], now[place(entry)])
    ]
    losses = {
        f"captions of {len(lost)} images, such as {''.join(lost[:1])}": lost and "--pairs",
        "unpaired captions": earlier.counts["unpaired_captions"]
        and not collection.corpus
        and "--unpaired-captions",
    }
    for what, flag in losses.items():
        if flag:
            raise InputError(
                f"{earlier.path}: has {what}, which these inputs lack. Keep them with "
                f"{flag} {shlex.quote(str(earlier.path))}, or leave them out with --drop-captions"
            )
