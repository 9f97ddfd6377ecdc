"""Named settings for fairseq-train.

A YAML file has `flags`, and may change them under an architecture's name, and under
`without-images` and `without-captions` (unpaired ones), `without-pairs` and `without-text`
(embeddings). Under `stages` it may name the recipes of a `second-decoder` and of a `teacher`.
"""

from pathlib import Path
from typing import Any

from fairseq_fsic.errors import InputError

Flags = dict[str, Any]
FOLDER = Path(__file__).parent
NAMES = sorted(path.stem for path in FOLDER.glob("*.yaml"))


def recipe_flags(
    name: str,
    arch: str | None = None,
    captions: bool = True,
    images: bool = True,
    pairs: bool = True,
    text: bool = True,
) -> Flags:
    """`name` is one of `NAMES`, or a YAML file of the user's own."""
    recipe = _load(name)
    flags = recipe.get("flags", {})
    flags |= recipe.get(arch or flags.get("arch"), {})
    for kind, present in {
        "images": images,
        "captions": captions,
        "pairs": pairs,
        "text": text,
    }.items():
        flags |= {} if present else recipe.get(f"without-{kind}", {})
    return flags


def recipe_stages(name: str) -> dict[str, Any]:
    return _load(name).get("stages", {})


def _load(name: str, within: tuple[str, ...] = ()) -> dict[str, Any]:
    import yaml

    path = FOLDER / f"{name}.yaml" if name in NAMES else Path(name)
    if not path.is_file() or name in within:
        raise InputError(f"there is no recipe {name!r}. Give a YAML file or {', '.join(NAMES)}")
    try:
        own = yaml.safe_load(path.read_bytes())
        base = _load(own["extends"], (*within, name)) if "extends" in own else {}
        sections = [key for key in own if key not in ("about", "extends")]
        return base | {key: base.get(key, {}) | own[key] for key in sections}
    except (yaml.YAMLError, TypeError) as error:
        raise InputError(f"{path}: not a recipe: {' '.join(str(error).split())}") from error
