"""A labeller: a file named red-circle.png gets the caption "a photo of red circle"."""

import re
from dataclasses import dataclass
from pathlib import Path

from fairseq_fsic import register_labeller, setting


@dataclass
class NameSettings:
    name_opening: str = setting("a photo of", "the words before those of the file's name")


@register_labeller("names", NameSettings)
def from_name(settings: NameSettings, image: Path, context: dict[str, str]) -> dict[str, float]:
    words = re.findall(r"[^\W\d_]+", image.stem)
    return {" ".join([settings.name_opening, *words]): 1.0} if words else {}
