"""A command replaces only an empty file or an earlier output of its own, unless it is forced."""

import re
from pathlib import Path

from fairseq_fsic.errors import InputError

# How each output begins, in this release and in earlier ones.
CAPTIONS = (
    rb'image,caption,log_probability,agreement|\[\n \{\n  "image": .*\n  "caption": .*\n  "log_p'
)
PROGRESS = rb'\{"fsic caption"'
RESULTS = rb'\[\n \{\n  "image_id": .*\n  "caption": .*\n \}'
REPORT = rb"<!doctype html>(?s:.*): captioning report</title>"
REVIEW = rb"<!doctype html>(?s:.*)<title>Review the drafts</title>"
COMPARISON = (
    rb'\| Variant \| CIDEr \||\[\n \{\n  "name": .*\n  "cider"|\x89PNG(?s:.{0,80})Matplotlib'
)
NOTHING = rb"(?!)"  # for a file that users edit


def claim(path: Path, ours: bytes, force: bool = False) -> None:
    """Call it before the slow work."""
    if force or not path.is_file():
        return
    with path.open("rb") as file:
        start = file.read(2**15)
    if start and not re.match(ours, start):
        held = "may hold your corrections" if ours == NOTHING else "is not this command's output"
        raise InputError(f"{path}: exists, and {held}. Use another --out, or --force to replace it")
