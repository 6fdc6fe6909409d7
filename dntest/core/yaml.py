"""YAML 1.2, as DVC reads it, with limits on its size and the line of every key."""

import io
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from dntest.core.errors import DntestError, short_message

MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 100_000
"""Maximum number of values in a document, counted with aliases expanded."""
UNICODE_SPACE = "[\u00a0\u2000-\u200b\u202f\u3000]"
"""Matches non-ASCII spaces, which often come with text pasted from a web page or a chat."""

SPEC_KEYS = "a spec is a map with the keys `version`, `model` and `data`."

Key = Sequence[str | int]


@dataclass(frozen=True)
class Document:
    name: str
    text: str
    content: dict[str, Any]

    @classmethod
    def parse(cls, name: str, text: str, expected: str = SPEC_KEYS) -> "Document":
        """Parse a document that must be a map. `expected` is the error message if it is none."""
        if len(text) > MAX_CHARACTERS:
            raise DntestError(f"{name} is longer than the limit of {MAX_CHARACTERS:,} characters.")
        try:
            _check_size(name, text)
            content = _yaml().load(text)
        except MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            problem = str(error.problem).partition(" with value")[0]
            hint = " Indent with spaces, not tabs." if "\\t" in problem else ""
            # The parser may report its error several lines after the key that is followed by a non-ASCII space.
            above = enumerate(text.split("\n")[: mark.line + 1], start=1)
            line = max((number for number, one in above if re.search(f"^[^#'\"]*:{UNICODE_SPACE}", one)), default=None)
            line = line or mark.line + 1
            raise DntestError(
                f"{name}:{line}: this is not valid YAML: {problem}.{hint}{_snippet(text, line)}"
            ) from None
        except (YAMLError, ValueError, TypeError, KeyError, AssertionError) as error:
            raise DntestError(f"{name}: this is not valid YAML ({short_message(error)}).") from None
        if not isinstance(content, dict):
            raise DntestError(f"{name}: {expected}")
        return cls(name, text, content)

    def get(self, dotted: str) -> Any:
        """Return the value written at a dotted key such as `generators.turned`, or None."""
        value: Any = self.content
        for part in dotted.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        return value

    def describe(self, problems: Sequence[tuple[Key, str]]) -> str:
        root = _yaml().compose(self.text)
        located = sorted((_line(root, key), ".".join(map(str, key)), message) for key, message in problems)
        return "\n".join(
            f"{self.name}:{line}: {f'{key}: ' if key else ''}{message}{_snippet(self.text, line)}"
            for line, key, message in located
        )


def _yaml() -> YAML:
    return YAML(typ="safe", pure=True)


def _line(node: Any, key: Key) -> int:
    """Return the line number of a key or, if the key is absent, of its nearest parent that is present."""
    line = node.start_mark.line
    for part in key:
        if isinstance(node, nodes.MappingNode):
            children = {str(name.value): (name, value) for name, value in node.value}
        elif isinstance(node, nodes.SequenceNode):
            children = {str(i): (item, item) for i, item in enumerate(node.value)}
        else:
            break
        if str(part) not in children:
            break
        start, node = children[str(part)]
        line = start.start_mark.line
    return int(line) + 1


def _snippet(text: str, line: int) -> str:
    written = "".join(text.split("\n")[line - 1 : line]).rstrip(" \t\r")
    snippet = f"\n  {line:>4} | {written[:160]}" if written else ""
    if odd := re.search(UNICODE_SPACE, written.partition("#")[0]):
        kind = unicodedata.name(odd[0]).lower()
        snippet += f"\nColumn {odd.start() + 1} holds a {kind}, which YAML takes for a letter. Type a plain space."
    return snippet


def _check_size(name: str, text: str) -> None:
    """Raise if the document is too deep, too large or recursive. Only parser events are read, so nothing is built."""
    total = 0
    sizes: dict[str, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in _yaml().parse(text):
        where = f"{name}:{event.start_mark.line + 1}"
        if isinstance(event, events.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise DntestError(f"{where}: the alias *{event.anchor} refers to a value that holds it.")
            total += sizes.get(event.anchor, 1)
        elif isinstance(event, events.ScalarEvent):
            total += 1
        elif isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, total))
            total += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor or ""] = total - before
        if len(opened) > MAX_DEPTH:
            raise DntestError(f"{where}: nested deeper than the limit of {MAX_DEPTH} levels.")
        if total > MAX_VALUES:
            raise DntestError(f"{where}: more than the limit of {MAX_VALUES:,} values, with aliases expanded.")


def inline_yaml(value: Any) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.default_flow_style, yaml.width = True, 1_000_000
    yaml.dump({"value": value}, text)  # In a list, a map of one key would lose its braces.
    return text.getvalue().strip().removeprefix("{value: ").removesuffix("}")
