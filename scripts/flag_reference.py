"""Print docs/reference/flags.md from the commands' and the settings' own declarations."""

from dataclasses import fields
from typing import Any

import click
import fairseq  # noqa: F401 (it registers the plugin's parts)

from fairseq_fsic.cli.main import COMMANDS, fsic
from fairseq_fsic.common.settings import flag
from fairseq_fsic.criterions.extra_terms import ObjectiveSettings
from fairseq_fsic.models.caption_model import ModelSettings
from fairseq_fsic.models.registry import ARCHITECTURES, DecoderSettings
from fairseq_fsic.tasks.config import TaskSettings
from fairseq_fsic.tasks.optimizer import AdamSettings

HEAD = """# Commands and flags

`python -m scripts.flag_reference` writes this page. The commands come first, as `--help` shows
them. Then come the flags that the plugin adds to `fairseq-train`, which `learn`, `review`, `train`
and `compare` pass on. Their defaults hold where no [recipe](../how-to/train.md#recipes) sets one.
"""
PLAN = """
## The plan

These are for `fsic` alone.

| Flag | Default | Sets |
|---|---|---|
| `--labeller` | | a registered labeller, whose captions of unpaired images the model learns too |
| `--lesson-images` | 0 | images for that labeller (600), or else for the model's own reranker |
| `--lesson-rounds` | 1 | how often the reranker labels them anew |
"""


def command(own: click.Command) -> str:
    name = own.name
    context = click.Context(
        own, info_name=f"fsic {name}", terminal_width=100, **fsic.context_settings
    )
    return f"\n## `fsic {name}`\n\n```text\n{own.get_help(context)}\n```\n"


def section(title: str, settings: Any, without: Any = None) -> str:
    inherited = {field.name for field in fields(without)} if without else set()
    rows = [
        f"| `{flag(field.name)}` | {field.default} | {field.metadata['help']} |\n"
        for field in fields(settings)
        if field.name not in inherited
    ]
    if not rows:
        return ""
    return f"\n## {title}\n\n| Flag | Default | Sets |\n|---|---|---|\n{''.join(rows)}"


def page() -> str:
    groups = {
        "The task": TaskSettings,
        "The loss": ObjectiveSettings,
        "The model": ModelSettings,
        "The optimiser `fsic_adam`": AdamSettings,
        "Every decoder": DecoderSettings,
    }
    decoders = (
        section(f"`--arch {name}`", entry.settings, DecoderSettings)
        for name, entry in sorted(ARCHITECTURES.items())
        if name.startswith("fsic_")
    )
    return "".join(
        [
            HEAD,
            *map(command, COMMANDS),
            PLAN,
            *(section(*group) for group in groups.items()),
            *decoders,
        ]
    )


if __name__ == "__main__":
    print(page(), end="")
