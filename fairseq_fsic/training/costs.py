"""How long a run will take, given what its steps cost."""

import torch

from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.training.plan import Plan
from fairseq_fsic.training.timing import Costs


def training_seconds(plan: Plan, data: PreparedData, costs: Costs) -> float:
    updates, view = plan.number("max-update"), plan.view(data)
    valid = min(data.unseen_images, plan.number("max-valid-images") or data.unseen_images)
    validations = -(-updates // plan.number("updates-per-epoch", 100))
    lacking = {part: view.prepare_images(data.parts[part].rows)[0] for part in ("train", "valid")}
    learned = min(lacking["train"], updates * plan.number("batch-size"))
    learned += 0 if data.counts["paired_images"] else plan.number("max-unpaired-images")
    update = costs.taught if "lessons" in plan.flags else costs.update
    seconds = costs.start + updates * update + validations * valid * costs.decoding
    share = lacking["valid"] / max(1, len(data.parts["valid"].rows))
    return seconds + costs.tower * (learned + share * valid)


def in_words(seconds: float) -> str:
    return (
        f"{seconds / 60:.0f} minutes"
        if seconds >= 90
        else f"{seconds:.{1 if seconds < 1 else 0}f} s"
    )


def uses_gpu(plan: Plan) -> bool:
    return torch.cuda.is_available() and not plan.flags.get("cpu")
