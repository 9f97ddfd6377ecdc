"""Did the unpaired data help? Variants over seeds, with paired bootstrap intervals."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from fairseq_fsic.api.evaluation import references_of
from fairseq_fsic.api.trials import effective_flags, run_folder, run_trial, run_trunk
from fairseq_fsic.api.variants import variant_flags
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import SEEDS
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.metrics.diagnostics import diagnose
from fairseq_fsic.metrics.intervals import Interval, bootstrap
from fairseq_fsic.metrics.measures import CIDER, Measure
from fairseq_fsic.metrics.scores import ScoreOptions, cider_by_image, score
from fairseq_fsic.training.plan import Options, Step, plan_steps
from fairseq_fsic.training.recipes import Flags
from fairseq_fsic.training.sizing import small_recipe
from fairseq_fsic.training.steps import Train

log = logging.getLogger(__name__)

FEW_IMAGES = 100


@dataclass(frozen=True)
class Study:
    data: PreparedData
    out: Path
    recipe: str | None
    flags: Flags
    seeds: int = SEEDS
    split: str = "test"
    scale: float | None = None
    jobs: int = 1
    branch_after: int | None = None

    def steps(self, variant: str, seed: int) -> list[Step]:
        flags: Flags = self.flags | variant_flags(variant) | {"seed": seed}
        if self.branch_after:
            flags["finetune-from-model"] = str(self.trunk(seed).run / "checkpoint_last.pt")
        recipe = flags.pop("recipe", self.recipe)
        options = Options(recipe or small_recipe(self.data), flags, self.scale, not recipe)
        return plan_steps(self.data, run_folder(self.out, variant, seed), options)

    def trunk(self, seed: int) -> Train:
        """The run on the pairs alone that all of a seed's variants continue."""
        flags = (
            self.flags | variant_flags("pairs") | {"seed": seed, "max-update": self.branch_after}
        )
        run, recipe = run_folder(self.out.resolve(), "trunk", seed), self.recipe
        return Train(self.data, run, recipe or small_recipe(self.data), flags, resize=not recipe)

    def distinct(self, variants: list[str]) -> tuple[list[str], dict[str, str]]:
        """The variants worth training, and for each of the others the one that it equals."""
        usual = ["all"] * (not any(name.startswith("recipe=") for name in variants))
        trained = {name: effective_flags(self.steps(name, 1)) for name in [*usual, *variants]}
        twins = {
            name: next(one for one in trained if trained[one] == trained[name]) for name in variants
        }
        return list(dict.fromkeys(twins.values())), {
            name: twin for name, twin in twins.items() if name != twin
        }

    def captions(self, variants: list[str]) -> dict[str, list[list[str]]]:
        """Each variant's captions of the split, for each seed."""
        if not all(references_of(self.data.split(self.split))):
            raise InputError(f"the {self.split} split has no captions to score against")
        plans = {
            (variant, seed): self.steps(variant, seed)
            for seed in range(1, self.seeds + 1)
            for variant in variants
        }

        def grow(seed: int) -> None:
            log.info("The trunk, seed %d", seed)
            run_trunk(self.trunk(seed), quiet=self.jobs > 1)

        def trial(key: tuple[str, int]) -> list[str]:
            log.info("%s, seed %d", *key)
            return run_trial(plans[key], self.split, quiet=self.jobs > 1)

        with ThreadPoolExecutor(self.jobs) as pool:
            each: Any = map if self.jobs == 1 else pool.map
            if self.branch_after:
                list(each(grow, range(1, self.seeds + 1)))
            done = dict(zip(plans, each(trial, plans), strict=True))
        return {name: [found for key, found in done.items() if key[0] == name] for name in variants}


class Outcome(NamedTuple):
    name: str
    cider: Interval
    gain: Interval | None  # over the first variant, image by image
    seeds: list[float]
    scores: dict[str, Any]  # means over the seeds
    measure: str  # that suits the captions; `gain` and `seeds` are by it
    score: Interval


def outcomes(
    captions: dict[str, list[list[str]]],
    references: list[list[str]],
    options: ScoreOptions | None = None,
    measure: Measure = CIDER,
) -> list[Outcome]:
    found = []
    first: np.ndarray | None = None
    for name, runs in captions.items():
        ciders = np.stack([cider_by_image(run, references) for run in runs])
        each = [score(run, references, options) | diagnose(run, references) for run in runs]
        numbers = [key for key in each[0] if all(isinstance(run.get(key), float) for run in each)]
        means = {key: fmean(run[key] for run in each) for key in numbers}
        own = np.stack([measure.by_image(run, references) for run in runs])
        gain = None if first is None else bootstrap(own - first)
        first = own if first is None else first
        scores = means | {"tokenizer": each[0]["tokenizer"]}
        judged = (own.mean(1).tolist(), scores, measure.name, bootstrap(own))
        found.append(Outcome(name, bootstrap(ciders), gain, *judged))
    return found


def verdict(gain: Interval | None) -> str:
    if gain is None:
        return ""
    return "better" if gain.low > 0 else "worse" if gain.high < 0 else "cannot tell"


def as_markdown(found: list[Outcome], images: int) -> str:
    first = found[0]
    lines = [
        f"| Variant | {first.measure} | Gain over {first.name} | Verdict "
        "| BLEU-4 | ROUGE-L | Words | Distinct |",
        "|---" * 8 + "|",
    ]
    for name, _, gain, _, scores, _, mean in found:
        lines.append(
            f"| {name} | {mean} | {gain or ''} | {verdict(gain)} | {scores['Bleu_4']:.1f} "
            f"| {scores['ROUGE_L']:.1f} | {scores['length']:.1f} | {scores['distinct']:.0f}% |"
        )
    seeds = f"Means of {len(first.seeds)} seeds" if first.seeds[1:] else "One seed"
    lines += [
        "",
        f"{seeds} on {images} images, tokenised by "
        f"{first.scores['tokenizer']}. The 95% intervals resample images and seeds.",
    ]
    unclear = [gain for _, _, gain, *_ in found if gain and verdict(gain) == "cannot tell"]
    if unclear:
        margin = max((gain.high - gain.low) / 2 for gain in unclear)
        lines.append(
            f"This test set and these seeds are too small to tell differences under {margin:.1f}."
        )
    if images < FEW_IMAGES:
        lines.append(f"With only {images} images, the test set is too small to trust any verdict.")
    return "\n".join(lines) + "\n"
