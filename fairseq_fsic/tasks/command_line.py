"""fairseq's own flags under this task: the paper's values, and those that would have no effect."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import torch
from fairseq import options
from fairseq.criterions import CRITERION_REGISTRY
from fairseq.dataclass.configs import FairseqConfig

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import flag
from fairseq_fsic.criterions.self_distillation import SelfDistillationCriterion
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.kernels.devices import has_usable_card
from fairseq_fsic.models.registry import ARCHITECTURES
from fairseq_fsic.tasks.scoring import SCORINGS
from fairseq_fsic.tasks.validation import LOWER_IS_BETTER, METRICS
from fairseq_fsic.training.flags import scaled
from fairseq_fsic.training.recipes import NAMES, recipe_flags

TASK = "few_shot_caption"
RECIPES = [name for name in NAMES if name.startswith("paper")]  # each is a single command
KEPT_EPOCHS = 5  # the paper's schedule has 61, and a checkpoint hundreds of megabytes
# What to do instead, and the flags that it is said of.
_UNSUPPORTED = {
    "Batches count images and captions: use --batch-size, --unpaired-image-batch-size, "
    "--unpaired-caption-batch-size and --batch-size-valid": (
        "max_tokens max_tokens_valid required_seq_len_multiple"
    ),
    "Use --autocast bf16, on a CPU or a GPU": "bf16 memory_efficient_bf16 tpu",
    "The teachers are the moving average: use --teacher-alpha": (
        "store_ema ema_decay ema_start_update ema_seed_model ema_update_freq ema_fp32"
    ),
    "The order of the data follows from --seed alone": (
        "curriculum grouped_shuffling update_epoch_batch_itr update_ordered_indices_seed "
        "fix_batches_to_gpus"
    ),
    "`fsic prepare` decides how the data is split, tokenised and stored": (
        "train_subset dataset_impl tokenizer bpe use_plasma_view"
    ),
    "Each term of the loss is a mean over tokens: weigh them with --lambda-pairs and the like": (
        "sentence_avg"
    ),
    "Every process holds the whole model: use --distributed-world-size alone": (
        "model_parallel_size pipeline_model_parallel use_bmuf checkpoint_shard_count"
    ),
    "Use --distributed-world-size N --distributed-rank I": "num_shards shard_id",
    "Use --restore-file or --finetune-from-model": "continue_once",
    "Use another --save-dir": "checkpoint_suffix",
    "For a smaller model, use `fsic export`": "quantization_config_path",
    "Use --scoring bleu": "sacrebleu",
    "Images have no length: use --max-len-b and --min-len": "max_len_a match_source_len",
    "Use `fsic caption --starts-with` or `--avoid`": "prefix_size constraints",
    "For the references' loss, use fairseq-validate": "score_reference",
    "For varied captions, use --sampling": (
        "diverse_beam_groups diverse_beam_strength diversity_rate retain_dropout "
        "retain_dropout_modules"
    ),
    "The search never writes <unk>": "unkpen replace_unk",
    "Register a scorer to rerank with another model": "lm_path lm_weight",
    "The search has --beam, --nbest, --lenpen, --sampling and --no-repeat-ngram-size": (
        "no_early_stop print_alignment print_step retain_iter_history decoding_format eos_token "
        "iter_decode_eos_penalty iter_decode_max_iter iter_decode_force_max_iter "
        "iter_decode_with_beam iter_decode_with_external_reranker"
    ),
}
_USUAL = {
    name: value
    for group in fields(FairseqConfig)
    if is_dataclass(group.default)
    for name, value in vars(group.default).items()
    if not str(value).startswith("${")  # the same flag, seen from another group
}

_parse = options.parse_args_and_arch


def parse_args_and_arch(
    parser: ArgumentParser, input_args: list[str] | None = None, *rest: Any, **keywords: Any
) -> Any:
    """Stands in for fairseq's, which needs --arch before it lets a task change any default."""
    keywords |= zip(("parse_known", "suppress_defaults", "modify_parser"), rest, strict=False)
    words = sys.argv[1:] if input_args is None else input_args
    named = _named_parts(words)
    if named.task != TASK or keywords.get("suppress_defaults"):
        return _parse(parser, input_args, **keywords)
    trains = parser.get_default("max_update") is not None
    if trains:
        _refuse_foreign_parts(named.arch, named.criterion)
        parser.set_defaults(arch="fsic_nic", optimizer="fsic_adam")
        if named.recipe or not named.criterion:  # whoever names the criterion spells out all
            keywords["modify_parser"] = _with_recipe(parser, words, keywords.get("modify_parser"))
    parsed = _parse(parser, input_args, **keywords)
    args = parsed[0] if keywords.get("parse_known") else parsed
    if trains and args.best_checkpoint_metric not in LOWER_IS_BETTER:
        args.maximize_best_checkpoint_metric = True
    if not args.cpu and torch.cuda.is_available():
        args.cpu = not has_usable_card()
    refuse_unsupported(vars(args), trains)
    return parsed


