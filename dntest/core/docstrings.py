"""The docstring under a field is its description in a schema."""

import ast
import inspect
import textwrap
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic import BaseModel


def describe_fields(schema: dict[str, Any], model: type[BaseModel]) -> None:
    """Pydantic's `use_attribute_docstrings` reads the source at each import, which is a third of a command's start."""
    for name, declared in model.model_fields.items():
        owner = next(one for one in model.__mro__ if name in inspect.get_annotations(one))
        if text := _docstrings(owner).get(name):
            schema["properties"].get(declared.alias or name, {}).setdefault("description", text)


@cache
def _docstrings(owner: type) -> dict[str, str]:
    try:
        definition: Any = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0]
    except (OSError, TypeError):  # A plugin that was made at run time.
        return {}
    found = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
    return found
