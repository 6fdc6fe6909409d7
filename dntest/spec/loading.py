"""Load and validate a spec, reporting the file, line and key of each problem."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from dntest.core.errors import DntestError, error_context, refuse_special_file, suggest
from dntest.core.yaml import MAX_CHARACTERS, Document, Key
from dntest.spec import validation
from dntest.spec.schema import Spec

EXPECTED = {
    "dict_type": "a map, with a name for each entry",
    "model_type": "a map of keys and values",
    "list_type": "a list",
    "string_type": "text (put it in quotation marks)",
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
}


def read_document(path: Path) -> Document:
    refuse_special_file(path)
    try:
        with path.open(encoding="utf-8-sig") as file:
            return Document.parse(path.as_posix(), file.read(MAX_CHARACTERS + 1))
    except UnicodeDecodeError:
        raise DntestError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise DntestError(f"cannot read the spec {path}: {error.strerror}.") from None


def validate(document: Document, import_plugins: bool = False) -> Spec:
    """Return the validated spec. Without `import_plugins`, no user code runs and each plugin is a `Plugin` stub."""
    return _validate(document.content, import_plugins, document.describe)


def spec_of(content: Mapping[str, Any]) -> Spec:
    """Return the validated spec of some content that comes from no file."""
    return _validate(
        content, True, lambda problems: "\n".join(f"{'.'.join(map(str, key))}: {text}" for key, text in problems)
    )


def _validate(content: Any, import_plugins: bool, describe: Callable[[list[tuple[Key, str]]], str]) -> Spec:
    try:
        spec = Spec.model_validate(content, context={"import_plugins": import_plugins})
    except ValidationError as error:
        raise DntestError(describe([_explain(one) for one in error.errors()[:20]])) from None
    if spec.model.predictions and "kind" not in spec.data.model_fields_set:
        from dntest.data.formats.label_tables import kind_of_inputs

        with error_context("data.test"):
            kind = kind_of_inputs(spec.data.test.location(), spec.data.test.format_as())
        spec = spec.model_copy(update={"data": spec.data.model_copy(update={"kind": kind})})
    if problems := list(validation.problems(spec)):
        raise DntestError(describe(problems[:20]))
    return spec


def json_schema() -> str:
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema"} | Spec.model_json_schema(), indent=1)


def _explain(error: ErrorDetails) -> tuple[Key, str]:
    details: dict[str, Any] = error.get("ctx", {})
    key = [part for part in (*error["loc"], *details.get("at", ())) if part != "[key]"]
    kind, got = error["type"], error["input"]
    if kind == "invalid":
        return key, details["message"]
    if kind == "missing":
        return key, "is required."
    shown = "nothing" if got is None else repr(got)[:60]
    if kind == "literal_error":
        choices = [choice.strip("'") for choice in details["expected"].replace(" or ", ", ").split(", ")]
        return key, f"cannot be {shown}. {suggest(str(got), choices)}"
    if kind == "less_than_equal":
        limit = details["le"]
        return key, f"must be at most {limit:{',.0f' if limit < 1e15 else 'g'}}, but got {shown}. Lower it."
    if kind == "too_long":
        return key, f"may list at most {details['max_length']:,}, but lists {details['actual_length']:,}."
    if kind in EXPECTED:
        return key, f"must be {EXPECTED[kind]}, but got {shown}."
    return key, f"{error['msg'].replace('Input should', 'must')}, but got {shown}."
