"""Named settings for fairseq-train.

A YAML file has `flags`, and may change them under an architecture's name, and under
`without-images` and `without-captions` (unpaired ones), `without-pairs` and `without-text`
(embeddings), and for a kind of caption under `for-paragraph`, `for-tags`, `for-json` or
`for-fields`. `with-few-pairs` is for fewer than 30 captioned images. For more, sentences have
`with-even-lengths` or `with-uneven-lengths`. Under `stages` it may name the recipes of a
`second-decoder` and of a `teacher`, and switch `self-distillation` on.
Under `data` it says how it depends on the data:

    stand-in      the recipe to take in its place, unless it is named, with no useful embeddings
    pairs         the number of paired images that its schedule is for; more lengthen it
    context       true if it reads the tables' other columns,
    vocabulary    the kind that it was published with

`continued` has the flags for a run that starts from a trained model, and `labelled` for one that
also learns a model's captions of unpaired images, in `lesson-passes` passes. `student` changes
those for self-distillation. Where that model is a tutor, `tutored` changes those, and then
`tutored-tags` or the like for a kind of caption.
"""

from pathlib import Path
from typing import Any

from fairseq_fsic.common.errors import InputError

Flags = dict[str, Any]
FOLDER = Path(__file__).parent
NAMES = sorted(path.stem for path in FOLDER.glob("*.yaml"))
# These are about one command or one machine, and not about the run.
PASSING = (
    *("cpu", "amp", "fp16", "distributed-", "num-workers", "user-dir", "save-dir", "stop-time"),
    *("restore-file", "finetune-from-model", "start-from", "reset-", "second-decoder", "labels"),
)


def lasting(flags: Flags) -> Flags:
    """Those that are about the run, with a folder's whole path."""
    kept = {name: value for name, value in flags.items() if not name.startswith(PASSING)}
    if (model := kept.get("pretrained-model")) and Path(model).is_dir():
        kept["pretrained-model"] = str(Path(model).resolve())
    return kept


def recipe_flags(
    name: str,
    arch: str | None = None,
    captions: bool = True,
    images: bool = True,
    pairs: bool = True,
    text: bool = True,
    caption_kind: str = "sentence",
) -> Flags:
    """`name` is one of `NAMES`, or a YAML file of the user's own."""
    recipe = _load(name, text)
    flags = recipe.get("flags", {})
    flags |= recipe.get(arch or flags.get("arch"), {})
    for kind, present in {
        "images": images,
        "captions": captions,
        "pairs": pairs,
        "text": text,
    }.items():
        flags |= {} if present else recipe.get(f"without-{kind}", {})
    return flags | recipe.get(f"for-{caption_kind}", {})


def recipe_section(name: str | None, section: str) -> dict[str, Any]:
    return _load(name).get(section, {}) if name else {}


def suited(name: str, text: bool) -> str:
    """The recipe itself, or its stand-in if it needs text embeddings and there are none."""
    return name if text else _load(name, own_only=True).get("data", {}).get("stand-in", name)


def _load(
    name: str, text: bool = True, within: tuple[str, ...] = (), own_only: bool = False
) -> dict[str, Any]:
    import yaml

    path = FOLDER / f"{name}.yaml" if name in NAMES else Path(name)
    if not path.is_file() or name in within:
        raise InputError(f"there is no recipe {name!r}. Give a YAML file or {', '.join(NAMES)}")
    try:
        own = yaml.safe_load(path.read_bytes())
        inherits = "extends" in own and not own_only
        base = _load(suited(own["extends"], text), text, (*within, name)) if inherits else {}
        sections = [key for key in own if key not in ("about", "extends")]
        return base | {key: base.get(key, {}) | own[key] for key in sections}
    except (yaml.YAMLError, TypeError) as error:
        raise InputError(f"{path}: not a recipe: {' '.join(str(error).split())}") from error
