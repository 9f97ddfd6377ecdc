"""The steps of a training plan. Each writes its result to a file, and continues where it stopped.

Their paths start from the run's folder, so that it may be moved.
"""

import logging
from contextlib import closing
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Literal

import numpy as np

from fairseq_fsic.captioners.lookup import lookup_of
from fairseq_fsic.captioners.trained import captioner_from
from fairseq_fsic.common.atomic import write_bytes
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.extensions import LABELLERS, TERMS
from fairseq_fsic.common.formats import is_data_set
from fairseq_fsic.common.progress import Bar
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.labels import labels_key, read_labels, write_labels
from fairseq_fsic.data.sample import SampleSettings
from fairseq_fsic.evaluation.evaluation import Examples, evaluate_on
from fairseq_fsic.exports.folder import model_files
from fairseq_fsic.models.caption_model import ModelSettings
from fairseq_fsic.models.checkpoint import CONFIG, is_export, read_checkpoint, updates_done
from fairseq_fsic.models.pretrained.spec import PretrainedSettings
from fairseq_fsic.models.registry import LOOKUP, DecoderSettings
from fairseq_fsic.settings import Decoding
from fairseq_fsic.training import labellers
from fairseq_fsic.training.flags import SCHEDULE, command_words, number, overridden, typed
from fairseq_fsic.training.process import run_fairseq
from fairseq_fsic.training.recipes import Flags
from fairseq_fsic.training.schedule import is_pretrained

log = logging.getLogger(__name__)
BLOCK = 16  # images; an interruption loses the labels of at most so many
# The flags that mean the same to every model, and those that only a pretrained one has.
GENERAL = {"cpu", "seed", "user-dir", "num-workers", "distributed-world-size", "max-valid-images"}
GENERAL |= {"amp", "fp16", "autocast", "log-interval"}
OF_PRETRAINED = {one.name.replace("_", "-") for one in fields(PretrainedSettings)}
OF_PRETRAINED -= {one.name for one in fields(DecoderSettings)}
# A helper is a model of another kind. A final step goes on to learn the held-out pairs.
Role = Literal["main", "helper", "final"]


def given_to(role: Role, pretrained: bool, given: Flags) -> Flags:
    """Those of the user's flags that are meant for a step."""
    own = {k: v for k, v in given.items() if pretrained or k not in OF_PRETRAINED}
    if role == "helper":
        return {name: value for name, value in own.items() if name in GENERAL | OF_PRETRAINED}
    if role == "final":
        return {name: value for name, value in own.items() if name not in SCHEDULE}
    return own


@dataclass
class Train:
    """One `fairseq-train` command, or for a lookup model, none."""

    folder: str
    flags: Flags
    role: Role = "main"
    inputs: dict[str, str] = field(default_factory=dict)  # the flags that name other steps' files
    summary: str = ""
    seconds: float = 0
    kind: Literal["train"] = "train"

    def has_begun(self, run: Path) -> bool:
        return any((run / self.folder).glob("checkpoint*.pt")) or is_export(run / self.folder)

    def is_finished(self, run: Path, given: Flags) -> bool:
        if is_export(folder := run / self.folder) or not (folder / "checkpoint_last.pt").exists():
            return is_export(folder)
        state = read_checkpoint(folder / "checkpoint_last.pt")
        end = number(self.final_flags(run, given), "max-update")
        return 0 < end <= updates_done(state) or state["task_state"]["has_fitted"]

    def final_flags(self, run: Path, given: Flags) -> Flags:
        """`given` are those of the present command, which still override."""
        inputs = {name: str(run / path) for name, path in self.inputs.items()}
        return (
            overridden(self.flags, given_to(self.role, is_pretrained(self.flags), given)) | inputs
        )

    def run(self, data: PreparedData, run: Path, given: Flags, quiet: bool) -> None:
        flags, folder = self.final_flags(run, given), run / self.folder
        if flags.get("arch") == LOOKUP:
            _write_lookup(PreparedData(data.path, number(flags, "hold-out", -1)), folder, flags)
            return
        if "labels" in flags and not is_pretrained(flags):
            out = Path(flags["labels"]).with_name("data")
            if not (self.has_begun(run) and is_data_set(out)):
                labellers.with_labels_in_corpus(data, Path(flags["labels"]), out, device_of(flags))
            data = PreparedData(out)
        run_fairseq(command_words(data.path, folder, flags), folder, given, quiet)


@dataclass
class Label:
    """Give captions to some of the unpaired images."""

    file: str
    rows: list[int]
    source: Literal["model", "corpus", "labeller"]
    model: str = ""  # its folder, or the name of a labeller
    captions: int = 1  # of a model, for each image
    flags: Flags = field(default_factory=dict)
    summary: str = ""
    seconds: float = 0
    least_weight: float = 0  # of a caption that is kept
    kind: Literal["label"] = "label"

    def run(self, data: PreparedData, run: Path, given: Flags, quiet: bool) -> None:
        file, key = run / self.file, labels_key(data)
        written_for, labels = read_labels(file) if file.exists() else (key, {})
        if written_for != key:
            raise InputError(f"{file}: was written for other data. Use a new --save-dir")
        rest = [row for row in self.rows if row not in labels]
        with closing(Bar("Labelling", len(self.rows), "image", len(labels))) as bar:
            found = self._labeller(run, self.flags | given)(data, np.array(rest)) if rest else ()
            for row, label in zip(rest, found, strict=True):
                if label:
                    labels[row] = label
                bar.reach(bar.state.done + 1)
                if bar.state.done % BLOCK == 0:
                    write_labels(file, key, labels)
        write_labels(file, key, labels)

    def _labeller(self, run: Path, flags: Flags) -> labellers.Labeller:
        if self.source == "corpus":
            return labellers.retrieval
        if self.source == "labeller":
            own = LABELLERS[self.model]
            return labellers.registered(own.bound(typed(own.settings, flags)))
        model = run / self.model
        return labellers.trained_model(model, self.captions, self.least_weight, decoding_of(flags))


def device_of(flags: Flags) -> str | None:
    return "cpu" if flags.get("cpu") else None


def decoding_of(flags: Flags) -> Decoding:
    precision = flags.get("pretrained-precision", "auto")
    return Decoding(device=device_of(flags), precision=precision, user_dir=flags.get("user-dir"))


def _write_lookup(data: PreparedData, folder: Path, flags: Flags) -> None:
    if is_export(folder):
        return
    if TERMS:
        raise InputError(
            f"a lookup model learns nothing, so it has no use for the term {', '.join(TERMS)}"
        )
    saved = lookup_of(data, typed(ModelSettings, flags) | typed(SampleSettings, flags))
    validation = {}
    if data.unseen_images:
        split = data.split("valid").without(saved.interface.learned)
        examples = Examples("valid", split.entries, data, split.rows)
        evaluation = evaluate_on(captioner_from(saved, decoding_of(flags)), examples)
        validation = evaluation.as_validation()
    files = model_files(saved, validation=validation)
    for name in sorted(files, key=lambda name: name == CONFIG):  # it marks the model as whole
        write_bytes(folder / name, files[name])
