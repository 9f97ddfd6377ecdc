"""A project's models, and which of them a path means."""

import re
from dataclasses import dataclass
from pathlib import Path

from fairseq_fsic.project import store

RUN, DATA = "run", "data"  # in a project, these names mean the current model and its data


@dataclass
class Model:
    number: int
    run: str  # its folders in the project
    data: str
    key: str = ""  # a digest of all that it is trained from
    data_key: str = ""  # the same for its data set
    finished: str | None = None  # when
    name: str = ""  # that the user gave it
    kind: str = "a model"  # its base, or its recipe
    learned: int = 0  # captioned images
    captions: int = 0  # items that had one then
    summary: str = ""  # its score in a sentence, or why it has none
    score: str | None = None  # in a few words, if there were enough images for it to mean much

    @property
    def author(self) -> str:
        return f"{self.kind} (model {self.number})"


def is_project(path: Path, surely: bool = False) -> bool:
    """Of any release. Earlier ones had only data sets with their runs, or the page's database.

    `prepare` and `train` by hand can leave the same folders, so `surely` asks for nothing else.
    """
    if (path / store.FILE).is_file() or (path / "review.sqlite").is_file():
        return True
    if not ((path / DATA / "dataset.json").is_file() and (path / RUN).is_dir()):
        return False
    names = {file.name for file in path.iterdir()}
    only_ours = all(
        re.fullmatch(r"(data|run)(-\d+)?(\..+)?|captions\.csv.*|\..*", n) for n in names
    )
    return not surely or (only_ours and not names.isdisjoint(["captions.csv", "data-2"]))
