"""The `fsic` command."""

import atexit
import errno
import io
import logging
import os
import sys

import click

from fairseq_fsic.cli import projects, research
from fairseq_fsic.cli.demo import demo
from fairseq_fsic.common.allocator import collect_seldom, keep_freed_memory
from fairseq_fsic.common.errors import InputError, TrainingError, naming_the_extra, printable

COMMANDS = [
    *(projects.learn, projects.review, projects.caption, projects.report, projects.models),
    *(projects.export, projects.serve, research.prepare, research.train, research.evaluate),
    *(research.score, research.compare, projects.suggest, demo),
]


class _InOrder(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrder,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="fairseq-fsic")
def fsic() -> None:
    """Caption a folder of images in your own style, from a few examples. Start with `learn`."""


class _Printable(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(printable(self.format(record)), sys.stderr)  # above any bar


def program() -> None:
    """`main`, in a process that ends at once. Python would take a second to take torch apart."""
    status: list[int] = []

    @atexit.register  # before a command imports its libraries, so it runs after their handlers
    def leave() -> None:
        if status:
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
            os._exit(status[0])

    try:
        main()
    except SystemExit as end:
        if isinstance(end.code, int):
            status.append(end.code)
        raise


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # on Windows, a redirected one has a code page
            stream.reconfigure(
                encoding=None if stream.isatty() else "utf-8", errors="backslashreplace"
            )
    log = logging.getLogger("fairseq_fsic")
    log.handlers, log.propagate = [_Printable()], False
    log.setLevel(logging.INFO)
    keep_freed_memory()
    collect_seldom()
    try:
        with naming_the_extra("This command"):
            fsic(prog_name="fsic")
    except (InputError, TrainingError, OSError) as error:
        is_full = isinstance(error, OSError) and error.errno == errno.ENOSPC
        advice = ". Free some space, and repeat the command" if is_full else ""
        click.echo(printable(f"Error: {error}{advice}"), err=True)
        paths = FileNotFoundError | FileExistsError | NotADirectoryError | IsADirectoryError
        sys.exit(2 if isinstance(error, InputError | PermissionError | paths) else 1)
