"""Reading the inputs and dealing them into the parts of a data set."""

import random
from collections.abc import Container
from dataclasses import dataclass, replace
from pathlib import Path

from fairseq_fsic.common.entries import Entry, file_key
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.formats import is_data_set
from fairseq_fsic.data.cocotalk import listing_of, read_cocotalk
from fairseq_fsic.data.dataset import PARTS, PreparedData
from fairseq_fsic.readers.captions import METADATA, read_captions
from fairseq_fsic.readers.corpus import read_corpus
from fairseq_fsic.readers.findings import DRAFTS, Findings
from fairseq_fsic.readers.folders import list_images
from fairseq_fsic.readers.listings import read_listing
from fairseq_fsic.readers.matching import Finder, find_files
from fairseq_fsic.readers.memory import Given, InMemory, given
from fairseq_fsic.readers.rows import ReadOptions
from fairseq_fsic.settings import PrepareSettings

_TABLES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl")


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


def collect(settings: PrepareSettings, findings: Findings) -> Collection:
    parts: dict[str, list[Entry]] = {part: [] for part in PARTS}
    pairs, images = (
        given("pairs", settings.pairs),
        given("unpaired_images", settings.unpaired_images),
    )
    earlier = [path for path in pairs if isinstance(path, Path) and is_data_set(path)]
    for path in (path for path in pairs if path not in earlier):
        if (listing := listing_of(path)) != path and listing in pairs:
            continue  # the labels are read with their JSON file
        for entry in _read(path, settings, findings):
            parts[entry.split or "train"].append(entry)
    for split, value in (("valid", settings.valid), ("test", settings.test)):
        if len(sources := given(split, value)) > 1:
            raise InputError(f"{split}: takes one file or folder")
        for source in sources:
            entries = _read(source, settings, findings)
            labelled = [entry for entry in entries if entry.split == split]
            if not labelled and len({entry.split for entry in entries}) > 1:
                raise InputError(f"{source}: has several splits, but no {split} images")
            for entry in parts[split] if source not in pairs else []:
                findings.add(
                    f"images of the pairs' {split} split, replaced by --{split}", entry.name
                )
            parts[split] = labelled or entries
        for entry in parts[split]:
            if not entry.captions:
                findings.add(f"{split} images without a caption, left out", entry.name)
        parts[split] = [entry for entry in parts[split] if entry.captions]

    for path in reversed(earlier):
        _add_earlier(parts, PreparedData(path))
    training = _merged(parts["train"])
    parts["train"] = [entry for entry in training if entry.captions]
    parts["unpaired"] = [entry for entry in training if not entry.captions]
    held_out = {entry.name for entry in parts["valid"] + parts["test"]}
    held_out -= {entry.name for entry in training}
    corpus: list[str] = []
    for path in given("unpaired_captions", settings.unpaired_captions):
        corpus += corpus_of(path, settings.read_options(), findings, held_out)

    if settings.paired_fraction is not None:
        everything = parts["train"]
        drawn = draw_paired(len(everything), settings.paired_fraction)
        if everything and not drawn:
            raise InputError(
                f"--paired-fraction {settings.paired_fraction} of {len(everything)} images is none"
            )
        parts["train"] = [everything[i] for i in drawn]
        rest = [everything[i] for i in sorted(set(range(len(everything))) - set(drawn))]
        parts["unpaired"] += [replace(entry, captions=[]) for entry in rest]
        # An outside corpus takes the place of the other images' captions, as in Table 2.
        corpus = corpus or [caption for entry in rest for caption in entry.captions]
    for path in images:
        parts["unpaired"] += _unpaired(path, settings, findings)
    # A folder of unpaired images usually holds the captioned ones too.
    paired = {place(entry) for entry in parts["train"]}
    parts["unpaired"] = [e for e in _merged(parts["unpaired"]) if place(e) not in paired]
    return Collection(parts, corpus)


