"""The `fsic` command."""

import errno
import logging
import sys
from importlib import import_module

import click
from tqdm import tqdm

from fairseq_fsic.common.allocator import collect_seldom, keep_freed_memory
from fairseq_fsic.common.errors import InputError, TrainingError, printable

COMMANDS = (
    "learn",
    "review",
    "serve",
    "models",
    "demo",
    "prepare",
    "train",
    "evaluate",
    "score",
    "caption",
    "export",
    "compare",
    "report",
    "suggest",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="fairseq-fsic")
def fsic() -> None:
    """Few-shot image captioning: a few captioned images, many uncaptioned ones, and text."""


for _name in COMMANDS:
    fsic.add_command(getattr(import_module(f"fairseq_fsic.cli.{_name}"), _name))


class _Printable(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(printable(self.format(record)), sys.stderr)  # above any bar


def main() -> None:
    log = logging.getLogger("fairseq_fsic")
    log.handlers, log.propagate = [_Printable()], False
    log.setLevel(logging.INFO)
    keep_freed_memory()
    collect_seldom()
    try:
        fsic(prog_name="fsic")
    except (InputError, TrainingError, OSError) as error:
        full = isinstance(error, OSError) and error.errno == errno.ENOSPC
        click.echo(
            printable(f"Error: {error}{'. Free some space, and repeat the command' * full}"),
            err=True,
        )
        paths = FileNotFoundError | FileExistsError | NotADirectoryError | IsADirectoryError
        sys.exit(2 if isinstance(error, InputError | PermissionError | paths) else 1)
