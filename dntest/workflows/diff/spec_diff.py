"""Classify each change to a spec by whether it weakens or strengthens the testing. No user code runs.

Specs are compared with their defaults filled in, so writing a default out changes nothing. Whatever can move a
verdict counts against the change unless it is known to be safe.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

from pydantic import BaseModel

from dntest.evaluation.gate_config import Gate
from dntest.evaluation.verdict_records import OnInconclusive
from dntest.methods.base import Method
from dntest.models.config import NAMED_SCALINGS
from dntest.spec.schema import Spec

Effect = Literal["weakens", "may weaken", "strengthens", "other"]
Rule = Callable[[Any, Any], Effect]
"""A function from a setting's old and new value to the effect of the change."""


class Change(NamedTuple):
    effect: Effect
    key: str
    what: str


def _floor(old: Any, new: Any) -> Effect:
    return "weakens" if new is None or (old is not None and new < old) else "strengthens"


def _ceiling(old: Any, new: Any) -> Effect:
    return "weakens" if new is None or (old is not None and new > old) else "strengthens"


def _strength(old: Any, new: Any) -> Effect:
    if isinstance(old, list) and isinstance(new, list):
        return _sweep(old, new)
    return "may weaken" if None in (old, new) else _floor(old, new)


def _sweep(old: list[Any], new: list[Any]) -> Effect:
    """Judge a list of names or strengths that are all tried. An added one can raise the mean accuracy, or lower it."""
    if not (old and new and all(isinstance(one, int | float) for one in (*old, *new))):
        return "weakens" if any(one not in new for one in old) else "may weaken"
    return "weakens" if max(new) < max(old) else "strengthens" if min(new) >= max(old) else "may weaken"


def _weak_at(value: object) -> Rule:
    return lambda _, new: "weakens" if new == value else "strengthens"


def _always(effect: Effect) -> Rule:
    return lambda *_: effect


def _peers(old: list[str], new: list[str]) -> Effect:
    # Fewer peers give a wider allowance, so only having none is sure to be stricter.
    return "weakens" if set(new) - set(old) else "may weaken" if new else "strengthens"


def _slicers(old: list[str], new: list[str]) -> Effect:
    return "weakens" if set(old) - set(new) else "strengthens" if set(new) - set(old) else "other"


def _floored_classes(old: list[str], new: list[str]) -> Effect:
    """An empty list stands for all classes."""
    return "weakens" if new and (not old or set(old) - set(new)) else "strengthens"


def _severity(old: str | None, new: str | None) -> Effect:
    """A severity that is not stated depends on how many inputs offend."""
    return _floor(*map(("warn", None, "fail").index, (old, new)))


def _stricter(old: str, new: str) -> Effect:
    return _floor(*map(get_args(OnInconclusive).index, (old, new)))


class ChangeRule(NamedTuple):
    rule: Rule
    weaker: str = ""
    """The explanation that is shown when the change weakens the testing, or may."""


GATE = {
    "min": ChangeRule(_floor, "a looser gate"),
    "class_min": ChangeRule(_floor, "a looser gate"),
    "classes": ChangeRule(_floored_classes, "the classes left out have no floor"),
    "max": ChangeRule(_ceiling, "a looser gate"),
    "max_drop": ChangeRule(_ceiling, "a looser gate"),
    "min_kept": ChangeRule(_always("may weaken"), "it moves the line between a verdict and an inconclusive gate"),
    "class_max_drop": ChangeRule(_ceiling, "one class may lose more"),
    "anchor_max_drop": ChangeRule(_ceiling, "drops may add up to more"),
    "where": ChangeRule(_always("weakens"), "the old cases lose this gate"),
    "slices": ChangeRule(_slicers, "a drop in their slices no longer fails the gate"),
    "per_class": ChangeRule(_weak_at(False), "one class can no longer fail the gate"),
    "unlucky_seed": ChangeRule(_weak_at("pass"), "a drop that a measured seed explains now passes"),
    "claim": ChangeRule(_always("may weaken"), "the bounds make another claim about groups"),
    "cases": ChangeRule(_weak_at("kept"), "errors that a filter drops no longer count"),
    "suite": ChangeRule(_always("weakens"), "the old suite loses this gate"),
    "metric": ChangeRule(_always("weakens"), "the old metric loses this gate"),
}
BASELINE = {
    "path": ChangeRule(_always("weakens"), "another baseline"),
    "load": ChangeRule(_always("weakens"), "another baseline"),
    "predictions": ChangeRule(_always("other")),  # Its `path` shows the effect.
    "peers": ChangeRule(_peers, "a drop within the peers' spread passes as an unlucky seed"),
    "first_run": ChangeRule(_weak_at(True), "the baseline may be missing"),
}
ANCHOR = {
    "path": ChangeRule(_always("weakens"), "another anchor, which forgives the drops since the old one"),
    "load": ChangeRule(_always("weakens"), "another anchor"),
    "max_drop": ChangeRule(_always("other")),  # Each gate shows the effect.
}
MODEL = {
    "path": ChangeRule(_always("may weaken"), "another model is tested"),
    "predictions": ChangeRule(_always("other")),
    "allow_code": ChangeRule(_weak_at(True), "code in the model's file may run"),
}
DATA = {
    "test": ChangeRule(_always("may weaken"), "other test data"),
    "group_by": ChangeRule(
        lambda old, _: "strengthens" if old is None else "weakens", "the old groups' cases count as independent"
    ),
    "metadata": ChangeRule(_always("other")),
    "show": ChangeRule(_always("other")),
    "unreadable": ChangeRule(_weak_at("skip"), "unreadable files are skipped"),
}
AGAINST = ChangeRule(_always("may weaken"), "a model that is not attacked itself looks more robust")
LENIENT = ChangeRule(_severity, "it warns where it failed")
TOP = {
    "on_inconclusive": ChangeRule(_stricter, "an inconclusive verdict exits 0 more often"),
    "seed": ChangeRule(_always("may weaken"), "other sources and cases are drawn"),
    "output": ChangeRule(_always("other")),
    "repair": ChangeRule(_always("other")),
    "report": ChangeRule(_always("other")),
}
UNKNOWN = ChangeRule(_always("may weaken"))
HARMLESS = ChangeRule(_always("other"))
NO_VERDICT = ("prioritizers", "explainers", "defences", "groups", "uncertainty")