def corpus_of(
    source: Given, options: ReadOptions, findings: Findings, held_out: Container[str] = ()
) -> list[str]:
    if isinstance(source, Path) and is_data_set(source):
        data = PreparedData(source)
        return list(map(data.caption, data.unpaired_caption_rows))
    if listing := listing_of(source):
        entries = read_cocotalk(listing, Findings())
        return [text for entry in entries if entry.split == "train" for text in entry.captions]
    return read_corpus(source, options, findings, held_out)


def root_of(settings: PrepareSettings) -> Path | None:
    """The folder that the images' names start from."""
    return Path(settings.images) if settings.images else None


def place(entry: Entry) -> str:
    """Equal for two entries if they are the same file."""
    return entry.path or entry.name


def unpacked_folder(out: Path) -> Path:
    """For images that were given inside a table or in memory."""
    return out.resolve().with_name(f"{out.resolve().name}.images")


def _add_earlier(parts: dict[str, list[Entry]], data: PreparedData) -> None:
    """Its captioned images, unless another input has captions for them."""
    captioned = {place(entry) for entries in parts.values() for entry in entries if entry.captions}
    for part in ("train", "valid", "test"):
        kept = [e for e in data.parts[part].entries if place(e) not in captioned]
        parts[part] = [replace(entry, copy_of=None) for entry in kept] + parts[part]


def _options(settings: PrepareSettings, folders: list[Path | None]) -> ReadOptions:
    finder = Finder([folder for folder in folders if folder])
    return replace(
        settings.read_options(), unpack_to=unpacked_folder(Path(settings.out)), find=finder.file_of
    )


def _read(path: Given, settings: PrepareSettings, findings: Findings) -> list[Entry]:
    if isinstance(path, InMemory):
        own, folders = None, [root_of(settings), Path()]
    else:
        # The captions of a folder are for its own images.
        own = path if path.is_dir() else path.parent if path.name.lower() in METADATA else None
        folders = [root_of(settings), None if path.is_dir() else path.parent]
    if listing := listing_of(path):
        if settings.vocabulary != "words":
            raise InputError(f"{path}: holds words, some of them unknown. Add --vocabulary words")
        entries = read_cocotalk(listing, findings)
    else:
        entries = read_captions(path, _options(settings, [own, *folders]), findings)
    if not any(entry.captions for entry in entries) and DRAFTS not in findings.items:
        files = sorted(own.iterdir()) if own and own == path else []
        tables = [file for file in files if file.suffix.lower() in _TABLES]
        advice = [f"if they are in {table}, give that file as --pairs" for table in tables[:1]]
        raise InputError("; ".join([f"{path}: has no captions", *findings.summary(), *advice]))
    if own:
        find_files(entries, [own], findings)
    return _located(entries, folders, findings)


def _unpaired(path: Given, settings: PrepareSettings, findings: Findings) -> list[Entry]:
    if isinstance(path, InMemory) or not path.is_dir():
        near = Path() if isinstance(path, InMemory) else path.parent
        folders = [folder for folder in (root_of(settings), near) if folder]
        records = read_listing(path, folders, _options(settings, []), findings)
        return [one.entry for one in records if one.entry.name]
    folder, images = (
        path.resolve(),
        (root_of(settings) or Path()).resolve() if settings.images else None,
    )
    root = images if images and folder.is_relative_to(images) else folder
    names = [file.relative_to(root).as_posix() for file in list_images(folder, findings)]
    return _located([Entry(file_key(name), name) for name in names], [root], findings)


def _located(entries: list[Entry], folders: list[Path | None], findings: Findings) -> list[Entry]:
    find_files(entries, [folder for folder in folders if folder], findings)
    return entries


def _merged(entries: list[Entry]) -> list[Entry]:
    merged: dict[str, Entry] = {}
    for entry in entries:
        if (first := merged.setdefault(place(entry), entry)) is not entry:
            first.captions = first.captions + entry.captions
            first.context = entry.context | first.context
    return list(merged.values())
