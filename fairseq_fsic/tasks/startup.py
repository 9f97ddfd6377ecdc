"""What a training run does before its first update: measure, continue and check."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import distributed

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.extensions import TERMS
from fairseq_fsic.common.records import record
from fairseq_fsic.common.settings import flag, read_settings
from fairseq_fsic.criterions.extra_terms import TERM_TYPES, ObjectiveSettings, users_terms
from fairseq_fsic.criterions.self_distillation import DistillationSettings
from fairseq_fsic.criterions.term import Term
from fairseq_fsic.data.batching import fit_to_data
from fairseq_fsic.data.dataset import Split
from fairseq_fsic.kernels.devices import describe, training_device
from fairseq_fsic.models.build import load_weights
from fairseq_fsic.models.checkpoint import Saved, read_model, read_stored
from fairseq_fsic.models.fairseq_model import FewShotCaptionModel
from fairseq_fsic.models.model_io import ModelIO
from fairseq_fsic.models.pretrained.model import vocabulary_to_train_with
from fairseq_fsic.models.registry import PRETRAINED
from fairseq_fsic.tasks.checks import RunSettings, idle_settings, refuse_conflicts
from fairseq_fsic.tasks.finetuning import continuing
from fairseq_fsic.tasks.inner_scale import misfit, relative_size, scaled_to
from fairseq_fsic.tasks.resume import check_resume, record_data, restore_path

if TYPE_CHECKING:
    from fairseq_fsic.tasks.few_shot_caption import FewShotCaptionTask


def interface_to_train(task: "FewShotCaptionTask") -> ModelIO:
    """With the vocabulary of any model that is continued, and the images that it has learned."""
    earlier = restore_path(task.cfg) or _start_of(task)
    before = read_stored(earlier).record if earlier else {}
    interface = replace(ModelIO.of(task.data), learned=frozenset(before.get("learned", "").split()))
    if task.model_config["_name"] == PRETRAINED:
        vocabulary = vocabulary_to_train_with(task.model_config, task.data, before)
        interface = replace(interface, vocabulary=vocabulary)
    if second := _second_decoder(task):
        interface = replace(
            interface,
            second=second.interface.record() | {"model": second.settings},
            learned=interface.learned | second.interface.learned,
        )
    return interface


def prepare_model(task: "FewShotCaptionTask", model: FewShotCaptionModel) -> None:
    if task.device == "cuda":
        torch.backends.cuda.matmul.allow_tf32 = task.settings.tf32 == "on"
    if second := _second_decoder(task):
        load_weights(model.core.get_submodule("second.model"), second)
    task.monitor.paired_losses = check_resume(task.cfg, task.data, model, task.validates)
    model.core.members(task.settings.members)  # a wrong list should not wait for validation
    task.interface = fit_to_data(model.core, task.interface, task.data, task.settings)
    if limit := task.settings.max_caption_length:
        data = task.data
        rows = [data.captions_of(data.split("train").rows)[0], data.unpaired_caption_rows]
        if cut := sum(int((data.lengths(some) > limit).sum()) for some in rows):
            record("note", text=f"--max-caption-length cuts {cut} captions at {limit} tokens.")
    if (start := _start_of(task)) and not restore_path(task.cfg):
        model.adopted = continuing(start, task.model_config, task.interface, model.state_dict())
        model.load_state_dict(model.adopted)


def checked_terms(task: "FewShotCaptionTask", values: dict[str, Any]) -> list[Term]:
    """The terms of Eq. 1, once the run's settings are known to agree."""
    of_task = {str(name): value for name, value in task.cfg.items()}
    run = RunSettings(of_task | values | task.model_config, task.data)
    refuse_conflicts(run)
    defaults = RunSettings({}, task.data)
    for name, reason in idle_settings(run).items():
        switched_off = name.endswith("batch_size") and not getattr(run, name)
        if getattr(run, name) != getattr(defaults, name) and not switched_off:
            record("idle", flag=flag(name), reason=reason)
    added = task.monitor.users_terms = users_terms(values)
    reads_images = any("images" in term.needs for term in added)
    if run.is_pretrained and not (run.distils or run.retrieves or run.inverts or reads_images):
        # No term reads the unpaired images, so they need not go through a tower.
        task.settings = replace(task.settings, unpaired_image_batch_size=0)
    if task.trains:
        _announce(task, run)
    settings = read_settings(ObjectiveSettings, values)
    if run.inner_scale == "fitted":
        settings = scaled_to(settings, relative_size(run, task.data))
    return [*(kind(settings) for kind in TERM_TYPES), *added]


def encode_images(task: "FewShotCaptionTask", split: str, images: Split) -> None:
    """Any that this misses, as several processes take more, are encoded when they come."""
    rows = images.rows.tolist()
    if task.trains and split == "train":
        streams, batches = task.streams(), task.cfg.max_update * task.cfg.update_freq[0]
        read = (streams.pairs, streams.images, streams.labelled)
        rows = [row for stream in read for row in stream.first(batches)]
    if task.trains and distributed.is_initialized():
        rows = rows[distributed.get_rank() :: distributed.get_world_size()]
    total, steps = task.data.prepare_images(rows)
    for done, _ in enumerate(steps, 1):
        record("progress", job=f"Encoding {split} images", unit="image", done=done, total=total)


def _start_of(task: "FewShotCaptionTask") -> Path | None:
    start = task.cfg.finetune_from_model or task.settings.start_from
    return Path(start) if start else None


def _second_decoder(task: "FewShotCaptionTask") -> Saved | None:
    if not (path := task.model_config.get("second_decoder")):
        return None
    saved = read_model(Path(path))
    saved.interface.require_features(task.data)
    if saved.settings["_name"] == PRETRAINED:
        raise InputError(f"--second-decoder {path} is pretrained, but must be a small decoder")
    return saved


def _announce(task: "FewShotCaptionTask", run: RunSettings) -> None:
    record_data(task.cfg, task.data)
    record("note", text=f"Training on {_hardware(task, run)}.")
    names = [f"the term {name}" for name in TERMS] + [f"the scorer {n}" for n in run.scorer_names]
    if names:
        record("note", text=f"From your package: {', '.join(names)}.")
    if run.distils and not run.critical:
        task.monitor.distillation = read_settings(DistillationSettings, vars(run))
    if run.has_captions and 0 < run.max_update <= run.caption_warmup_updates:
        record(
            "note",
            text=f"These {run.max_update} updates end within --caption-warmup-updates "
            f"{run.caption_warmup_updates}, so they see no image. --scale shortens both.",
        )
    if warning := misfit(run, task.data):
        record("note", text=warning)


def _hardware(task: "FewShotCaptionTask", run: RunSettings) -> str:
    device, tower = training_device(task.cfg.cpu), task.raw_images.tower
    if task.cfg.amp or task.cfg.fp16:
        return describe(device, torch.float16)
    if tower and tower.int8:
        return describe(device, torch.int8)
    if run.autocast == "bf16":
        return describe(device, torch.bfloat16)
    return describe(device, tower.dtype if tower else torch.float32)
