"""A recipe as a flat list of steps."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path

import numpy as np

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.extensions import LABELLERS
from fairseq_fsic.common.user_dir import import_user_dir
from fairseq_fsic.data.alignment import text_is_useful
from fairseq_fsic.data.covering import covering_images
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.labels import Labels
from fairseq_fsic.decoders.registry import DecoderSettings, traits_of
from fairseq_fsic.training import labellers
from fairseq_fsic.training.command import SCHEDULE, typed
from fairseq_fsic.training.recipes import Flags, recipe_flags, recipe_section, suited
from fairseq_fsic.training.steps import Label, Train, device_of
from fairseq_fsic.vlm.spec import PretrainedSettings

STAGES = "stages"  # in a run's folder, for all but the last model
# The flags that mean the same to every model, and those that only a pretrained one has.
GENERAL = {"cpu", "seed", "user-dir", "num-workers", "distributed-world-size", "max-valid-images"}
GENERAL |= {"amp", "fp16", "autocast", "log-interval"}
PRETRAINED = {one.name.replace("_", "-") for one in fields(PretrainedSettings)}
PRETRAINED -= {one.name for one in fields(DecoderSettings)}
# These are for the plan, and never reach fairseq.
LESSON_IMAGES, LESSON_ROUNDS = "lesson-images", "lesson-rounds"
LESSON_CAPTIONS, RETRIEVED_IMAGES, LABELLED = 3, 300, 600
UNJUDGED = 30  # validation images for a model whose score decides nothing
Step = Train | Label


@dataclass(frozen=True)
class Options:
    """All that decides a run's steps. `recipe.json` in its folder keeps them."""

    recipe: str
    flags: Flags = field(default_factory=dict)
    scale: float | None = None
    resize: bool = False  # fit a small decoder's schedule to the amount of data
    share: float = 1.0  # of every step, to keep a time budget
    hold_out: int = 0  # pairs that score the model before it learns them too
    start: Path | None = None  # a trained model to continue
    tutored: Labels | None = None  # a tutor's captions of unpaired images


