"""Printing. Results go to standard output; progress to standard error, as bars on a terminal or plain lines."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import length_hint
from pathlib import Path
from time import monotonic
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import track as track_with_bar

Item = TypeVar("Item")

DETAILS = "DNTEST_DETAILS"
LOG_WIDTH = 150
SECONDS_BETWEEN_LINES = 15

_console = Console(stderr=True, markup=False, highlight=False, emoji=False)
results_console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else LOG_WIDTH)


def shows_details() -> bool:
    """Return whether to print every step and the tables. The setting is in the environment, for DVC's stages to see."""
    return bool(os.environ.get(DETAILS))


def printable(text: str) -> str:
    """Replace control characters and lone surrogates, so that a file name cannot send escape codes to the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", text)


def one_line(text: str) -> str:
    """Escape newlines and `::`, so that a name from the data cannot inject a GitHub Actions command into a log.

    Every `::` is escaped, since wrapping in a table can move it to the start of a line.
    """
    return re.sub(":(?=:)", ":\u200b", printable(text).replace("\n", "\ufffd"))


def log(line: str, style: str | None = None) -> None:
    """Print a line of progress to standard error."""
    _console.print(printable(line), style=style, soft_wrap=True)


def echo(line: str, style: str | None = None) -> None:
    """Print a line of results to standard output."""
    results_console.print(printable(line), style=style, soft_wrap=True)


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Iterate over the items, and show progress and time left: as a bar on a terminal, and as lines in a log."""
    if not _console.is_terminal or os.environ.get("CI"):
        return _with_progress_lines(items, description, total or length_hint(items))
    return iter(track_with_bar(items, escape(description), total=total, console=_console, transient=True))


def _with_progress_lines(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    started = shown = monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        if (now := monotonic()) - shown >= SECONDS_BETWEEN_LINES and done != total:
            shown, left = now, format_duration((now - started) / done * (total - done)) if done < total else ""
            log(
                one_line(
                    f"{description}: "
                    + (f"{done / total:.0%} done, about {left} left" if left else f"{done:,} batches done")
                ),
                "dim",
            )


@contextmanager
def suppress_stderr() -> Iterator[None]:
    """Silence standard error at the file descriptor, since a framework's C++ writes past Python's logging."""
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(original, 2)
        os.close(original)
