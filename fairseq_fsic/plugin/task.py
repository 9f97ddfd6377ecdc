"""The task `few_shot_caption`."""

import math
import time
from argparse import ArgumentParser
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.data import Dictionary, FairseqDataset
from fairseq.data.iterators import EpochBatchIterator
from fairseq.logging import metrics
from fairseq.tasks import FairseqTask, register_task
from omegaconf import DictConfig
from torch import Tensor, distributed

from fairseq_fsic.assembly.building import load_weights
from fairseq_fsic.assembly.checks import Run, idle_settings, refuse_conflicts
from fairseq_fsic.assembly.continuing import continuing
from fairseq_fsic.assembly.image_use import shuffle_gaps
from fairseq_fsic.assembly.inner_scale import misfit, relative_size
from fairseq_fsic.assembly.model_io import ModelIO
from fairseq_fsic.assembly.objective import added_terms
from fairseq_fsic.assembly.raw_images import RawImages
from fairseq_fsic.assembly.saved import Saved, read_model, read_stored
from fairseq_fsic.common.allocator import collect_seldom, keep_freed_memory
from fairseq_fsic.common.devices import describe, dtype_for, training_device
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.extensions import TERMS
from fairseq_fsic.common.progress import in_words
from fairseq_fsic.common.records import TRAINING, record
from fairseq_fsic.common.settings import DECODE_BATCH, flag, read_settings
from fairseq_fsic.common.vocabulary import Vocabulary
from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.terms.images import DistillationSettings
from fairseq_fsic.data.batching import fit_parts
from fairseq_fsic.data.dataset import PreparedData, Split
from fairseq_fsic.data.streams import Streams, some_of
from fairseq_fsic.data.versions import VERSIONS, check_version
from fairseq_fsic.decoders.registry import traits_of
from fairseq_fsic.decoders.traits import Traits
from fairseq_fsic.metrics.measures import MEASURES
from fairseq_fsic.plugin.config import FewShotCaptionConfig, TaskSettings, set_defaults
from fairseq_fsic.plugin.datasets import (
    ImagesToCaption,
    TextDictionary,
    TrainingBatches,
    TypedImages,
)
from fairseq_fsic.plugin.generator import Generator, search_from_flags
from fairseq_fsic.plugin.model import FewShotCaptionModel
from fairseq_fsic.plugin.resume import check_resume, record_data, restore_path
from fairseq_fsic.plugin.steps import autocast_for, take_step
from fairseq_fsic.plugin.validation import Validation
from fairseq_fsic.plugin.watching import log_pseudo_captions
from fairseq_fsic.retrieval.pooled import rare_tokens

StepResult = tuple[Tensor, int, dict[str, Any]]
PACED = 3  # updates by which the time is judged


def _by_name(cfg: DictConfig) -> dict[str, Any]:
    return {str(name): value for name, value in cfg.items()}


