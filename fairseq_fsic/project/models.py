"""A project's models: trained ones, lookups and tutors. One of them is current."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from fairseq_fsic.project.items import TUTOR
from fairseq_fsic.project.store import Store

RUN, DATA = "run", "data"  # in a project, these names mean the current model and its data


@dataclass
class Agreement:
    """What the user has agreed to send to a tutor, and how it is asked."""

    place: str
    model: str
    folders: list[list[str]]  # whose images may go, each as `Project.place_of` gives it
    columns: list[str]
    prompt: str = ""
    keep_form: bool = True
    parallel: int | None = None


@dataclass
class Model:
    number: int
    kind: Literal["trained", "lookup", "tutor"] = "trained"
    base: str = "a model"  # the pretrained model, the recipe, or the tutor's name
    run: str = ""  # its folders in the project. A tutor has none
    data: str = ""
    key: str = ""  # a digest of all that it is trained from
    data_key: str = ""  # the same for its data set
    finished: str | None = None  # when
    name: str = ""  # that the user gave it
    learned: int = 0  # captioned images
    captions: int = 0  # items that had one then
    summary: str = ""  # its score in a sentence, or why it has none
    score: str | None = None  # in a few words, if there were enough images for it to mean much
    limits: dict[str, Any] = field(default_factory=dict)  # that `learn` was given
    tutor: Agreement | None = None

    @property
    def author(self) -> str:
        return f"{self.base} {TUTOR}" if self.tutor else f"{self.base} (model {self.number})"


def read_models(store: Store) -> list[Model]:
    models = []
    for row in store.query("SELECT * FROM models ORDER BY number"):
        agreed = json.loads(row["tutor"])
        nested = {"limits": json.loads(row["limits"]), "tutor": agreed and Agreement(**agreed)}
        models.append(Model(**dict(row) | nested))
    return models


def save_model(store: Store, model: Model) -> None:
    row = asdict(model)
    row |= {name: json.dumps(row[name]) for name in ("limits", "tutor")}
    marks = ", ".join("?" * len(row))
    store.query(f"REPLACE INTO models ({', '.join(row)}) VALUES ({marks})", *row.values())