def refuse_unsupported(values: Mapping[str, Any], trains: bool) -> None:
    for advice, names in _UNSUPPORTED.items():
        for name in names.split():
            if values.get(name) and values[name] != _USUAL.get(name):
                raise InputError(f"{flag(name)} does not work with --task {TASK}. {advice}")
    if values.get("required_batch_size_multiple", 1) not in (1, 8):
        raise InputError("--required-batch-size-multiple has no effect: --batch-size is exact")
    if values.get("ddp_backend") in ("fully_sharded", "slowmo"):
        raise InputError("Every process holds the same whole model: leave out --ddp-backend")
    if (values.get("scoring") or "bleu") not in SCORINGS:
        raise InputError(
            f"--scoring {values['scoring']} sees only one reference. Use {', '.join(SCORINGS)}"
        )
    if not trains:
        return
    metric = values["best_checkpoint_metric"]
    if metric not in METRICS:
        raise InputError(
            f"--best-checkpoint-metric is {metric!r}, but must be one of {', '.join(METRICS)}"
        )
    if values["maximize_best_checkpoint_metric"] == (metric in LOWER_IS_BETTER):
        advice = "Leave out" if metric in LOWER_IS_BETTER else "Add"
        raise InputError(
            f"This would keep the checkpoint with the worst {metric}. "
            f"{advice} --maximize-best-checkpoint-metric"
        )


def _named_parts(words: list[str]) -> Namespace:
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--arch", "-a")
    for name in ("--task", "--criterion", "--recipe"):
        parser.add_argument(name)
    return parser.parse_known_args(words)[0]


def _refuse_foreign_parts(arch: str | None, criterion: str | None) -> None:
    if arch and arch not in ARCHITECTURES:
        raise InputError(
            f"--arch {arch} does not read images. Use one of {', '.join(ARCHITECTURES)}, or give "
            "your own decoder's folder as --user-dir"
        )
    if criterion and not issubclass(
        CRITERION_REGISTRY.get(criterion, object), SelfDistillationCriterion
    ):
        raise InputError(
            f"--criterion {criterion} does not work with --task {TASK}. Use self_distillation, "
            "which has --label-smoothing"
        )


def _with_recipe(parser: ArgumentParser, words: list[str], callers: Any) -> Any:
    """A function for fairseq to call before each of its two passes over the command line."""
    parser.add_argument("--recipe", choices=RECIPES, default="paper", help="gives the defaults")
    parser.add_argument("--scale", type=float, default=1.0, help="stretches the recipe's schedule")
    parser.set_defaults(criterion="self_distillation", keep_last_epochs=KEPT_EPOCHS)

    def set_defaults(parser: ArgumentParser) -> None:
        args = parser.parse_known_args(words)[0]
        if "data" in args:  # in the second pass, which has the task's flags
            parser.set_defaults(**_recipe_defaults(args))
        if callers:
            callers(parser)

    return set_defaults


def _recipe_defaults(args: Namespace) -> dict[str, str]:
    if not 0 < args.scale < float("inf"):
        raise InputError(f"--scale is {args.scale}, but must be above 0")
    corpus = PreparedData(args.data).counts["unpaired_captions"]
    has_captions = min(corpus, args.unpaired_caption_batch_size) > 0
    flags = scaled(recipe_flags(args.recipe, args.arch, has_captions), args.scale)
    # As text, which argparse converts as it does what was typed.
    return {name.replace("-", "_"): str(value) for name, value in flags.items() if name != "arch"}


options.parse_args_and_arch = parse_args_and_arch
