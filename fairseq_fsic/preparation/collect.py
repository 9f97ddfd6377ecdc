"""Reading the inputs and dealing them into the parts of a data set."""

import random
from dataclasses import dataclass, replace
from pathlib import Path

from fairseq_fsic.data.entries import Entry, file_key
from fairseq_fsic.errors import InputError
from fairseq_fsic.preparation.request import Request
from fairseq_fsic.readers.captions import METADATA, read_captions
from fairseq_fsic.readers.corpus import read_corpus
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.folders import list_images
from fairseq_fsic.readers.matching import find_files
from fairseq_fsic.storage.dataset import PARTS


@dataclass
class Collection:
    parts: dict[str, list[Entry]]
    corpus: list[str]  # the unpaired captions

    def entries(self) -> list[Entry]:
        return [entry for part in PARTS for entry in self.parts[part]]

    def paired_captions(self) -> list[str]:
        return [caption for entry in self.parts["train"] for caption in entry.captions]

    def counts(self) -> dict[str, int]:
        return {
            "paired_images": len(self.parts["train"]),
            "paired_captions": len(self.paired_captions()),
            "unpaired_images": len(self.parts["unpaired"]),
            "unpaired_captions": len(self.corpus),
            "valid_images": len(self.parts["valid"]),
            "test_images": len(self.parts["test"]),
        }


def draw_paired(count: int, fraction: float) -> list[int]:
    """The positions that the paper's authors drew."""
    return random.Random(0).sample(range(count), int(fraction * count + 0.5))


def collect(request: Request, findings: Findings) -> Collection:
    parts: dict[str, list[Entry]] = {part: [] for part in PARTS}
    for path in request.pairs:
        for entry in _read(path, request, findings):
            parts[entry.split or "train"].append(entry)
    for split, given in (("valid", request.valid), ("test", request.test)):
        if given:
            entries = _read(given, request, findings)
            labelled = [entry for entry in entries if entry.split == split]
            if not labelled and len({entry.split for entry in entries}) > 1:
                raise InputError(f"{given}: has several splits, but no {split} images")
            for entry in parts[split] if given not in request.pairs else []:
                findings.add(
                    f"images of the pairs' {split} split, replaced by --{split}", entry.name
                )
            parts[split] = labelled or entries
        for entry in parts[split]:
            if not entry.captions:
                findings.add(f"{split} images without a caption, left out", entry.name)
        parts[split] = [entry for entry in parts[split] if entry.captions]

    training = _merged(parts["train"])
    parts["train"] = [entry for entry in training if entry.captions]
    parts["unpaired"] = [entry for entry in training if not entry.captions]
    corpus = [
        caption
        for path in request.unpaired_captions
        for caption in read_corpus(path, request.reading, findings)
    ]
    if request.paired_fraction is not None:
        everything = parts["train"]
        drawn = draw_paired(len(everything), request.paired_fraction)
        if everything and not drawn:
            raise InputError(
                f"--paired-fraction {request.paired_fraction} of {len(everything)} images is none"
            )
        parts["train"] = [everything[i] for i in drawn]
        rest = [everything[i] for i in sorted(set(range(len(everything))) - set(drawn))]
        parts["unpaired"] += [replace(entry, captions=[]) for entry in rest]
        # An outside corpus takes the place of the other images' captions, as in Table 2.
        corpus = corpus or [caption for entry in rest for caption in entry.captions]
    for path in request.unpaired_images:
        parts["unpaired"] += _unpaired(path, request, findings)
    # A folder of unpaired images usually holds the captioned ones too.
    paired = {place(entry) for entry in parts["train"]}
    parts["unpaired"] = [e for e in _merged(parts["unpaired"]) if place(e) not in paired]
    return Collection(parts, corpus)


def place(entry: Entry) -> str:
    """Equal for two entries if they are the same file."""
    return entry.path or entry.name


def _read(path: Path, request: Request, findings: Findings) -> list[Entry]:
    unpacked = request.out.resolve().with_name(f"{request.out.resolve().name}.images")
    entries = read_captions(path, replace(request.reading, unpack_to=unpacked), findings)
    if not any(entry.captions for entry in entries):
        raise InputError("; ".join([f"{path}: has no captions", *findings.summary()]))
    if path.is_dir() or path.name.lower() in METADATA:  # its captions are for its own images
        find_files(entries, [path if path.is_dir() else path.parent], findings)
    return _located(entries, [request.images, None if path.is_dir() else path.parent], findings)


def _unpaired(path: Path, request: Request, findings: Findings) -> list[Entry]:
    if not path.is_dir():
        names = [name for line in request.reading.open(path).lines if (name := line.strip())]
        if not names:
            raise InputError(f"{path}: lists no images")
        entries = [Entry(file_key(name), name) for name in names]
        return _located(entries, [request.images, path.parent], findings)
    folder, images = path.resolve(), request.images and request.images.resolve()
    root = images if images and folder.is_relative_to(images) else folder
    names = [file.relative_to(root).as_posix() for file in list_images(folder)]
    return _located([Entry(file_key(name), name) for name in names], [root], findings)


def _located(entries: list[Entry], folders: list[Path | None], findings: Findings) -> list[Entry]:
    find_files(entries, [folder for folder in folders if folder], findings)
    return entries


def _merged(entries: list[Entry]) -> list[Entry]:
    merged: dict[str, Entry] = {}
    for entry in entries:
        if (first := merged.setdefault(place(entry), entry)) is not entry:
            first.captions += entry.captions
    return list(merged.values())