@register_task("few_shot_caption", dataclass=FewShotCaptionConfig)
class FewShotCaptionTask(FairseqTask):
    def __init__(self, cfg: FewShotCaptionConfig) -> None:
        super().__init__(cfg)
        keep_freed_memory()
        collect_seldom()
        self.settings = read_settings(TaskSettings, cfg)
        self.data = PreparedData(cfg.data, self.settings.hold_out)
        self.dictionary = TextDictionary(self.data.vocabulary)
        self.device = "cuda" if torch.cuda.is_available() and not cfg.cpu else "cpu"
        self.validation = Validation()
        self.trains, self.reported_at = False, -math.inf
        self.inner_size = 1.0
        self.watched: DistillationSettings | None = None  # if the run makes pseudo captions
        self.began: tuple[int, float] | None = None  # an update, and the time
        self.traits, self.interface = Traits(), ModelIO.of(self.data)
        self.typed: list[Images] = []  # by `fairseq-interactive`

    @cached_property
    def validates(self) -> bool:
        return bool(self.data.unseen_images and self._unlearned("valid").entries)

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        set_defaults(parser)

    @property
    def source_dictionary(self) -> None:
        return None

    @property
    def target_dictionary(self) -> Dictionary:
        return self.dictionary

    def has_sharded_data(self, split: str) -> bool:
        return False

    def state_dict(self) -> dict[str, Any]:
        own = {"format_version": VERSIONS["checkpoint"], "validation": self.validation.latest}
        return own | self.interface.record()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_version("checkpoint", state_dict.get("format_version"), Path("--path"))
        if not self.trains:  # a run has taken what it needs from its checkpoint already
            self.interface = ModelIO.parse(state_dict)

    def build_model(self, cfg: DictConfig, from_checkpoint: bool = False) -> FewShotCaptionModel:
        self.model_config, self.trains = _by_name(cfg), not from_checkpoint
        self.traits = traits_of(cfg._name)
        if not self.trains:
            self._use(self.interface.vocabulary, "auto")
            self.interface.require(self.data)
            return self._built(cfg)

        resumed = restore_path(self.cfg)
        earlier = resumed or self.cfg.finetune_from_model or self.settings.start_from
        record_of_earlier = read_stored(Path(earlier)).record if earlier else {}
        vocabulary = self.traits.vocabulary(self.model_config, self.data, record_of_earlier)
        self._use(vocabulary, self.model_config.get("pretrained_precision", "auto"))
        learned = frozenset(record_of_earlier.get("learned", "").split())
        self.interface = replace(ModelIO.of(self.data), learned=learned)
        second = self._read_second(cfg.get("second_decoder"))
        model = self._built(cfg)
        if second:
            load_weights(model.core.get_submodule("second.model"), second)
        check_resume(self.cfg, self.data, model, self.validates)
        model.core.members(self.settings.members)  # a wrong list should not wait for validation
        self._measure(model)
        if earlier and not resumed:
            model.adopted = continuing(
                Path(earlier), self.model_config, self.interface, model.state_dict()
            )
            model.load_state_dict(model.adopted)
        return model

    def _built(self, cfg: DictConfig) -> FewShotCaptionModel:
        model = super().build_model(cfg, not self.trains)
        if not isinstance(model, FewShotCaptionModel):
            raise InputError("--arch must be one of this plugin's, such as fsic_nic")
        model.core.word_vectors = self.raw_images.word_vectors
        return model

    def _use(self, vocabulary: Vocabulary, precision: str) -> None:
        """In place, as fairseq-generate holds the dictionary already."""
        self.data = self.traits.view(self.data, vocabulary, self.device, precision)
        self.dictionary.vocabulary, self.precision = vocabulary, precision

    def _measure(self, model: FewShotCaptionModel) -> None:
        """Take from the training data what the model and its checkpoints keep."""
        fitted = fit_parts(self.data, self.settings, model.core.settings.retrieve_by)
        model.core.fit(fitted)
        pairs, vocabulary = self.data.split("train"), self.data.vocabulary
        rare = rare_tokens(fitted.sample.tokens, fitted.sample.owners, len(vocabulary))
        self.interface = replace(
            self.interface,
            learned=self.interface.learned | pairs.digests(),
            rare=tuple(rare) if vocabulary.learned else None,
        )
        if limit := self.settings.max_caption_length:
            rows = [self.data.captions_of(pairs.rows)[0], self.data.unpaired_caption_rows]
            if cut := sum(int((self.data.lengths(some) > limit).sum()) for some in rows):
                record("note", text=f"--max-caption-length cuts {cut} captions at {limit} tokens.")

    def _read_second(self, path: str | None) -> Saved | None:
        if not path:
            return None
        saved = read_model(Path(path))
        saved.interface.require_features(self.data)
        if not traits_of(saved.settings["_name"]).reads_features:
            raise InputError(f"--second-decoder {path} is pretrained, but must be a small decoder")
        self.interface = replace(
            self.interface,
            second=saved.interface.record() | {"model": saved.settings},
            learned=self.interface.learned | saved.interface.learned,
        )
        return saved

    def _unlearned(self, split: str) -> Split:
        return self.data.split(split).without(self.interface.learned)

    def build_criterion(self, cfg: DictConfig) -> Any:
        """The last part to be built, so the first place that knows all the settings."""
        run = Run(_by_name(self.cfg) | _by_name(cfg) | self.model_config, self.data)
        refuse_conflicts(run)
        defaults = Run({}, self.data)
        for name, reason in idle_settings(run).items():
            switched_off = name.endswith("batch_size") and not getattr(run, name)
            if getattr(run, name) != getattr(defaults, name) and not switched_off:
                record("idle", flag=flag(name), reason=reason)
        added = any("images" in term.needs for term in added_terms(_by_name(cfg)))
        if self.data.has_requests and not (run.distils or run.retrieves or run.inverts or added):
            # No term reads the unpaired images, so they need not go through a tower.
            self.settings = replace(self.settings, unpaired_image_batch_size=0)
        if self.trains:
            record_data(self.cfg, self.data)
            record("note", text=f"Training on {self._hardware(run)}.")
            names = [
                *(f"the term {n}" for n in TERMS),
                *(f"the scorer {n}" for n in run.scorer_names),
            ]
            if names:
                record("note", text=f"From your package: {', '.join(names)}.")
            if run.distils and not run.critical:
                self.watched = read_settings(DistillationSettings, vars(run))
            if warning := misfit(run, self.data):
                record("note", text=warning)
        if run.inner_scale == "fitted":
            self.inner_size = relative_size(run, self.data)
        return super().build_criterion(cfg)

    def _hardware(self, run: Run) -> str:
        device = training_device(self.cfg.cpu)
        if self.cfg.amp or self.cfg.fp16:
            return describe(device, torch.float16)
        precision = (
            "bf16" if run.autocast == "bf16" else getattr(run, "pretrained_precision", "float32")
        )
        requester = self.raw_images.requester
        return describe(
            device, torch.int8 if requester and requester.int8 else dtype_for(precision, device)
        )

    def load_dataset(self, split: str, **options: Any) -> None:
        if self.trains and split == "valid" and not self.validates:
            return
        if self.trains and split != "train":
            images = some_of(self._unlearned(split), self.settings.max_valid_images)
        else:
            images = self.data.split(split)
        self.datasets[split] = ImagesToCaption(self.data, split, images)
        rows = self._images_to_learn() if self.trains and split == "train" else images.rows
        several = self.trains and distributed.is_initialized()
        share = (
            slice(distributed.get_rank(), None, distributed.get_world_size())
            if several
            else slice(None)
        )
        total, steps = self.data.prepare_images(rows[share])
        for done, _ in enumerate(steps, 1):
            record("progress", job=f"Encoding {split} images", unit="image", done=done, total=total)

    def _streams(self) -> Streams:
        return Streams(self.data, self.settings, self.cfg.batch_size or 1, self.cfg.seed)

    def _images_to_learn(self) -> list[int]:
        """Any that this misses, as several processes take more, are encoded when they come."""
        streams = self._streams()
        batches = self.cfg.max_update * self.cfg.update_freq[0]
        return [
            row
            for stream in (streams.pairs, streams.images, streams.labelled)
            for row in stream.first(batches)
        ]

    def get_interactive_tokens_and_lengths(
        self, lines: list[str], encode_fn: Any
    ) -> tuple[list[Tensor], list[int]]:
        """Each line is the path of an image."""
        batches = self.raw_images.read([line.strip() for line in lines], DECODE_BATCH)
        self.typed[:] = [one for images in batches for one in images.split(1)]
        return list(torch.arange(len(lines))[:, None]), [1] * len(lines)

    @cached_property
    def raw_images(self) -> RawImages:
        return RawImages(self.interface, self.traits, self.device, self.precision)

    def build_dataset_for_inference(
        self, numbers: list[Tensor], *rest: Any, **more: Any
    ) -> TypedImages:
        return TypedImages(numbers)

    def get_batch_iterator(
        self, dataset: FairseqDataset, max_sentences: int | None = None, **options: Any
    ) -> EpochBatchIterator:
        size, epoch = max_sentences or DECODE_BATCH, options.get("epoch", 1)
        if dataset.name == "train" and "update_epoch_batch_itr" in options:  # the trainer's call
            if len(self.cfg.update_freq) > 1:
                raise InputError("--update-freq must be one number, not one for each epoch")
            dataset = TrainingBatches(Streams(self.data, self.settings, size, self.cfg.seed))
            count = (
                self.settings.updates_per_epoch * self.cfg.update_freq[0] * options["num_shards"]
            )
            batches = [[i] for i in range((epoch - 1) * count, epoch * count)]
        else:
            ids = list(range(len(dataset)))
            batches = [ids[start : start + size] for start in range(0, len(ids), size)]
        return EpochBatchIterator(
            dataset,
            dataset.collater,
            batches,
            num_shards=options.get("num_shards", 1),
            shard_id=options.get("shard_id", 0),
            num_workers=options.get("num_workers", 0),
            epoch=epoch,
            # A thread that is still in the tower when training stops would abort the process.
            buffer_size=0 if self.data.has_requests else options.get("data_buffer_size", 0),
            disable_shuffling=True,
        )

    def train_step(
        self,
        sample: dict[str, Any],
        model: Any,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        ignore_grad: bool = False,
    ) -> StepResult:
        self._report(update_num)
        model.train()
        try:
            with autocast_for(model, optimizer, self.settings.autocast == "bf16"):
                loss, size, logs = criterion(model, sample, update_num)
            optimizer.backward(loss * 0 if ignore_grad else loss)
        except torch.OutOfMemoryError as error:  # fairseq would skip batch after batch for ever
            raise SystemExit("Error: the GPU's memory is full. Lower the batch sizes") from error
        return loss, size, logs

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        if take_step(optimizer):
            model.core.update_teachers()
        done = update_num + 1
        if done == self.cfg.max_update:
            self._report(done)
        due = done == self.cfg.max_update or done % self.settings.updates_per_epoch == 0
        if self.watched and due and not (distributed.is_initialized() and distributed.get_rank()):
            rows, board = self._streams().images.first(0), self.cfg.tensorboard_logdir
            log_pseudo_captions(model.core, self.data, rows, self.watched, done, board)
        self._warn_if_long(done)

    def _warn_if_long(self, done: int) -> None:
        """fairseq says nothing of the time, and the defaults are the paper's, which suit a GPU."""
        self.began = first, since = self.began or (done, time.monotonic())
        if done == first + PACED:
            left = (time.monotonic() - since) / PACED * (self.cfg.max_update - done)
            if left > 3600:
                record("note", text=f"At this pace, training will take about {in_words(left)}.")

    def _report(self, done: int) -> None:
        if time.monotonic() - self.reported_at > 1 or done == self.cfg.max_update:
            record(
                "progress",
                job=TRAINING,
                unit="update",
                done=done,
                total=self.cfg.max_update or None,
            )
            self.reported_at = time.monotonic()

    def build_generator(self, models: list[Any], args: DictConfig, **options: Any) -> Generator:
        cores = [model.core for model in models]
        default = cores[0].default_search(not self.settings.no_rerank)
        return Generator(cores, search_from_flags(default, args), self.settings, self.typed)

    def valid_step(self, sample: dict[str, Any], model: Any, criterion: Any) -> StepResult:
        search = model.core.default_search(not self.settings.no_rerank)
        generator = Generator([model.core], search, self.settings)
        best = [found[0] for found in generator.candidates(sample)]
        captions = [one.text for one in best]
        loss = -torch.tensor([value for one in best for value in one.log_probs]).mean()
        if not sample.get("dummy"):
            split, ids = self.dataset(sample["split"]).split, sample["id"].tolist()
            self.validation.add(
                split, ids, captions, shuffle_gaps(model.core, self.data, split, ids)
            )
            if self.trains and self.data.has_requests:  # a small decoder needs only a moment
                done, total = ids[-1] + 1, len(split.rows)
                record("progress", job="Validating", unit="image", done=done, total=total)
        return loss, 1, {"valid_loss": float(loss), "batches": 1}

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        if "valid_loss" not in logging_outputs[0]:
            return super().reduce_metrics(logging_outputs, criterion)
        for logs in logging_outputs:
            metrics.log_scalar("loss", float(logs["valid_loss"] / logs["batches"]), round=3)
        # Training reads the scores before `post_validate`, which fairseq-validate never calls.
        blanks = {measure.key: 0.0 for measure in MEASURES}
        for name, value in (blanks if self.trains else self.validation.finish()).items():
            metrics.log_scalar(name, value, round=3)

    def post_validate(self, model: Any, stats: dict[str, Any], aggregator: Any) -> None:
        stats.update(scores := self.validation.finish())
        self.validation.latest = scores | {"num_updates": stats["num_updates"]}
        epoch = self.settings.updates_per_epoch
        early = (stats["num_updates"] - 1) // epoch * epoch < self.settings.best_after_updates
        if early:  # the last epoch cannot compete, and fairseq keeps its record on this function
            vars(checkpoint_utils.save_checkpoint).pop("best", None)
        for key in (measure.key for measure in MEASURES if f"best_{measure.key}" in stats):
            best = stats.pop(f"best_{key}")
            stats |= {} if early else {f"best_{key}": max(best, stats[key])}
