"""The `dntest` command. Each subcommand maps arguments and prints; `pipeline` and `workflows` do the work.

Subcommands import what they need when they run, so that `--help` and `gate` answer quickly.
"""

import os
import sys
from typing import Annotated

import typer

from dntest import __version__
from dntest.cli import calibrate, cases, compare, info, init, label, review, run
from dntest.core.console import log
from dntest.core.errors import DntestError, short_message

CANNOT_RUN = 2

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for group in (compare, init, run, info, review, calibrate, cases, label):
    app.add_typer(group.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"dntest {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Find out whether a new neural network is worse than the last, on which inputs, and why.

    Exit codes: 0 passed, or there is no baseline yet; 1 a gate failed, or cannot decide; 2 could not run.
    """


def main(arguments: list[str] | None = None) -> None:
    """Run the command, and turn any error into exit code 2. No crash may exit 1, which means that a gate failed."""
    # Arrow's own allocator keeps what it has freed, which about doubles the memory that a large table of cases takes.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    try:
        app(arguments, prog_name="dntest")
    except Exception as error:
        if os.environ.get("DNTEST_DEBUG"):
            raise
        log(f"error: {_message(error)}", style="red")
        sys.exit(CANNOT_RUN)


def _message(error: Exception) -> str:
    if isinstance(error, DntestError):
        return str(error)
    if isinstance(error, MemoryError):
        return "the memory ran out. Lower the model's `size`, or a generator's `count`."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, OSError):  # NumPy and Arrow leave out the cause.
        return f"a file could not be read or written ({error}). Is the disk full?"
    return f"dntest failed unexpectedly ({short_message(error)}). Set DNTEST_DEBUG=1 for the traceback."