def compare(old: Spec, new: Spec) -> Iterator[Change]:
    # A gate follows its generator to a new name.
    added = {name: one for name, one in new.generators.items() if name not in old.generators}
    renamed = {
        was: name
        for was, one in old.generators.items()
        for name in added
        if added[name] == one and was not in new.generators
    }
    gates = {
        name: gate.model_copy(update={"suite": renamed[gate.suite]}) if gate.suite in renamed else gate
        for name, gate in old.gates.items()
    }
    yield from _section("gates", gates, new.gates, _gate, "strengthens", "weakens")
    yield from _anchor_limits(old, new)
    yield from _section(
        "generators", old.generators, new.generators, partial(_generator, new), "strengthens", "weakens"
    )
    # A filter that reads the model affects no gate.
    independent = [{name: one for name, one in spec.filters.items() if not one.reads_model} for spec in (old, new)]
    yield from _section("filters", independent[0], independent[1], _filter, "weakens", "strengthens")
    dependent = [{name: one for name, one in spec.filters.items() if one.reads_model} for spec in (old, new)]
    yield from _section("filters", dependent[0], dependent[1], _harmless, "other", "other")
    yield from _section("coverage", old.coverage, new.coverage, partial(_settings, rules={}), "other", "other")
    yield from _section("slices", old.slices, new.slices, partial(_slicer, old), "other", "other")

    if old.baseline and new.baseline:
        yield from _settings("baseline", old.baseline, new.baseline, MODEL | BASELINE, exclude=("anchor",))
        before, after = old.anchor, new.anchor
        if before and after:
            yield from _settings("baseline.anchor", before, after, MODEL | ANCHOR)
        elif before or after:
            yield _setting("baseline.anchor", before, after, ChangeRule(_weak_at(None), "small drops can add up"))
    elif old.baseline or new.baseline:
        yield _setting("baseline", old.baseline, new.baseline, ChangeRule(_weak_at(None)) if old.baseline else HARMLESS)
    yield from _settings("model", old.model, new.model, MODEL)
    yield from _settings("data", old.data, new.data, DATA, exclude=("expect", "checks"))
    yield from _section("data.expect", old.data.expect, new.data.expect, _expectation, "strengthens", "weakens")
    yield from _settings("data.checks", old.data.checks, new.data.checks, {}, otherwise=LENIENT)
    for name in NO_VERDICT:
        yield from _section(
            name, _entries(getattr(old, name)), _entries(getattr(new, name)), _harmless, "other", "other"
        )
    nested = ("gates", "generators", "filters", "coverage", "slices", "baseline", "model", "data", *NO_VERDICT)
    yield from _settings("", old, new, TOP, exclude=nested)


def _gate(key: str, old: Gate, new: Gate) -> Iterator[Change]:
    if old.class_max_drop is None and new.class_max_drop is None:
        return _settings(key, old, new, GATE, exclude=("anchor_max_drop",))
    # `per_class` is short for a `class_max_drop` that equals `max_drop`.
    old, new = (gate.model_copy(update={"class_max_drop": gate.class_limit}) for gate in (old, new))
    return _settings(key, old, new, GATE, exclude=("anchor_max_drop", "per_class"))


def _anchor_limits(old: Spec, new: Spec) -> Iterator[Change]:
    """Yield the changes to each gate's accepted drop from the anchor, whichever setting it follows from."""
    if old.anchor and new.anchor:
        for name in (name for name in old.gates if name in new.gates):
            before, after = (spec.anchor_limit(spec.gates[name]) for spec in (old, new))
            if before != after:
                yield _setting(f"gates.{name}.anchor_max_drop", before, after, GATE["anchor_max_drop"])


