"""The task `few_shot_caption`: three streams of data in, and the teachers' captions out."""

from argparse import ArgumentParser
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from fairseq.data import Dictionary, FairseqDataset
from fairseq.data.iterators import EpochBatchIterator
from fairseq.tasks import FairseqTask, register_task
from omegaconf import DictConfig
from torch import Tensor

from fairseq_fsic import upgrade
from fairseq_fsic.common.allocator import keep_freed_memory
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.formats import VERSIONS, check_version
from fairseq_fsic.common.settings import DECODE_BATCH, read_settings
from fairseq_fsic.criterions.term import Term
from fairseq_fsic.data.dataset import PreparedData, Split
from fairseq_fsic.data.streams import Streams, some_of
from fairseq_fsic.models.batches import Images
from fairseq_fsic.models.fairseq_model import FewShotCaptionModel
from fairseq_fsic.models.model_io import ModelIO
from fairseq_fsic.models.raw_images import RawImages
from fairseq_fsic.tasks import startup
from fairseq_fsic.tasks.config import FewShotCaptionConfig, TaskSettings, set_defaults
from fairseq_fsic.tasks.datasets import (
    ImageNames,
    ImagesToCaption,
    TextDictionary,
    TrainingBatches,
    TypedImages,
)
from fairseq_fsic.tasks.generator import Generator, search_from_flags
from fairseq_fsic.tasks.hosts import agree_across_hosts
from fairseq_fsic.tasks.monitor import Monitor
from fairseq_fsic.tasks.optimizer import autocast_for, take_step
from fairseq_fsic.tasks.scoring import Job, Results
from fairseq_fsic.tasks.validation import Validation

StepResult = tuple[Tensor, int, dict[str, Any]]


