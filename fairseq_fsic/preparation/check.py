"""The data check, which runs before any slow work."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tqdm import tqdm

from fairseq_fsic.data.entries import Entry
from fairseq_fsic.data.words import words
from fairseq_fsic.errors import InputError
from fairseq_fsic.preparation.collect import Collection, place
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.images import check_image


def check_files(collection: Collection) -> dict[str, str]:
    """Decode every image that has a file and set its digest. Return the failures by path."""
    problems = {}

    def inspect(entry: Entry) -> None:
        try:
            entry.digest = check_image(Path(place(entry)))
        except InputError as error:
            problems[place(entry)] = str(error)

    entries = [entry for entry in collection.entries() if entry.path]
    with ThreadPoolExecutor() as pool:
        list(tqdm(pool.map(inspect, entries), "Checking images", len(entries), delay=2))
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
    """Report duplicates, and whatever training shares with the validation and test sets."""
    parts = collection.parts
    first: dict[str, tuple[str, Entry]] = {}
    unpaired = []
    for part in ("test", "valid", "train", "unpaired"):
        for entry in parts[part]:
            other, twin = first.setdefault(entry.digest or place(entry), (part, entry))
            names = entry.name if twin.name == entry.name else f"{entry.name} = {twin.name}"
            if part == "unpaired" and other in ("valid", "test"):
                findings.add(f"unpaired images that are also {other} images, left out", names)
                continue
            if other != part and other != "train":
                findings.add(f"{part} images that are also {other} images, kept", names)
            elif twin is not entry:
                findings.add("duplicate images, kept", names)
            if part == "unpaired":
                unpaired.append(entry)
    parts["unpaired"] = unpaired

    for entry in parts["train"]:
        if len(set(entry.captions)) < len(entry.captions):
            findings.add("paired images with the same caption twice, kept", entry.name)
    counts = Counter(collection.corpus)
    for caption, count in counts.items():
        if count > 1:
            findings.add("unpaired captions that are repeated, kept", repr(caption))
    held = {
        tuple(words(caption)): split
        for split in ("valid", "test")
        for entry in parts[split]
        for caption in entry.captions
    }
    for caption in dict.fromkeys([*collection.paired_captions(), *counts]) if held else ():
        if split := held.get(tuple(words(caption))):
            findings.add(f"training captions that are also {split} captions, kept", repr(caption))