def _generator(spec: Spec, key: str, old: Method, new: Method) -> Iterator[Change]:
    rules = dict.fromkeys(old.strengths, ChangeRule(_strength, "milder cases"))
    risk = _risk_of_harsher_cases(spec, key.partition(".")[2])
    for change in _settings(
        key, old, new, rules | {"count": ChangeRule(_strength, "fewer sources"), "against": AGAINST}
    ):
        if risk and change.effect == "strengthens" and change.key != f"{key}.count":
            change = Change("may weaken", change.key, f"{change.what}: {risk}")
        yield change


def _risk_of_harsher_cases(spec: Spec, suite: str) -> str | None:
    """Return how harsher cases could help a worse model pass a gate on their suite, or None if they cannot."""
    gates = [gate for gate in spec.gates.values() if gate.suite == suite]
    if spec.model_independent_filters and any(
        gate.cases == "kept" and not gate.metric.partition(".")[0].endswith("_all") for gate in gates
    ):
        return "a filter may drop the harsher cases, and their errors"
    if any(gate.max_drop is not None for gate in gates):
        return "cases that the baseline fails too show no drop"
    return None


def _slicer(spec: Spec, key: str, old: Method, new: Method) -> Iterator[Change]:
    is_gated = any(key.partition(".")[2] in gate.slices for gate in spec.gates.values())
    rule = ChangeRule(_always("may weaken"), "a gate searches other slices")
    return _settings(key, old, new, {}, otherwise=rule if is_gated else HARMLESS)


def _filter(key: str, old: Method, new: Method) -> Iterator[Change]:
    rules = {
        "keep": ChangeRule(_strength, "a stricter filter, which drops more errors"),
        "drop": ChangeRule(_weak_at(True), "errors that it drops no longer count"),
    }
    return _settings(key, old, new, rules)


def _expectation(key: str, old: BaseModel, new: BaseModel) -> Iterator[Change]:
    return _settings(key, old, new, {"severity": LENIENT})


def _harmless(key: str, old: Any, new: Any) -> Iterator[Change]:
    if isinstance(old, BaseModel):
        return _settings(key, old, new, {}, otherwise=HARMLESS)
    return iter([_setting(key, old, new, HARMLESS)])


def _section(
    section: str,
    old: Mapping[str, Any],
    new: Mapping[str, Any],
    changed: Callable[[str, Any, Any], Iterator[Change]],
    adding: Effect,
    removing: Effect,
) -> Iterator[Change]:
    added = {name: entry for name, entry in new.items() if name not in old}
    for name, entry in old.items():
        key = f"{section}.{name}"
        if name in new:
            yield from changed(key, entry, new[name]) if entry != new[name] else ()
        elif new_name := next((other for other in added if added[other] == entry), None):
            del added[new_name]
            yield Change("other", key, f"renamed to {new_name}")
        else:
            yield Change(removing, key, f"removed; it was {_format(entry)}")
    for name, entry in added.items():
        why = ": errors that it drops no longer count" if adding == "weakens" else ""
        yield Change(adding, f"{section}.{name}", f"added as {_format(entry)}{why}")


def _settings(
    key: str,
    old: BaseModel,
    new: BaseModel,
    rules: Mapping[str, ChangeRule],
    exclude: tuple[str, ...] = (),
    otherwise: ChangeRule = UNKNOWN,
) -> Iterator[Change]:
    before, after = dict(old), dict(new)
    if before.get("method") != after.get("method"):
        yield _setting(key, old, new, otherwise._replace(weaker="another method"))
        return
    for name in before | after:
        if name not in exclude and before.get(name) != after.get(name):
            change_rule = rules.get(name, otherwise)
            yield _setting(f"{key}.{name}".lstrip("."), before.get(name), after.get(name), change_rule)


def _setting(key: str, old: Any, new: Any, change_rule: ChangeRule) -> Change:
    effect = change_rule.rule(old, new)
    if old is None or new is None:
        what = f"set to {_format(new)}" if old is None else f"removed; it was {_format(old)}"
    else:
        numbers = all(type(value) in (int, float) for value in (old, new))
        verb = ("lowered" if new < old else "raised") if numbers else "changed"
        what = f"{verb} from {_format(old)} to {_format(new)}"
    return Change(effect, key, f"{what}: {change_rule.weaker}" if change_rule.weaker and "weaken" in effect else what)


def _entries(section: Any) -> dict[str, Any]:
    return {name: entry for name, entry in dict(section).items() if entry is not None}


def _format(value: Any) -> str:
    """Format a value roughly as a spec would write it."""
    if named := [name for name, scaling in NAMED_SCALINGS.items() if scaling == value]:
        return named[0]
    if isinstance(value, BaseModel):
        written = {name: one for name, one in value if name in value.model_fields_set}
        return _format(written["path"] if list(written) == ["path"] else written)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_format(one)}" for name, one in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format, value))}]"
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else json.dumps(value, default=str)
