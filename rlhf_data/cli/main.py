"""The `rlhf-data` command."""

import io
import sys
import warnings
from typing import Any

import typer

from rlhf_data.cli import audit, cache, export, fixtures, inspect, prepare, synth, train
from rlhf_data.core.errors import RLHFDataError
from rlhf_data.host.console import say

# Plain help: importing rich would double the time that `--help` takes.
app = typer.Typer(
    help="Turn preference and prompt data into exact, cached, memory-mapped batches.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (prepare.prepare, inspect.inspect, audit.audit, export.export, synth.synth, fixtures.fixtures):
    app.command()(command)
app.add_typer(cache.app, name="cache")
app.add_typer(train.app, name="train")


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"Warning: {message}")


def main() -> None:
    warnings.showwarning = _show_warning
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack the data's characters
    try:
        app(prog_name="rlhf-data")
    except RLHFDataError as error:
        say(f"Error: {error}")
        sys.exit(1)
