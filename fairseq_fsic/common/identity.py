"""What a feature store, a checkpoint and an export record of their encoder."""

from dataclasses import dataclass, field
from typing import Any

DEFAULT_ENCODER = "google/siglip-base-patch16-224"


@dataclass(frozen=True)
class Preprocessing:
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str  # one of Pillow's filters
    crop: bool = False  # take the central square, rather than squash the whole image


@dataclass(frozen=True)
class Identity:
    name: str
    grid: int  # regions along each side; 0 for the pooled vector
    preprocessing: Preprocessing
    # The commit on the hub. Stored digests hash the `repr`, and earlier releases recorded none.
    revision: str | None = field(default=None, repr=False, compare=False)

    @classmethod
    def parse(cls, record: dict[str, Any] | None) -> "Identity | None":
        if record is None:
            return None
        steps = record["preprocessing"]
        steps = steps | {"mean": tuple(steps["mean"]), "std": tuple(steps["std"])}
        return cls(record["name"], record["grid"], Preprocessing(**steps), record.get("revision"))


def describe(identity: Identity | None) -> str:
    if identity is None:
        return "an unknown encoder"
    grid = f", grid {identity.grid}" if identity.grid else ""
    return f"{identity.name}{grid}{', cropped' if identity.preprocessing.crop else ''}"
