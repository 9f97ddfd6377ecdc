"""Printing."""

import json
import os
from typing import Any

import click

from fairseq_fsic.common.errors import printable


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_first_rank() -> bool:
    return not under_torchrun() or os.environ["RANK"] == "0"


def echo(text: str, err: bool = False) -> None:
    """For whatever may hold a user's text."""
    click.echo(printable(text), err=err)


def print_json(value: Any) -> None:
    echo(json.dumps(value, ensure_ascii=False, indent=1))


def print_scores(scores: dict[str, Any], beside: dict[str, dict[str, Any]] | None = None) -> None:
    def cell(value: Any) -> str:
        return f"{value:<25.2f}" if isinstance(value, float) else f"{value:<25}"

    columns = {"this model": scores} | (beside or {})
    if beside:
        click.echo(f"{'':<18}{''.join(map(cell, columns))}".rstrip())
    for name in scores:
        cells = [cell(column.get(name, "")) for column in columns.values()]
        click.echo(f"{name:<18}{''.join(cells)}".rstrip())
