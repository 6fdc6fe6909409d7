"""Printing. Results go to standard output; progress to standard error, as bars on a terminal or plain lines."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import track as track_with_bar

Item = TypeVar("Item")

LOG_WIDTH = 150

_console = Console(stderr=True, markup=False, highlight=False, emoji=False)
results_console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else LOG_WIDTH)


def printable(text: str) -> str:
    """A file's name cannot steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", text)


def one_line(text: str) -> str:
    """Nor can a class's name start a line of a log with `::`, which GitHub reads as a command. A table may wrap it."""
    return re.sub(":(?=:)", ":\u200b", printable(text).replace("\n", "\ufffd"))


def log(line: str, style: str | None = None) -> None:
    _console.print(printable(line), style=style, soft_wrap=True)


def echo(line: str, style: str | None = None) -> None:
    results_console.print(printable(line), style=style, soft_wrap=True)


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    if not _console.is_terminal or os.environ.get("CI"):
        return iter(items)
    return iter(track_with_bar(items, escape(description), total=total, console=_console, transient=True))
