"""Edit a user's YAML file as text, since a YAML library would reformat the whole file and move its comments."""

import textwrap
from collections.abc import Sequence
from typing import Any

from ruamel.yaml import YAML, nodes

from dntest.core.yaml import inline_yaml
from dntest.pipeline.dvc.stages import to_yaml

Keys = Sequence[str]


def value_at(text: str, keys: Keys) -> Any:
    value = YAML(typ="safe", pure=True).load(text)
    for key in keys:
        value = (value or {}).get(key)
    return value


def set_entry(text: str, keys: Keys, value: Any) -> str:
    """Replace the entry at these keys, or add it at the end of its map. With None, remove it."""
    *above, name = keys
    parent = _node(text, above)
    if not _is_block(parent):
        if not above:
            return text + to_yaml({name: value})
        entries = (value_at(text, above) or {}) | {name: value}
        return set_entry(text, above, {key: one for key, one in entries.items() if one is not None})
    if value is None and above and len(parent.value) == 1:
        return set_entry(text, above, {})
    own = [entry for entry in parent.value if entry[0].value == name]
    key, old = own[0] if own else parent.value[-1]
    end = _end(text, key, old)
    entry = "" if value is None else to_yaml({name: value})
    return _replace_lines(text, key.start_mark.line if own else end, end, entry, key.start_mark.column)


def set_value(text: str, keys: Keys, value: Any) -> str:
    """As `set_entry`, but a value that has no line of its own, as in `{min: 0.9}`, is changed where it stands."""
    parent, old = _node(text, keys[:-1]), _node(text, keys)
    if old is not None and not _is_block(old) and old.value != "":
        return text[: old.start_mark.index] + inline_yaml(value) + text[old.end_mark.index :]
    if old is None and isinstance(parent, nodes.MappingNode) and parent.flow_style and parent.value:
        end = parent.value[-1][1].end_mark.index
        return f"{text[:end]}, {keys[-1]}: {inline_yaml(value)}{text[end:]}"
    return set_entry(text, keys, value)


def item_lines(text: str, keys: Keys) -> list[str]:
    """Return the first line of each item in a list, or an empty string for each item of a flow-style list."""
    node, lines = _node(text, keys), text.split("\n")
    return (
        [lines[item.start_mark.line] for item in node.value]
        if _is_block(node)
        else [""] * len(value_at(text, keys) or [])
    )


def append_item(text: str, keys: Keys, value: Any) -> str:
    node = _node(text, keys)
    if node is None or not node.value:
        return set_entry(text, keys, [value])
    if node.flow_style:
        end = node.value[-1].end_mark.index
        return f"{text[:end]}, {inline_yaml(value)}{text[end:]}"
    end = _end(text, node.value[-1], node.value[-1])
    return _replace_lines(text, end, end, textwrap.dedent(to_yaml([value])), node.start_mark.column)


def remove_item(text: str, keys: Keys, index: int) -> str:
    node = _node(text, keys)
    if node.flow_style:
        left = [item for i, item in enumerate(value_at(text, keys)) if i != index]
        return text[: node.start_mark.index] + inline_yaml(left) + text[node.end_mark.index :]
    item = node.value[index]
    return _replace_lines(text, item.start_mark.line, _end(text, item, item), "", 0)


def comment_item(text: str, keys: Keys, index: int, comment: str) -> str:
    """End an item's line with a comment, if the item has a line of its own and that has none."""
    line = item_lines(text, keys)[index]
    if not line or " #" in line:
        return text
    number = _node(text, keys).value[index].start_mark.line
    return _replace_lines(text, number, number + 1, f"{line}  {comment}\n", 0)


def _node(text: str, keys: Keys) -> Any:
    node = YAML(typ="safe", pure=True).compose(text)
    for key in keys:
        entries = node.value if isinstance(node, nodes.MappingNode) else []
        node = next((value for name, value in entries if name.value == key), None)
    return node


def _is_block(node: Any) -> bool:
    return isinstance(node, nodes.CollectionNode) and not node.flow_style


def _end(text: str, key: Any, node: Any) -> int:
    """Return the index of the line after an entry. The comments and blank lines below it belong to what follows."""
    while _is_block(node):
        key, node = node.value[-1] if isinstance(node, nodes.MappingNode) else [node.value[-1]] * 2
    last = key if node.value == "" else node
    return text[: last.end_mark.index].rstrip().count("\n") + 1


def _replace_lines(text: str, start: int, stop: int, new: str, indent: int) -> str:
    lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n")]
    return "".join([*lines[:start], textwrap.indent(new, " " * indent), *lines[stop:]])
