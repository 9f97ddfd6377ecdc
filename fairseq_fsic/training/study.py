"""Training variants over several seeds. Each run keeps its captions, so that a study continues."""

import copy
import json
import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_fsic.captioners.trained import load_trained
from fairseq_fsic.common.atomic import write_json
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.evaluation.evaluation import Examples, evaluate_on
from fairseq_fsic.readers.results import as_results, read_results
from fairseq_fsic.settings import CompareSettings
from fairseq_fsic.tasks.checks import GROUPS, RunSettings, idle_settings, refuse_conflicts
from fairseq_fsic.training.flags import refuse_unknown, typed
from fairseq_fsic.training.plan import TrainingPlan
from fairseq_fsic.training.planner import Planner
from fairseq_fsic.training.recipes import Flags
from fairseq_fsic.training.schedule import small_recipe
from fairseq_fsic.training.steps import Train, decoding_of
from fairseq_fsic.training.variants import variant_flags

log = logging.getLogger(__name__)

_OWN_PLACES = ("save_dir", "tensorboard_logdir", "second_decoder", "start_from", "labels")


@dataclass(frozen=True)
class Study:
    data: PreparedData
    settings: CompareSettings

    def distinct(self, variants: list[str]) -> tuple[list[str], dict[str, str]]:
        """The variants worth training, and for each of the others the one that it equals."""
        refuse_unknown(self.settings.fairseq_flags())
        usual = [] if any(name.startswith("recipe=") for name in variants) else ["all"]
        trained = {name: self._effective(self.plan(name, 1)) for name in [*usual, *variants]}
        twins = {
            name: next(one for one in trained if trained[one] == trained[name]) for name in variants
        }
        return list(dict.fromkeys(twins.values())), {
            n: twin for n, twin in twins.items() if n != twin
        }

    def captions(self, variants: list[str]) -> dict[str, list[list[str]]]:
        """Each variant's captions of the split, for each seed."""
        seeds = range(1, self.settings.seeds + 1)
        plans = {(name, seed): self.plan(name, seed) for seed in seeds for name in variants}
        with ThreadPoolExecutor(self.settings.jobs) as pool:
            each: Any = map if self.settings.jobs == 1 else pool.map
            if self.settings.branch_after:
                list(each(self._train_trunk, seeds))
            done = dict(
                zip(
                    plans,
                    each(lambda key: self._trial(key[0], key[1], plans[key]), plans),
                    strict=True,
                )
            )
        return {name: [found for key, found in done.items() if key[0] == name] for name in variants}

    def folder(self, variant: str, seed: int) -> Path:
        return Path(self.settings.out) / "runs" / variant.replace("/", ",") / f"seed{seed}"

    def plan(self, variant: str, seed: int) -> TrainingPlan:
        flags = self._flags(variant, seed)
        recipe = flags.pop("recipe", self.settings.recipe)
        return Planner(
            self.data,
            str(recipe or small_recipe(self.data)),
            flags,
            self.settings.scale,
            not recipe,
        ).plan()

    def _flags(self, variant: str, seed: int) -> Flags:
        flags = self.settings.fairseq_flags() | {"seed": seed}
        if self.data.hold_out > 0:
            flags["hold-out"] = self.data.hold_out
        if variant == "trunk":  # the run on the pairs alone that all of a seed's variants continue
            return flags | variant_flags("pairs") | {"max-update": self.settings.branch_after}
        return flags | variant_flags(variant)

    def _effective(self, plan: TrainingPlan) -> list[dict[str, Any]]:
        """Equal for two plans that would train the same model."""
        found = []
        for step in (step for step in plan.steps if isinstance(step, Train)):
            given = {name.replace("-", "_"): value for name, value in step.flags.items()}
            run = RunSettings(
                given | {k: v for group in GROUPS for k, v in typed(group, step.flags).items()},
                self.data,
            )
            refuse_conflicts(run)
            ignored = {*idle_settings(run), *_OWN_PLACES}
            found.append({name: value for name, value in vars(run).items() if name not in ignored})
        return found

    def _train_trunk(self, seed: int) -> None:
        log.info("The trunk, seed %d", seed)
        self._train("trunk", seed, self.plan("trunk", seed))

    def _trial(self, variant: str, seed: int, plan: TrainingPlan) -> list[str]:
        """Train unless that is done, and return the split's captions."""
        log.info("%s, seed %d", variant, seed)
        name, folder = str(self.settings.split), self.folder(variant, seed)
        split, results = self.data.split(name), folder / f"results-{name}.json"
        self._claim(variant, seed, plan)
        if not results.exists():
            self._train(variant, seed, plan)
            captioner = load_trained(
                folder, decoding_of(plan.last.flags | self._flags(variant, seed))
            )
            found = evaluate_on(captioner, Examples(name, split.entries, self.data, split.rows))
            write_json(
                results,
                as_results(split.entries, [one.text if one else "" for _, one, _ in found.images]),
            )
        return read_results(results, split.entries)[0]

    def _train(self, variant: str, seed: int, plan: TrainingPlan) -> None:
        folder, flags = self.folder(variant, seed), self._flags(variant, seed)
        self._claim(variant, seed, plan)
        flags.pop("recipe", None)
        if self.settings.branch_after and variant != "trunk":
            plan.last.inputs["finetune-from-model"] = str(
                self.folder("trunk", seed).resolve() / "checkpoint_last.pt"
            )
        copy.deepcopy(plan).run(self.data, folder, flags, quiet=self.settings.jobs > 1)

    def _claim(self, variant: str, seed: int, plan: TrainingPlan) -> None:
        folder, flags = self.folder(variant, seed), dict(plan.last.flags)
        if end := self._flags(variant, seed).get("max-update"):  # to a plan, it is only a pause
            flags["max-update"] = end
        record_of = {"flags": flags, "data": self.data.manifest["inputs"]}
        wanted = json.loads(json.dumps(record_of, default=str))
        if not (record := folder / "trial.json").exists():
            write_json(record, wanted)
        elif json.loads(record.read_bytes()) != wanted:
            raise InputError(f"{folder}: was trained with other settings or data. Use a new --out")
