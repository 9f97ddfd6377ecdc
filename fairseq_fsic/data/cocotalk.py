"""The paper's authors' files, as ImageCaptioning.pytorch writes them.

NAME.json has the words and lists the images. NAME_label.h5 has the captions as rows of word
numbers, and each image's first and last row, all counted from 1.
"""

import json
from pathlib import Path

import h5py

from fairseq_fsic.common.entries import SPLITS, Entry, file_key
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.memory import Given

UNKNOWN = "<unk>"  # stands for their UNK, and never enters our vocabulary
_ENDING = "_label.h5"


def listing_of(source: Given) -> Path | None:
    """The JSON file, if the source is either of the two."""
    if not (isinstance(source, Path) and source.is_file()):
        return None
    if source.name.endswith(_ENDING):
        return source.with_name(source.name.removesuffix(_ENDING) + ".json")
    return source if source.suffix == ".json" and b'"ix_to_word"' in source.read_bytes() else None


def read_cocotalk(listing: Path, findings: Findings) -> list[Entry]:
    labels = listing.with_name(listing.stem + _ENDING)
    for one, other in ((listing, labels), (labels, listing)):
        if not other.is_file():
            raise InputError(f"{one}: needs {other.name} beside it")
    try:
        entries = _entries(json.loads(listing.read_bytes()), labels)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{listing} and {labels.name}: are damaged, or were not written together ({error!r})"
        ) from error
    if any(entry.split in ("valid", "test") for entry in entries):
        findings.remark(
            "files whose references are cut short and lack their rare words. For scores that "
            "compare with papers', give the Karpathy JSON as --valid and --test",
            labels.name,
        )
    return entries


def _entries(listed: dict, labels: Path) -> list[Entry]:
    words = {int(n): UNKNOWN if word == "UNK" else word for n, word in listed["ix_to_word"].items()}
    with h5py.File(labels, locking=False) as file:
        rows, firsts, lasts = (
            file[name][:].tolist() for name in ("labels", "label_start_ix", "label_end_ix")
        )
    entries = []
    for image, first, last in zip(listed["images"], firsts, lasts, strict=True):
        if not 1 <= first <= last <= len(rows):
            raise ValueError(f"there are no rows {first} to {last}")
        captions = [" ".join(words[n] for n in row if n) for row in rows[first - 1 : last]]
        name = file_key(str(image.get("file_path") or image["id"]))
        split = SPLITS[image["split"]]
        entries.append(Entry(name, image.get("id", name), list(filter(None, captions)), split))
    return entries
