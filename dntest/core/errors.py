"""The exception that users see, and helpers for wording its messages."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from pathlib import Path
from stat import S_IFDIR, S_IFMT, S_IFREG

MAX_BYTES = 2**32


class DntestError(Exception):
    """An error that the user can fix. The message names the key or file, and the remedy."""


@contextmanager
def error_context(subject: str) -> Iterator[None]:
    """Prefix the message of any `DntestError` in the block with `subject`, a spec key or a file."""
    try:
        yield
    except DntestError as error:
        raise DntestError(f"{subject}: {str(error).removeprefix(f'{subject}: ')}") from error


def refuse_special_file(path: Path) -> None:
    """Refuse a pipe, socket or device, since reading one may never end. A missing path is left to the caller."""
    with suppress(OSError, ValueError):
        if S_IFMT(path.stat().st_mode) not in (S_IFREG, S_IFDIR):
            raise DntestError(f"{path} is a pipe, socket or device, not a file. Save its content to a file.")


def require_memory(size: float, what: str, remedy: str) -> None:
    """Raise if `size` bytes exceed the memory limit. This is for allocations that grow with a setting and the data."""
    if size > MAX_BYTES:
        raise DntestError(f"{what} take {size / 2**30:,.1f} GB, and the limit is {MAX_BYTES // 2**30}. {remedy}")


def short_message(error: BaseException) -> str:
    """Return the type and the most useful line of another library's exception, to quote in an error message."""
    text = re.sub(r"\x1b\[\d+m", "", str(error)).strip()
    lines = re.split(r"\s*\n\s*", re.split(r"\s*(?:Call a|A)rguments received by", text)[0])
    if text.startswith(("in user code", "Exception encountered")):
        line = lines[-1]  # TensorFlow and Keras put the cause below a traceback of their own.
    else:
        line = " ".join(lines[:2]) if lines[0].endswith(":") else lines[0]  # A heading alone says nothing.
    return f"{type(error).__name__}: {line[:300]}"


def format_list(items: Sequence[object], limit: int = 12, separator: str = ", ") -> str:
    """Join the first `limit` items, and say how many more there are."""
    shown = separator.join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown}{separator}and {len(items) - limit} more"


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice closest to `word`, or lists the choices if none is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    completions = [choice for choice in by_lower_case if len(word) > 2 and choice.startswith(word.lower())]
    if (
        close := completions
        if len(completions) == 1
        else get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.65)
    ):
        return f"Did you mean '{by_lower_case[close[0]]}'?"
    if not by_lower_case:
        return "There are none to choose from."
    return f"Choose from: {format_list(list(by_lower_case.values()), limit=30)}."
