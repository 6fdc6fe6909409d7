"""The docstring under a field is its description in a schema."""

import ast
import inspect
import textwrap
from functools import cache
from itertools import pairwise
from typing import Any


def describe_fields(schema: dict[str, Any], model: type) -> None:
    """Pydantic's `use_attribute_docstrings` reads the source at each import, which is a third of a command's start."""
    for key, field in schema["properties"].items():
        owner = next(one for one in model.__mro__ if key in inspect.get_annotations(one))
        if text := _docstrings(owner).get(key):
            field["description"] = text


@cache
def _docstrings(owner: type) -> dict[str, str]:
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0]
    found = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
    return found
