"""All that exists in order to open what earlier releases stored.

Version 2 of each format may hold more than version 1, and means the same by what both hold.
"""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairseq_fsic.data.labels import write_labels
from fairseq_fsic.encoders.hub import ModelPlace

_START = re.compile(r"(core\.)?start\.members\.")


def manifest_of(stored: dict[str, Any]) -> dict[str, Any]:
    """Up to version 2, a data set did not record where it was made, nor its captions as text."""
    return {"made_at": None, "has_texts": stored["format_version"] > 2} | stored


def given_features_digest(*paths: Path | None) -> str:
    """Up to version 2, a data set knew given features by their place and their date."""
    stamps = (repr(path and (path.resolve(), path.stat().st_mtime_ns)) for path in paths)
    return hashlib.sha256("".join(stamps).encode()).hexdigest()[:32]


def weights_of(stored: Mapping[str, Tensor], expected: Collection[str]) -> dict[str, Tensor]:
    """Earlier models lack some of what is measured from the data. It stays empty."""
    later = [name for name in expected if "familiarity." in name or name.endswith("memory.owners")]
    weights = {name: torch.zeros(0, dtype=torch.long) for name in later}
    return weights | {n: w for n, w in stored.items() if n in expected or "familiarity." not in n}


def pretrained_record_of(stored: dict[str, Any], source: ModelPlace) -> dict[str, Any]:
    """Up to version 2, only the model was recorded, and it was always used in this way."""
    if "prompt" in stored:
        return stored
    ends = json.loads(source.file("generation_config.json").read_bytes()).get("eos_token_id")
    return {
        "prompt": "Write a short caption.",
        "resolution": 0,
        "lead": " ",
        "end": ends[-1] if isinstance(ends, list) else ends,
        "squash": True,
        "whole_softmax": False,
    }


def first_token_store(data: Path, source: ModelPlace, digest: str) -> np.ndarray | None:
    """An image's tokens [R, D] in version 1, which squashed it, and had one folder for a model."""
    local = Path(source.name).is_absolute()
    dates = sorted(f.stat().st_mtime_ns for f in Path(source.name).glob("*.safetensors") if local)
    key = json.dumps([source.name, None if local else source.revision, *dates])
    path = data / "tokens-1" / hashlib.sha256(key.encode()).hexdigest()[:16] / f"{digest}.npy"
    return np.load(path) if path.exists() else None


def flags_of(checkpoint: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Up to version 2, a run's folder had no record of its flags, but its checkpoint has them."""
    groups = ("dataset", "optimizer", "lr_scheduler", "optimization", "criterion", "task", "model")
    cfg = {name: checkpoint["cfg"][name] or {} for name in (*groups, "common")}
    cfg = {name: part if isinstance(part, dict) else vars(part) for name, part in cfg.items()}
    values = {key: value for name in groups for key, value in cfg[name].items()}
    values |= {"arch": cfg["model"]["_name"], "seed": cfg["common"]["seed"]}
    values |= {name: cfg[name].get("_name") for name in ("optimizer", "lr_scheduler")}
    own = {key for name in ("criterion", "model") for key in cfg[name] if key[0] != "_"}
    own -= {"pseudo_search", "pseudo_temperature"}  # flags that no longer exist
    found = {key: values.get(key) for key in own | {name.replace("-", "_") for name in names}}
    return {
        key.replace("_", "-"): value[0] if isinstance(value, list) else value
        for key, value in found.items()
        if value not in (None, "")
    }


def one_adapter(stored: Mapping[str, Tensor], rerank: bool) -> dict[str, Tensor]:
    """Version 3 could hold a second adapter, `start`, which took the teachers' place to rerank."""
    start = {n.replace("start.", "teachers.", 1): w for n, w in stored.items() if _START.match(n)}
    return {n: w for n, w in stored.items() if not _START.match(n)} | (start if rerank else {})


def recorded_flags_of(run: Path, stored: dict[str, Any]) -> dict[str, Any]:
    """Version 3 had flags that no longer exist, and kept its labels under other names."""
    for file in run.glob("stages/lessons*.json"):
        old, number = json.loads(file.read_bytes()), file.stem.removeprefix("lessons")
        write_labels(file.with_name(f"labels-{number}.json"), old["tutor"], dict(old["images"]))
        file.unlink()
    if (stored["recipe"] | stored["given"]).get("arch") == "fsic_pretrained":  # its usual base
        stored["recipe"].setdefault("pretrained-model", "HuggingFaceTB/SmolVLM-256M-Instruct")
    gone = ("fold", "keep-start", "lesson-preference")
    return stored | {
        part: {name: value for name, value in stored[part].items() if name not in gone}
        for part in ("recipe", "given")
    }


def options_of(stored: dict[str, Any]) -> dict[str, Any]:
    """A run's `recipe.json`. Up to version 3 it had `fit`, and a score by cross-validation."""
    if "fit" not in stored:
        return stored
    own = {"flags": stored.get("flags", {}), "resize": stored["fit"]}
    return {name: stored[name] for name in ("recipe", "scale")} | own