@register_task("few_shot_caption", dataclass=FewShotCaptionConfig)
class FewShotCaptionTask(FairseqTask):
    def __init__(self, cfg: FewShotCaptionConfig) -> None:
        super().__init__(cfg)
        keep_freed_memory()
        self.settings = read_settings(TaskSettings, cfg)
        self.data = PreparedData(cfg.data, self.settings.hold_out)
        self.interface = ModelIO.of(self.data)
        self.dictionary = TextDictionary(self.data.vocabulary)
        self.image_names = ImageNames()
        self.device = "cuda" if torch.cuda.is_available() and not cfg.cpu else "cpu"
        self.trains = False
        self.validation = Validation(self.settings, cfg.best_checkpoint_metric)
        self.monitor = Monitor(self)
        self.typed: list[Images] = []  # by `fairseq-interactive`
        self.dealt: tuple[ImagesToCaption, int] | None = None  # and this process's number of them

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        set_defaults(parser)

    @property
    def source_dictionary(self) -> ImageNames:
        return self.image_names

    @property
    def target_dictionary(self) -> Dictionary:
        return self.dictionary

    @cached_property
    def validates(self) -> bool:
        return bool(self.data.unseen_images and self._unlearned("valid").entries)

    def has_sharded_data(self, split: str) -> bool:
        return False

    def state_dict(self) -> dict[str, Any]:
        own = {"format_version": VERSIONS["checkpoint"], "validation": self.validation.latest}
        own |= {"paired_losses": self.monitor.paired_losses, "has_fitted": self.monitor.has_fitted}
        return own | self.interface.record()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_version("checkpoint", state_dict.get("format_version"), Path("--path"))
        if not self.trains:  # a run has taken what it needs from its checkpoint already
            interface = ModelIO.parse(upgrade.model_record(state_dict))
            # In an ensemble, an image is learned if any of its checkpoints has learned it.
            self.interface = replace(interface, learned=interface.learned | self.interface.learned)

    def build_model(self, cfg: DictConfig, from_checkpoint: bool = False) -> FewShotCaptionModel:
        self.trains = not from_checkpoint
        self.model_config = {str(name): value for name, value in cfg.items()}
        if self.trains:
            agree_across_hosts(self.cfg, self.data)
            self.interface = startup.interface_to_train(self)
        model = super().build_model(cfg, from_checkpoint)
        if not isinstance(model, FewShotCaptionModel):
            raise InputError("--arch must be one of this plugin's, such as fsic_nic")
        precision = cfg.get("pretrained_precision", "auto")
        self.data = model.core.view(self.data, self.device, precision)
        self.dictionary.vocabulary = self.data.vocabulary  # fairseq-generate holds it already
        tower, homes = model.core.tower(self.device, precision), self.data.cache_homes
        self.raw_images = RawImages(
            self.interface, tower, self.device, precision, cache_homes=homes
        )
        model.core.word_vectors = self.raw_images.word_vectors
        if self.trains:
            startup.prepare_model(self, model)
        else:
            self.interface.require(self.data)
        return model

    def build_terms(self, cfg: DictConfig) -> list[Term]:
        """For the criterion. It is built last, so only now are all the settings known."""
        return startup.checked_terms(self, {str(name): value for name, value in cfg.items()})

    def streams(self) -> Streams:
        return Streams(self.data, self.settings, self.cfg.batch_size or 1, self.cfg.seed)

    def load_dataset(self, split: str, **unused: Any) -> None:
        if self.trains and split == "valid" and not self.validates:
            return
        if self.trains and split != "train":
            images = some_of(self._unlearned(split), self.settings.max_valid_images)
        else:
            images = self.data.split(split)
        self.datasets[split] = ImagesToCaption(self.data, split, images)
        self.image_names.names = [entry.name for entry in images.entries]
        startup.encode_images(self, split, images)

    def _unlearned(self, split: str) -> Split:
        return self.data.split(split).without(self.interface.learned)

    def get_batch_iterator(
        self, dataset: FairseqDataset, max_sentences: int | None = None, **given: Any
    ) -> EpochBatchIterator:
        size, epoch = max_sentences or DECODE_BATCH, given.get("epoch", 1)
        if dataset.name == "train" and "update_epoch_batch_itr" in given:  # the trainer's call
            if len(self.cfg.update_freq) > 1:
                raise InputError("--update-freq must be one number, not one for each epoch")
            dataset = TrainingBatches(Streams(self.data, self.settings, size, self.cfg.seed))
            count = self.settings.updates_per_epoch * self.cfg.update_freq[0] * given["num_shards"]
            batches = [[i] for i in range((epoch - 1) * count, epoch * count)]
        else:
            ids = list(range(len(dataset)))
            batches = [ids[start : start + size] for start in range(0, len(ids), size)]
            if isinstance(dataset, ImagesToCaption):
                own = batches[given.get("shard_id", 0) :: given.get("num_shards", 1)]
                self.dealt = dataset, sum(map(len, own))
        return EpochBatchIterator(
            dataset,
            dataset.collater,
            batches,
            num_shards=given.get("num_shards", 1),
            shard_id=given.get("shard_id", 0),
            num_workers=given.get("num_workers", 0),
            epoch=epoch,
            # A thread that is still in the tower when training stops would abort the process.
            buffer_size=0 if self.data.has_requests else given.get("data_buffer_size", 0),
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
        self.monitor.before_update(model.core, sample, update_num)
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
            model.core.update_teachers()  # Eq. 3
        self.monitor.after_update(model.core, update_num + 1)

    def build_generator(self, models: list[Any], args: DictConfig, **unused: Any) -> Generator:
        cores = [model.core for model in models]
        default = cores[0].default_search(not self.settings.no_rerank)
        generator = Generator(cores, search_from_flags(default, args), self.settings, self.typed)
        if self.dealt:
            (images, count), folder = self.dealt, self.cfg.results_path
            learned = frozenset() if images.name == "train" else self.interface.learned
            file = Path(folder, f"results-{images.name}.json") if folder else None
            job = Job(images.split, count, generator.field, learned, file)
            generator.results = self.dictionary.results = Results(job, self.settings)
        return generator

    def valid_step(self, sample: dict[str, Any], model: Any, criterion: Any) -> StepResult:
        self.validation.step(model.core, self.dataset(sample["split"]), sample)
        if self.trains:
            self.monitor.after_validation_step(sample)
        return torch.zeros(()), 1, {"valid_batches": 1}  # the scores come after the last batch

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        if "valid_batches" in logging_outputs[0]:
            self.validation.reduce_metrics(self.trains)
        else:
            super().reduce_metrics(logging_outputs, criterion)
            self.monitor.take_losses(logging_outputs)

    def post_validate(self, model: Any, stats: dict[str, Any], aggregator: Any) -> None:
        self.validation.add_scores(stats)

    def get_interactive_tokens_and_lengths(
        self, lines: list[str], encode_fn: Any
    ) -> tuple[list[Tensor], list[int]]:
        """Each line is the path of an image."""
        self.image_names.names = [line.strip() for line in lines]
        batches = self.raw_images.read(self.image_names.names, DECODE_BATCH)
        self.typed[:] = [one for images in batches for one in images.split(1)]
        return list(ImageNames.tokens(range(len(lines)))), [1] * len(lines)

    def build_dataset_for_inference(
        self, numbers: list[Tensor], *rest: Any, **unused: Any
    ) -> TypedImages:
        return TypedImages(numbers)
