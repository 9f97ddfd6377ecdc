"""A model's captions of unpaired images, which a run then learns beside the pairs.

The file is JSON. `data` is a digest of the data set. Each item of `images` is one of its rows,
and that image's captions with their weights.
"""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_fsic.common.atomic import write_json
from fairseq_fsic.common.errors import InputError

if TYPE_CHECKING:
    from fairseq_fsic.data.dataset import PreparedData

PseudoLabel = list[tuple[str, float]]  # an image's captions, with weights that sum to 1
Labels = dict[int, PseudoLabel]


def read_labels(path: Path) -> tuple[str, Labels]:
    try:
        stored = json.loads(path.read_bytes())
        return stored["data"], {
            int(row): [(str(text), float(weight)) for text, weight in own]
            for row, own in stored["images"]
        }
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path}: the labels are missing or damaged") from error


def write_labels(path: Path, data: str, labels: Labels) -> None:
    write_json(path, {"data": data, "images": list(labels.items())})


def labels_key(data: "PreparedData") -> str:
    return data.manifest["inputs"]["images or captions"]
