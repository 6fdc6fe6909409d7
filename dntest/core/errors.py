"""The one exception that users see, and the wording that its messages share."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from pathlib import Path
from stat import S_IFDIR, S_IFMT, S_IFREG

MAX_BYTES = 2**32


class DntestError(Exception):
    """Something that the user can put right. The message names the key or file, and the remedy."""


@contextmanager
def error_context(subject: str) -> Iterator[None]:
    """Put the key or file that is being worked on in front of an error's message."""
    try:
        yield
    except DntestError as error:
        raise DntestError(f"{subject}: {error}") from error


def refuse_special_file(path: Path) -> None:
    """Refuse a pipe, socket or device, since reading one may never end. A missing path is left to the caller."""
    with suppress(OSError, ValueError):
        if S_IFMT(path.stat().st_mode) not in (S_IFREG, S_IFDIR):
            raise DntestError(f"{path} is a pipe, socket or device, and no file. Save its content to a file.")


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse to build something of `size` bytes that grows with both a setting and the user's data."""
    if size > MAX_BYTES:
        raise DntestError(f"{what} take {size / 2**30:,.1f} GB, and the limit is {MAX_BYTES // 2**30}. {remedy}")


def short_message(error: BaseException) -> str:
    """Another library's error, cut down to fit in a message of ours."""
    text = re.sub(r"\x1b\[\d+m", "", str(error)).strip()
    lines = re.split(r"\s*\n\s*", re.split(r"\s*(?:Call a|A)rguments received by", text)[0])
    # TensorFlow and Keras put the cause below a traceback of their own.
    line = lines[-1] if text.startswith(("in user code", "Exception encountered")) else lines[0]
    return f"{type(error).__name__}: {line[:300]}"


def format_list(items: Sequence[object], most: int = 12, separator: str = ", ") -> str:
    shown = separator.join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown}{separator}and {len(items) - most} more"


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else lists them."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    shortened = [choice for choice in by_lower_case if len(word) > 2 and choice.startswith(word.lower())]
    if close := shortened if len(shortened) == 1 else get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.65):
        return f"Did you mean '{by_lower_case[close[0]]}'?"
    if not by_lower_case:
        return "There are none to choose from."
    return f"Choose from: {format_list(list(by_lower_case.values()), most=30)}."
