"""The reference of the spec and result formats, generated from the classes that define them."""

import inspect
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from dntest.core.errors import DntestError, suggest
from dntest.evaluation.metrics import METRICS
from dntest.evaluation.slice_records import FoundSlice
from dntest.evaluation.verdict_records import Passed, Verdict
from dntest.methods.base import Method
from dntest.reports.tables import NOTHING, Row, Table
from dntest.spec.schema import SECTIONS, Spec
from dntest.tasks import TASKS, Detection, Multilabel, Regression, Segmentation

Schema = Mapping[str, Any]
TYPES = {"integer": "whole number", "string": "text", "boolean": "true or false", "object": "map", "array": "list"}
METHODS = {name: method for known in SECTIONS.values() for name, method in known.items()}


def overview() -> Iterator[Table]:
    for section, known in SECTIONS.items():
        yield Table(section, [{"Method": name, **_abilities(one), **_settings(one)} for name, one in known.items()])
    yield Table("task", [{"Method": name, **_settings(one)} for name, one in TASKS.items()])


def method_table(name: str) -> Table:
    if name in TASKS:
        return Table(f"{name}: {_line(inspect.getdoc(TASKS[name]) or '')}", _rows(TASKS[name].model_json_schema()))
    if name not in METHODS:
        raise DntestError(f"no method is called '{name}'. {suggest(name, [*METHODS, *TASKS])}")
    return Table(f"{name}: {_summary(METHODS[name])}", _rows(METHODS[name].model_json_schema()))


def page() -> str:
    spec = Spec.model_json_schema()
    of_methods = {method.__name__ for method in METHODS.values()} | {"Plugin"}
    parts = [
        "# Reference",
        "`dntest schema --markdown` writes this page from the classes that define the formats.",
    ]
    parts += ["## The spec", _table(_rows(spec)), *_definitions(spec, exclude=of_methods)]
    for section, known in SECTIONS.items():
        shared = _shared([_rows(method.model_json_schema()) for method in known.values()])
        parts += [f"## {section.capitalize()}", *(["Settings common to all:", _table(shared)] if shared else [])]
        for name, method in known.items():
            own = [row for row in _rows(method.model_json_schema()) if row not in shared]
            parts += [f"### {name}", _summary(method), *([_table(own)] if own else [])]
    defined = {**METRICS, **Regression(tolerance=1).define_metrics()}
    metrics = [{"Key": name, "Meaning": metric.description} for name, metric in defined.items()]
    parts += ["## Results", "### metrics.json", "Under `suites.<suite>`, and for the baseline under `baseline.suites`:"]
    parts.append(_table(metrics))
    for task in (Multilabel(), Detection(), Segmentation()):
        own = [{"Key": name, "Meaning": metric.description} for name, metric in task.define_metrics().items()]
        parts += [f"With `task: {task.method}`:", _table(own)]
    parts += [*_record("passed.json", Passed), *_record("verdict.json", Verdict)]
    parts += ["### slices.json", "Under `slices`, worst first:", _table(_rows(FoundSlice.model_json_schema(), False))]
    return "\n\n".join([*parts, *_definitions(Verdict.model_json_schema(), exclude={"SliceSummary"}, defaults=False)])


def _abilities(method: type[Method]) -> Row:
    return {"For": ", ".join(method.takes), "Needs": ", ".join(method.needs) or NOTHING}


def _settings(choice: type[BaseModel]) -> Row:
    return {"Settings": ", ".join(sorted(choice.model_fields.keys() - {"method"})) or NOTHING}


def _summary(method: type[Method]) -> str:
    found = _abilities(method)
    needs = f" Needs: {found['Needs']}." if method.needs else ""
    return f"{_line(inspect.getdoc(method) or '')} For: {found['For']}.{needs}"


def _shared(tables: list[list[Row]]) -> list[Row]:
    return [row for row in tables[0] if all(row in table for table in tables)]


def _record(title: str, record: type[BaseModel]) -> list[str]:
    return [f"### {title}", _table(_rows(record.model_json_schema(), defaults=False))]


def _definitions(schema: Schema, exclude: set[str], defaults: bool = True) -> Iterator[str]:
    for name, one in schema["$defs"].items():
        if name not in exclude:
            rows = _rows(one, defaults)
            yield from filter(None, (f"### {name}", _line(one.get("description", "")), rows and _table(rows)))


def _rows(schema: Schema, defaults: bool = True) -> list[Row]:
    rows = []
    for key, field in schema["properties"].items():
        default = "required" if key in schema.get("required", ()) else _value(field.get("default"))
        row = {"Key": key, "Takes": _type(field), "Default": default if defaults else NOTHING}
        rows += [row | {"Meaning": _line(field.get("description", ""))}] * (key != "method")
    return rows


def _type(field: Schema) -> str:
    if "$ref" in field:
        return str(field["$ref"].rpartition("/")[2])
    if choices := field.get("enum") or ([field["const"]] if "const" in field else None):
        return " or ".join(f"`{one}`" for one in choices)
    if options := [_type(one) for one in field.get("anyOf", ()) if one.get("type") != "null"]:
        return "a method" if {method.__name__ for method in METHODS.values()} & {*options} else " or ".join(options)
    kind = str(TYPES.get(field.get("type", ""), field.get("type", "anything")))
    inner = [field.get("items"), field.get("additionalProperties"), *field.get("patternProperties", {}).values()]
    return next((f"{kind} of {_type(one)}" for one in inner if isinstance(one, dict) and one), kind)


def _value(default: object) -> str:
    if default is None:
        return NOTHING
    return f"{default:.6g}" if isinstance(default, float) else json.dumps(default).replace('"', "")


def _line(text: str) -> str:
    return re.sub(r"\s+", " ", text).strip()


def _table(rows: list[Row]) -> str:
    """Return a Markdown table. Its cells are not escaped, since they hold dntest's own Markdown and no user text."""
    table = Table("", [row | {"Key": f"`{row['Key']}`"} for row in rows])
    return "\n".join(f"| {' | '.join(line)} |" for line in [table.columns, ["---"] * len(table.columns), *table.cells])
