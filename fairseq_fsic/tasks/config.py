"""The task's flags, and our defaults for fairseq's own."""

import math
from argparse import ArgumentParser
from dataclasses import dataclass, field
from typing import Optional

from fairseq.dataclass import FairseqDataclass
from omegaconf import II, MISSING

from fairseq_fsic.common.settings import setting
from fairseq_fsic.data.sample import SampleSettings

DEFAULTS = {
    "batch_size": 50,
    "batch_size_valid": 50,  # fairseq's default is --batch-size, which here counts only the pairs
    "num_workers": 0,
    "best_checkpoint_metric": "cider",
    # At fairseq's 128, the small gradient of distillation rounds to zero in half precision.
    "fp16_init_scale": 2**15,
    "amp_init_scale": 2**15,
    "ddp_backend": "legacy_ddp",  # the default backend fails on CPUs
    "load_checkpoint_on_all_dp_ranks": True,  # broadcasting one fails under weights_only
}
# These stand for "as the model was trained to decode", which only the checkpoint knows.
_GENERATION_DEFAULTS: dict[str, object] = {"beam": 0, "max_len_b": 0, "lenpen": math.nan}


@dataclass
class TaskSettings(SampleSettings):
    updates_per_epoch: int = setting(100, "updates between validations and checkpoints", least=1)
    best_after_updates: int = setting(
        0, "a checkpoint of fewer updates does not stay the best", least=0
    )
    stop_at_fit: float = setting(
        0.0,
        "stop once a pass over the pairs has this share of the first pass's loss; 0 is never",
        least=0,
        most=1,
    )
    max_valid_images: int = setting(0, "validate on at most this many images; 0 is all", least=0)
    hold_out: int = setting(
        -1,
        "validate on this many of the paired images; at -1, on 15 in 100 if that makes 100 to "
        "500 and there is no validation set",
        least=-1,
    )
    start_from: str = setting("", "as --finetune-from-model, but also takes a run or an export")
    autocast: str = setting("off", "train in mixed precision", choices=("off", "bf16"))
    tf32: str = setting("on", "a GPU multiplies float32 matrices in TF32", choices=("on", "off"))
    members: str = setting("", "the members that decode, such as 0,2; by default all")
    decode_with: str = setting(
        "teachers", "who writes the captions", choices=("teachers", "students")
    )
    no_rerank: bool = setting(False, "use plain beam search, without reranking")
    score_tokenizer: str = setting(
        "words", "how --scoring splits words; papers use ptb", choices=("words", "ptb")
    )
    word_vectors: str = setting("", "--scoring adds WMD, from this word2vec file")
    java_timeout: float = setting(
        3600.0, "seconds allowed for each Java step of --scoring", least=1
    )


@dataclass
class FewShotCaptionConfig(TaskSettings, FairseqDataclass):
    data: str = field(default=MISSING, metadata={"help": "a data set from `fsic prepare`"})
    seed: int = field(default=II("common.seed"))
    max_update: int = field(default=II("optimization.max_update"))
    update_freq: list[int] = field(default=II("optimization.update_freq"))
    batch_size: Optional[int] = field(default=II("dataset.batch_size"))  # noqa: UP045
    save_dir: str = field(default=II("checkpoint.save_dir"))
    restore_file: str = field(default=II("checkpoint.restore_file"))
    finetune_from_model: Optional[str] = field(default=II("checkpoint.finetune_from_model"))  # noqa: UP045 (fairseq reads the type's text)
    tensorboard_logdir: Optional[str] = field(default=II("common.tensorboard_logdir"))  # noqa: UP045
    cpu: bool = field(default=II("common.cpu"))
    amp: bool = field(default=II("common.amp"))
    fp16: bool = field(default=II("common.fp16"))
    best_checkpoint_metric: str = field(default=II("checkpoint.best_checkpoint_metric"))
    results_path: Optional[str] = field(default=II("common_eval.results_path"))  # noqa: UP045
    reset_optimizer: bool = field(default=II("checkpoint.reset_optimizer"))


def set_defaults(parser: ArgumentParser) -> None:
    parser.set_defaults(**DEFAULTS)
    if parser.get_default("beam") is not None:
        parser.set_defaults(**_GENERATION_DEFAULTS)
    if parser.get_default("buffer_size") is not None:  # fairseq-interactive
        parser.set_defaults(batch_size=None)
