"""The two kinds of step. Each writes its result to a file, and continues where it was stopped."""

import math
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.progress import Bar
from fairseq_fsic.data.dataset import PreparedData, is_data_set
from fairseq_fsic.data.labels import read_labels, write_labels
from fairseq_fsic.data.streams import StreamSettings
from fairseq_fsic.training import resuming, sizing
from fairseq_fsic.training.command import Command
from fairseq_fsic.training.labellers import Labeller, with_labels_in_corpus
from fairseq_fsic.training.process import run_command
from fairseq_fsic.training.recipes import Flags, recipe_section
from fairseq_fsic.training.timing import Timings, training_seconds

BLOCK = 20  # images; an interruption loses the labels of at most so many


@dataclass(frozen=True)
class Train:
    """One `fairseq-train` command."""

    data: PreparedData
    run: Path
    recipe: str
    flags: Flags = field(default_factory=dict)  # the user's
    scale: float | None = None
    resize: bool = False  # fit a small decoder's schedule to the amount of data
    share: float = 1.0  # of its schedule, to keep a time budget
    start: Path | None = None  # the model that it continues
    brief: bool = False  # that model has learned most of the data already
    learns_all: bool = False  # it makes at least one pass over the pairs
    labels: "Label | None" = None

    @property
    def has_begun(self) -> bool:
        return resuming.has_begun(self.run)

    def command(self, advise: bool = False) -> Command:
        given = (resuming.recorded_flags(self.run) if self.has_begun else {}) | self.flags
        command = sizing.make_command(
            self.data, self.run, self.recipe, given, self.scale, advise, self.resize
        )
        if self.brief:
            command = sizing.continued(command, self.recipe)
        if self.labels and command.has_tower:
            own = recipe_section(self.recipe, "labelled")
            for name in ("tutored", f"tutored-{self.data.caption_kind}") * self.labels.by_tutor:
                own |= recipe_section(self.recipe, name)
            command = replace(command, recipe=command.recipe | own)
            size = command.number("labelled-batch-size", StreamSettings.labelled_batch_size)
            images = command.recipe.get("lesson-passes", 1) * len(self.labels.rows)
            updates = 1 if self.learns_all else math.ceil(images / size)
            if not self.start:  # it has the pairs to learn too
                updates = max(updates, command.number("max-update"))
            command = sizing.with_updates(command, updates)
        command = command.scaled(self.share)
        if self.learns_all and not command.traits.copies_captions:
            one_pass = self.data.counts["paired_images"] / command.number("batch-size", 50)
            updates = max(command.number("max-update"), math.ceil(one_pass))
            command = sizing.with_updates(command, updates)
        if command.has_tower and "teacher-alpha" in command.recipe:
            command = sizing.with_teachers_in_step(command)
        inputs: Flags = {"start-from": self.start} if self.start else {}
        inputs |= {"hold-out": self.data.hold_out} if self.data.hold_out >= 0 else {}
        if self.labels and (self.labels.file.exists() or not self.has_begun):
            inputs["labels"] = self.labels.file
        command = replace(command, overrides=command.overrides | inputs)
        return resuming.resumed(command, self.scale) if self.has_begun else command

    def __str__(self) -> str:
        command, count = self.command(), len(self.data.split("train").rows)
        name = Path(str(command.settings.get("pretrained_model"))).name
        if self.learns_all:
            return f"Continue briefly on all {count} captioned images"
        what = [f"{count} captioned images"] * bool(count)
        what += [f"the {len(self.labels.rows)} labelled ones"] if self.labels else []
        reads_corpus = not command.has_tower and command.number("unpaired-caption-batch-size", 1)
        if reads_corpus and (corpus := self.data.counts["unpaired_captions"]):
            what.append(f"{corpus} unpaired captions")
        if command.traits.copies_captions:
            action = "Make a lookup model of"
        else:
            action = f"Fine-tune {name} on" if command.has_tower else "Train a small decoder on"
        scored = f", and score it on {self.data.unseen_images} others" * bool(
            self.data.unseen_images
        )
        return f"{action} {' and '.join(what)} (recipe {self.recipe}){scored}"

    def seconds(self, timings: Timings) -> float:
        command = self.command()
        seconds = training_seconds(command, self.data, timings.of(command, self.data))
        # The step before has put the images through the tower.
        return seconds.total - seconds.tower * self.learns_all

    def execute(self, quiet: bool = False) -> None:
        step = self
        if self.labels and not self.command().has_tower:
            out = self.labels.file.with_name("data")
            if not (self.has_begun and is_data_set(out)):
                with_labels_in_corpus(self.data, self.labels.file, out, device_of(self.flags))
            step = replace(self, data=PreparedData(out, self.data.hold_out))
        command = step.command(advise=not quiet)
        if self.has_begun:
            resuming.refuse_changes(command)
        else:
            resuming.record_flags(command, self.scale)
        run_command(command, quiet)
        resuming.record_flags(command, self.scale)  # a resumed run's new flags have proved valid


@dataclass(frozen=True)
class Label:
    """Give captions to some of the unpaired images."""

    data: PreparedData
    rows: np.ndarray
    file: Path
    author: str  # as the plan names it
    labeller: Labeller
    model: Train | None = None  # the step that trains the labeller, if one does
    by_tutor: bool = False
    has_begun = False  # its file tells what is left, so it is never skipped on its own account

    def __str__(self) -> str:
        return f"Label {len(self.rows)} uncaptioned images with {self.author}"

    def seconds(self, timings: Timings) -> float:
        if not self.model:
            return 0
        costs = timings.of(self.model.command(), self.data)
        return len(self.rows) * (costs.tower + costs.decoding)

    def execute(self, quiet: bool = False) -> None:
        key = self.data.manifest["inputs"]["images or captions"]
        written_for, labels = read_labels(self.file) if self.file.exists() else (key, {})
        if written_for != key:
            raise InputError(f"{self.file}: was written for other data. Use a new --save-dir")
        rest = self.rows[~np.isin(self.rows, list(labels))]
        with closing(Bar("Labelling", len(self.rows), "image", len(labels))) as bar:
            found = self.labeller(self.data, rest) if len(rest) else iter(())
            for row, label in zip(rest.tolist(), found, strict=True):
                labels |= {row: label} if label else {}
                bar.reach(bar.state.done + 1)
                if bar.state.done % BLOCK == 0:
                    write_labels(self.file, key, labels)
        write_labels(self.file, key, labels)


def device_of(flags: Flags) -> str | None:
    return "cpu" if flags.get("cpu") else None
