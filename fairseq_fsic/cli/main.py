"""The `fsic` command."""

import errno
import logging
import sys
from functools import partial
from importlib import import_module

import click
from tqdm import tqdm

from fairseq_fsic.common.allocator import collect_seldom, keep_freed_memory
from fairseq_fsic.common.errors import InputError, TrainingError, printable

COMMANDS = [
    *"learn review caption report models export serve".split(),
    *"prepare train evaluate score compare suggest demo".split(),
]


def _only_the_default(option: click.Option, context: click.Context) -> dict[str, object]:
    extra = click.Option.get_help_extra(option, context)
    return {name: value for name, value in extra.items() if name != "range" and value != '""'}


class _InOrder(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return list(COMMANDS)


@click.group(
    cls=_InOrder,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="fairseq-fsic")
def fsic() -> None:
    """Caption a folder of images in your own style, from a few examples. Start with `learn`."""


for _name in COMMANDS:
    fsic.add_command(_command := getattr(import_module(f"fairseq_fsic.cli.{_name}"), _name))
    for _option in _command.params:  # click would show every limit, and every empty default
        _option.get_help_extra = partial(_only_the_default, _option)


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