def images_to_hold_out(data: PreparedData, least: int = 10) -> int:
    """A fifth of the pairs and at least `least`, if that leaves two thirds of them to learn."""
    count = len({entry.picture for entry in data.parts["train"].entries})
    if data.counts["valid_images"] or count < 3 * least:
        return 0
    return min(max(least, count // 5, min(10, count // 3)), 100)


def plan_steps(data: PreparedData, run: Path, options: Options) -> list[Step]:
    """The last one trains the model in `run`."""
    import_user_dir(options.flags.get("user-dir"))
    flags, stages = dict(options.flags), recipe_section(options.recipe, "stages")
    stated = recipe_flags(options.recipe)
    images, rounds = (
        _count(name, flags.pop(name, stated.get(name, 0)))
        for name in (LESSON_IMAGES, LESSON_ROUNDS)
    )
    labeller = _take_labeller(flags)
    pretrained = not traits_of((stated | flags).get("arch")).reads_features
    asked = [name for name in flags if name in PRETRAINED and flags[name] != ""]
    asked = asked * ("teacher" not in stages) + [LESSON_IMAGES] * bool(images and not labeller)
    if asked and not pretrained:
        raise InputError(
            f"--{asked[0]} is for a pretrained model, and the recipe {options.recipe} trains "
            "another kind. Leave it out, or give --recipe pretrained"
        )
    whole, folder = data, run / STAGES
    data = PreparedData(data.path, options.hold_out) if options.hold_out else data
    main = Train(
        data,
        folder / Path(options.recipe).stem,
        options.recipe,
        {name: value for name, value in flags.items() if pretrained or name not in PRETRAINED},
        options.scale,
        options.resize or "teacher" in stages,
        options.share,
    )
    steps: list[Step] = []
    if "second-decoder" in stages and "second-decoder" not in flags:
        steps.append(second := _helper(main, stages["second-decoder"], flags, options.start))
        main = replace(main, flags=main.flags | {"second-decoder": second.run})
    if labeller:
        if "teacher" in stages or options.tutored:
            raise InputError("--labeller cannot join a tutor or a teacher, which label the images")
        rows, images = _rows_to_label(main, images or LABELLED), 0
        label = Label(data, rows, folder / "labels-0.json", *labeller)
        steps, main = [*steps, label], replace(main, labels=label)
    elif "teacher" in stages:
        teacher = _helper(main, stages["teacher"], flags, options.start)
        label = _label(teacher, stages.get("images", 1200), stages.get("samples", 8), 1)
        steps, main = [*steps, teacher, label], replace(main, labels=label)
    elif tutored := options.tutored:
        rows, file = np.array(list(tutored)), folder / "labels-0.json"
        label = Label(data, rows, file, "the tutor's drafts", _giving(tutored), by_tutor=True)
        steps, main = [*steps, label], replace(main, labels=label)
    elif pretrained and not data.counts["paired_images"]:
        rows = _rows_to_label(main, RETRIEVED_IMAGES)
        label = Label(data, rows, folder / "labels-0.json", "the corpus", labellers.retrieval)
        steps, main = [*steps, label], replace(main, labels=label)
    steps.append(main := _continuing(main, options.start))
    for number in range(1, max(1, rounds) + 1) if images else ():
        label, name = _label(main, images, LESSON_CAPTIONS, number), f"labelled-{number}"
        main = replace(main, run=folder / name, start=main.run, brief=False, labels=label)
        steps += [label, main]
    if not options.hold_out:
        return [*steps[:-1], replace(main, run=run)]
    own = {name: value for name, value in main.flags.items() if name not in SCHEDULE}
    last = replace(main, data=PreparedData(whole.path, 0), run=run, flags=own, learns_all=True)
    last = replace(
        last,
        start=main.run,
        brief=True,
        labels=main.labels if options.tutored or labeller or not pretrained else None,
    )
    return [*steps, last]


def _take_labeller(flags: Flags) -> tuple[str, labellers.Labeller] | None:
    """The user's own. Its flags leave `flags`, as fairseq does not know them."""
    if "labeller" not in flags:
        return None
    name = str(flags.pop("labeller"))
    own = LABELLERS[name]
    values = typed(own.settings, {key: flags.pop(key) for key in own.flags if key in flags})
    return f"the labeller {name}", labellers.registered(own.bound(values))


def _giving(labels: Labels) -> labellers.Labeller:
    return lambda _, rows: map(labels.__getitem__, rows)


def _count(name: str, value: object) -> int:
    if not str(value).isdecimal():
        raise InputError(f"--{name} is {value!r}, not a whole number")
    return int(str(value))


def _helper(main: Train, recipe: str, flags: Flags, start: Path | None) -> Train:
    """A model of another kind, which gets only the flags that mean something to it."""
    recipe = suited(recipe, text_is_useful(main.data))
    small = traits_of(recipe_flags(recipe).get("arch")).reads_features
    own = {k: v for k, v in flags.items() if k in GENERAL or (k in PRETRAINED and not small)}
    run, own = main.run.with_name(Path(recipe).stem), {"max-valid-images": UNJUDGED} | own
    earlier = start and (start if start.is_dir() else start.parent) / STAGES / run.name
    step = replace(main, run=run, recipe=recipe, flags=own, resize=True)
    return _continuing(step, earlier if earlier and earlier.exists() else None)


def _continuing(step: Train, start: Path | None) -> Train:
    shortens = step.resize or recipe_section(step.recipe, "continued")
    brief = start and shortens and not (step.scale or "max-update" in step.flags)
    return replace(step, start=start, brief=bool(brief))


def _label(model: Train, images: int, captions: int, number: int) -> Label:
    precision = model.flags.get("pretrained-precision", "auto")
    labeller = labellers.trained_model(model.run, captions, device_of(model.flags), precision)
    file = model.run.with_name(f"labels-{number}.json")
    return Label(model.data, _rows_to_label(model, images), file, "that model", labeller, model)


def _rows_to_label(step: Train, count: int) -> np.ndarray:
    """The unpaired images that cover the others best."""
    if not step.data.counts["unpaired_images"]:
        raise InputError(f"{step.data.path}: has no unpaired images to label")
    count = max(1, int(count * (step.scale or 1) * step.share))
    return step.data.unpaired_image_rows[covering_images(step.data, count)]
