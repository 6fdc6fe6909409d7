"""Errors for files that parse as JSON or XML, but lack the structure of their format."""

from collections.abc import Iterator
from contextlib import contextmanager

from dntest.core.errors import DntestError, short_message

MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError, SyntaxError)
"""What reading JSON or XML of another structure raises."""


@contextmanager
def expecting(subject: object, expected: str) -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        raise DntestError(f"{subject} is not {expected} ({problem(error)}). Export it again.") from None


def problem(error: Exception) -> str:
    return f"a key {error} is missing" if isinstance(error, KeyError) else short_message(error)
