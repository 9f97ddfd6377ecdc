"""A text file beside each image, with a caption on each line."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from fairseq_fsic.data.entries import file_key
from fairseq_fsic.readers.findings import Findings

SUFFIXES = (".txt", ".caption", ".captions")


def match_sidecars(
    images: list[Path], files: Iterable[Path], findings: Findings
) -> dict[Path, list[Path]]:
    """For x.png, those of `files` that are called x.txt, x.png.txt or x.caption."""
    exact, loose, found = defaultdict(list), defaultdict(list), defaultdict(list)
    for image in images:
        for name in (image.name, image.stem):
            exact[image.parent, file_key(name)].append(image)
            loose[image.parent, file_key(name).casefold()].append(image)
    for text in (file for file in files if file.suffix.lower() in SUFFIXES):
        name = file_key(text.stem)
        owners = exact[text.parent, name] or loose[text.parent, name.casefold()]
        if not owners:
            findings.add("captions without an image, left out", str(text))
        elif owners[1:]:
            findings.add("sidecars that fit several images, given to each", str(text))
        for image in owners:
            found[image].append(text)
    return found
