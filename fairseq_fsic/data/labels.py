"""A tutor's captions of unpaired images, as a run keeps them while it learns from them.

The file is JSON. `tutor` is a digest of who wrote it. Each item of `images` is a row of the data
set, and its captions with their weights.
"""

import json
from pathlib import Path

from fairseq_fsic.common.atomic import write_json
from fairseq_fsic.common.errors import InputError

Lessons = dict[int, list[tuple[str, float]]]


def read_lessons(path: Path) -> tuple[str, Lessons]:
    try:
        stored = json.loads(path.read_bytes())
        return stored["tutor"], {
            int(row): [(str(text), float(weight)) for text, weight in own]
            for row, own in stored["images"]
        }
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path}: the lessons are missing or damaged") from error


def write_lessons(path: Path, tutor: str, lessons: Lessons) -> None:
    write_json(path, {"tutor": tutor, "images": list(lessons.items())})
