"""fairseq's flags have the paper's values, work, or are refused."""

import re

import pytest
import torch
from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

from fairseq_fsic import Captioner, InputError
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.models.batches import Images
from fairseq_fsic.tasks import command_line
from fairseq_fsic.text.symbols import EOS
from fairseq_fsic.training.logs import read_history
from fairseq_fsic.training.recipes import recipe_flags
from tests import commands, oracle
from tests.commands import TINY, call, checkpoint, fsic

TASK = ["--task", "few_shot_caption"]


def parsed(data, flags="", parser=options.get_training_parser):
    return options.parse_args_and_arch(parser(), [str(data), *TASK, *flags.split()])


def test_with_no_other_flag_it_is_the_papers_model_with_the_papers_settings(data):
    cfg = convert_namespace_to_omegaconf(parsed(data))
    groups = ("dataset", "task", "model", "criterion", "optimizer")
    used = {name.replace("_", "-"): value for one in groups for name, value in cfg[one].items()}
    wanted = recipe_flags("paper")
    names = (cfg.model._name, cfg.criterion._name, cfg.optimizer._name)
    assert names == (wanted.pop("arch"), "self_distillation", "fsic_adam")
    assert used["lr"] == [wanted.pop("lr")] and {name: used[name] for name in wanted} == wanted


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ("--arch fsic_updown --optimizer adam --width 9", {"width": 9, "max_update": 6710}),
        ("--scale 0.1", {"max_update": 671, "caption_warmup_updates": 449}),
        ("--unpaired-caption-batch-size 0", {"max_update": 2220, "caption_warmup_updates": 0}),
        ("--recipe paper-cpu", {"width": 128, "image_input": "all"}),
        ("--criterion self_distillation", {"max_update": 0, "caption_warmup_updates": 0}),
        ("--best-checkpoint-metric loss", {"maximize_best_checkpoint_metric": False}),
        ("--best-checkpoint-metric bleu", {"maximize_best_checkpoint_metric": True}),
    ],
)
def test_flags_change_that(data, flags, wanted):
    assert vars(parsed(data, flags)).items() >= wanted.items()


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--criterion label_smoothed_cross_entropy", "--label-smoothing"),
        ("--arch transformer", "fsic_fairseq_transformer"),
        ("--max-tokens 50", "--batch-size"),
        ("--bf16", "--autocast bf16"),
        ("--store-ema", "--teacher-alpha"),
        ("--train-subset valid", "fsic prepare"),
        ("--ddp-backend fully_sharded", "leave out"),
        ("--best-checkpoint-metric ppl", "cider, word_f1, bleu, rouge, loss"),
        ("--best-checkpoint-metric loss --maximize-best-checkpoint-metric", "the worst loss"),
    ],
)
def test_what_training_would_ignore_is_refused(data, flags, advice):
    with pytest.raises(InputError, match=re.escape(advice)):
        parsed(data, flags)


@pytest.mark.parametrize(
    "flags", ["--scoring sacrebleu", "--prefix-size 1", "--unkpen 1", "--num-shards 2"]
)
def test_what_generation_would_ignore_is_refused(data, flags):
    with pytest.raises(InputError, match=flags.split()[0]):
        parsed(data, flags, options.get_generation_parser)


def test_the_refused_flags_exist_and_other_tasks_keep_them():
    train = "data --task translation --arch lstm --max-tokens 50".split()
    args = options.parse_args_and_arch(options.get_training_parser(), train)
    assert (args.max_tokens, args.criterion, args.scoring) == (50, "cross_entropy", "bleu")
    known = vars(args) | vars(options.get_generation_parser().parse_args([]))
    assert known.keys() >= set(" ".join(command_line._UNSUPPORTED.values()).split())


def test_a_refusal_is_one_message(data):
    command = [*commands.fairseq_command("train"), data, "--user-dir", "fairseq_fsic", *TASK]
    said = call(*command, "--bf16", status=2).err
    assert "Error: --bf16 does not work" in said and "Traceback" not in said


@pytest.mark.parametrize(("metric", "choose"), [("loss", min), ("rouge", max)])
def test_the_best_checkpoint_is_the_best(data, tmp_path, metric, choose):
    flags = [*TINY, "--lr", 0.05, "--teacher-alpha", 0.5, "--max-update", 12]
    flags += ["--best-checkpoint-metric", metric, "--best-after-updates", 0]
    fsic("train", data, "--recipe", "paper-tiny", "--save-dir", tmp_path, *flags)
    history = read_history(tmp_path)["valid"]
    values = [stats[metric] for stats in history]
    kept = checkpoint(tmp_path, "best")["task_state"]["validation"][metric]
    assert kept == choose(values) == history[-1][f"best_{metric}"] and len(set(values)) > 1


@torch.no_grad()
def test_validations_loss_is_that_of_all_the_references(data, run):
    model, prepared = Captioner.load(run / "checkpoint_last.pt", "cpu").model, PreparedData(data)
    losses = []
    for entry, row in zip(*prepared.split("valid"), strict=True):
        images = Images(torch.from_numpy(prepared.store.read(row))[None])
        image = model.for_decoding(images).features[0]
        for tokens in ([*ids, EOS] for ids in prepared.encode(entry.captions)):
            each = [torch.stack(oracle.log_probs(one, image, tokens)) for one in model.teachers]
            losses += (-torch.stack(each).exp().mean(0).log()[range(len(tokens)), tokens]).tolist()
    found = read_history(run)["valid"][-1]["loss"]
    assert found == pytest.approx(sum(losses) / len(losses), abs=2e-3)
