"""Print docs/flags.md from the settings' own declarations."""

from dataclasses import fields
from typing import Any

import fairseq  # noqa: F401 (it registers the plugin's parts)

from fairseq_fsic.assembly.model import ModelSettings
from fairseq_fsic.assembly.objective import ObjectiveSettings
from fairseq_fsic.common.settings import flag
from fairseq_fsic.decoders.registry import ARCHITECTURES, DecoderSettings
from fairseq_fsic.plugin.config import TaskSettings
from fairseq_fsic.plugin.optimizer import AdamSettings

HEAD = """# Flags

What the plugin adds to `fairseq-train`, and so to `fsic train`. The defaults hold where no
[recipe](training.md#recipes) says otherwise. `fsic COMMAND --help` has each command's own options.
`python scripts/flag_reference.py` writes this page.
"""


def section(title: str, settings: Any, without: Any = None) -> str:
    inherited = {field.name for field in fields(without)} if without else set()
    rows = [
        f"| `{flag(field.name)}` | {field.default} | {field.metadata['help']} |\n"
        for field in fields(settings)
        if field.name not in inherited
    ]
    return f"\n## {title}\n\n| Flag | Default | Sets |\n|---|---|---|\n{''.join(rows)}" * bool(rows)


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
    return "".join([HEAD, *(section(*group) for group in groups.items()), *decoders])


if __name__ == "__main__":
    print(page(), end="")
