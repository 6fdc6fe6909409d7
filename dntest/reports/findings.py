"""A verdict in plain sentences: may I ship, and what got worse and where.

The terminal, the pull-request comment and the report all lead with these.
"""

from collections.abc import Iterator
from typing import NamedTuple

from dntest.core.errors import format_list
from dntest.evaluation.causes.records import NEW_LABELS, NOT_RETRAINED, Causes
from dntest.evaluation.metrics import AGAINST_BASELINE
from dntest.evaluation.slice_records import SliceSummary
from dntest.evaluation.verdict_records import (
    ClassChange,
    Comparison,
    Condition,
    GateResult,
    Verdict,
    format_difference,
    format_value,
)
from dntest.reports import cause_texts, slice_texts
from dntest.reports.tables import Metrics, headline_metric, why

ANSWERS = {
    "pass": "every gate is met",
    "fail": "do not ship this model",
    "inconclusive": "the tests cannot tell yet",
    "error": "a gate could not be judged",
    "ungated": "the spec has no gates, so nothing was decided",
}
MAX_CLASSES = 3
BRIEF_FINDINGS, BRIEF_ASIDES = 3, 2


class Finding(NamedTuple):
    text: str
    view: tuple[tuple[str, str], ...] = ()
    """The settings under which the report's case browser lists the cases behind it."""
    is_cause: bool = False


class Brief(NamedTuple):
    findings: list[str]
    asides: list[str]
    """Warnings and caveats."""
    left_out: int
    """The number of findings and asides that are only in the report."""


def answer(verdict: Verdict) -> str:
    if verdict.awaits_baseline:
        return "there is no baseline to compare with yet"
    if verdict.verdict == "pass" and verdict.is_self_comparison:
        return "every gate is met, but the model was compared only with itself"
    if verdict.verdict == "pass" and _gains(verdict):
        return "the model is better, and every gate is met"
    if verdict.verdict == "pass" and _unlucky(verdict):
        return "every gate is met, and what got worse is an unlucky seed"
    if verdict.verdict == "inconclusive" and any(one.change == "worse" for one in _undecided(verdict)):
        return "the model is worse, and that may be a regression or an unlucky seed"
    return ANSWERS[verdict.verdict]


def _gains(verdict: Verdict) -> list[GateResult]:
    """Return the gates on all the test data that show a gain. There are none if another of them saw a drop."""
    gates = [gate for gate in verdict.gates.values() if gate.suite == "test" and not gate.where]
    return [] if any(gate.seed for gate in gates) else [gate for gate in gates if gate.change == "better"]


def _unlucky(verdict: Verdict) -> dict[str, str]:
    """Return each gate that passes because a measured seed explains its drop, with the largest such drop."""
    excused = {name: [one for one in gate.conditions if one.is_unlucky_seed] for name, gate in verdict.gates.items()}
    return {name: max(own, key=lambda one: one.observed or 0).reason for name, own in excused.items() if own}


def _undecided(verdict: Verdict) -> list[Condition]:
    return [one for gate in verdict.gates.values() for one in gate.conditions if one.verdict == "inconclusive"]


def findings(verdict: Verdict, metrics: Metrics) -> list[Finding]:
    """Return why the verdict is no pass; or what got better, and what was put down to the seed."""
    found = [
        Finding(f'The check "{name}" fails: {check.reason}' + "." * (not check.reason.endswith("?")))
        for name, check in verdict.checks.items()
        if check.verdict == "fail"
    ]
    slices = [(number, one) for number, one in enumerate(verdict.slices or (), start=1) if one.confirmed and one.gate]
    of_slices = [(one.rule, _slice(number, one, verdict.gates[str(one.gate)])) for number, one in slices]
    # A class says more than a slice of which it is known only that its cases are similar.
    found += [finding for rule, finding in of_slices if rule] + (of_classes := _classes(verdict, metrics))
    found += [finding for rule, finding in of_slices if not rule]
    undecided: dict[tuple[str, str], list[str]] = {}
    said: set[str] = set()
    for name, gate in verdict.gates.items():
        is_explained = any(one.gate == name for _, one in slices) or any(failed_classes(gate))
        if gate.verdict == "fail" and (text := _whole_suite(name, gate, is_explained)):
            if text.replace(f'"{name}"', "") not in said:
                found.append(Finding(text, gate_view(name, gate, metrics)))
            said.add(text.replace(f'"{name}"', ""))
        elif gate.verdict in ("inconclusive", "error") and not gate.awaits_baseline:
            # How to settle a gate matters little while another one fails.
            is_beside_the_point = (verdict.verdict, gate.verdict) == ("fail", "inconclusive")
            undecided.setdefault((gate.verdict, "" if is_beside_the_point else why(gate)), []).append(f'"{name}"')
    for (outcome, reason), names in sorted(undecided.items(), key=lambda entry: entry[0][0]):
        gates = f"The gate{'s' * (len(names) > 1)} {format_list(names, limit=5)}"
        state = "could not be judged" if outcome == "error" else "cannot decide"
        found.append(Finding(f"{gates} {state}: {reason}." if reason else f"{gates} {state}."))
    found += _on_a_pass(verdict, metrics) if verdict.verdict == "pass" else []
    found += [
        Finding(f"On {suite_words(gate.suite, gate.where)}, {gate.reason}.")
        for gate in verdict.gates.values()
        if gate.labelling and gate.verdict == verdict.verdict == "pass"
    ]
    if not_retrained := verdict.checks.get(NOT_RETRAINED):
        found.append(Finding(not_retrained.reason, is_cause=True))
    if verdict.verdict in ("pass", "inconclusive"):
        found.insert(len(found) if verdict.verdict == "pass" else 0, _worst_class(verdict))
    elif not of_classes and any(one.kind == "class_max_drop" and one.change == "worse" for one in _undecided(verdict)):
        found.insert(1, _worst_class(verdict))
    causes = cause_texts.sentences(verdict.causes or Causes(), is_worse(verdict))
    return [one for one in found if one.text] + [Finding(text, is_cause=True) for text in causes]


def _worst_class(verdict: Verdict) -> Finding:
    """Return a sentence on the class of the test data that lost most. It has no text if none lost anything."""
    worst = next((one for one in verdict.worst_classes if one.suite == "test"), None)
    return class_that_lost_most(verdict, worst) if worst and worst.tested < worst.baseline else Finding("")


def class_that_lost_most(verdict: Verdict, worst: ClassChange) -> Finding:
    change = f"{verdict.class_metric or 'accuracy'} {_changed(worst.baseline, worst.tested, True)}"
    cases = "test cases" if worst.suite == "test" else f"cases of {suite_words(worst.suite)}"
    text = f"The class that lost most is {worst.name}: its {change}, on {worst.cases:,} {cases}."
    return Finding(text, (("show", "broken"), ("suite", worst.suite), ("class", worst.name)))


def in_brief(verdict: Verdict, metrics: Metrics) -> Brief:
    """Return what fits one screen: the worst findings, every cause, and the first warnings and caveats."""
    found = findings(verdict, metrics)
    others, causes = ([one.text for one in found if one.is_cause == wanted] for wanted in (False, True))
    told = (NOT_RETRAINED, NEW_LABELS) if causes else ()
    warned = (check for name, check in verdict.checks.items() if check.verdict == "warn" and name not in told)
    asides = [
        *(f"Warning: {check.reason}" + "." * (check.reason[-1:] != "?") for check in warned),
        *limits(verdict, metrics),
    ]
    left_out = len(others[BRIEF_FINDINGS:]) + len(asides[BRIEF_ASIDES:])
    return Brief(others[:BRIEF_FINDINGS] + causes, asides[:BRIEF_ASIDES], left_out)


def is_worse(verdict: Verdict) -> bool:
    """Return whether the model does not pass, and a gate or a confirmed cause shows that it has lost something."""
    conditions = (one for gate in verdict.gates.values() for one in gate.conditions if one.verdict != "pass")
    is_confirmed = verdict.causes and any(cause.confirmed for cause in verdict.causes.causes)
    return any(one.verdict == "fail" or one.change == "worse" for one in conditions) or bool(
        is_confirmed and verdict.verdict != "pass"
    )


def _on_a_pass(verdict: Verdict, metrics: Metrics) -> list[Finding]:
    whole = (gate for gate in verdict.gates.values() if gate.suite == "test" and not gate.where)
    found = [
        Finding(f"On the test data, {gate.metric} {_changed(*values, gate.in_percent)}.", gate_view("", gate, metrics))
        for gate in (*_gains(verdict), *whole)
        if (values := gate.before_and_after) and gate.metric not in AGAINST_BASELINE
    ][:1]
    by_reason = {reason: name for name, reason in reversed(_unlucky(verdict).items())}
    for reason, name in reversed(by_reason.items()):
        gate = verdict.gates[name]
        found.append(Finding(f"On {suite_words(gate.suite, gate.where)}, {reason}.", gate_view(name, gate, metrics)))
    return found


def gate_view(name: str, gate: GateResult, metrics: Metrics) -> tuple[tuple[str, str], ...]:
    show = "broken" if "max_drop" in gate.limits and gate.suite in metrics.get("changes", ()) else "errors"
    return ("show", show), ("suite", gate.suite), *([("slice", f"gate {name}")] if gate.where else [])


def slice_view(number: int, one: SliceSummary) -> tuple[tuple[str, str], ...]:
    return ("show", "all"), ("suite", one.suite), ("slice", str(number)), ("sort", "change")


def cause_view(name: str, verdict: Verdict, metrics: Metrics) -> tuple[tuple[str, str], ...]:
    """Return the view of the slice that fails a gate, or else that of the gate's own cases."""
    slices = enumerate(verdict.slices or (), start=1)
    views = (slice_view(number, one) for number, one in slices if one.confirmed and one.gate == name)
    return next(views, None) or gate_view(name, verdict.gates[name], metrics)


def suite_words(suite: str, where: str | None = None) -> str:
    return ("the test data" if suite == "test" else f'the suite "{suite}"') + (f" where {where}" if where else "")


def _changed(before: float, now: float, is_fraction: bool) -> str:
    ends = [f"{one:.1%}" if is_fraction else format_value(one) for one in (before, now)]
    if ends[0] == ends[1]:
        return f"stayed at {ends[0]}"
    return f"{'fell' if now < before else 'rose'} from {ends[0]} to {ends[1]}"


def _slice(number: int, one: SliceSummary, gate: GateResult) -> Finding:
    assert one.baseline is not None and one.accepted is not None
    change = f"{one.metric} {_changed(one.baseline, one.value, one.is_fraction)}"
    accepted = f'The gate "{one.gate}" accepts a drop of {format_difference(one.accepted, one.is_fraction)}.'
    whole = ""
    if one.since == "anchor":
        change += " since the anchor"
    elif gate.before_and_after and not gate.where:
        whole = f" On the whole suite it {_changed(*gate.before_and_after, one.is_fraction)}."
    text = f"On {one.name}, {change}. Those are {one.size:,} cases of {suite_words(one.suite)}.{whole} {accepted}"
    return Finding(text, slice_view(number, one))


def failed_classes(gate: GateResult) -> Iterator[tuple[str, Comparison]]:
    classes = (gate.classes or {}).items() if gate.verdict == "fail" else ()
    return ((name, one) for name, one in classes if (one.outcome, one.seed) == ("fail", "exceeded"))


def _classes(verdict: Verdict, metrics: Metrics) -> list[Finding]:
    """Return a sentence on each class that fails a gate, from the first gate that it fails."""
    failed: dict[str, tuple[str, GateResult, Comparison]] = {}
    for name, gate in sorted(verdict.gates.items(), key=lambda entry: entry[1].suite != "test"):
        for label, drop in failed_classes(gate):
            failed.setdefault(label, (name, gate, drop))
    found = []
    for label, (name, gate, drop) in list(failed.items())[:MAX_CLASSES]:
        change = f"worsened by {gate.format_difference(drop.drop)}"
        now, before = (one.get("classes", {}).get("test", {}).get(label, {}) for one in (metrics, metrics["baseline"]))
        if gate.suite == "test" and not gate.where and gate.metric in now.keys() & before.keys():
            change = _changed(before[gate.metric], now[gate.metric], gate.in_percent)
        taken = [one.taken_for for one in verdict.worst_classes if (one.suite, one.name) == (gate.suite, label)]
        mistaken = f" It is mostly taken for {taken[0]}." if any(taken) else ""
        accepted = f'The gate "{name}" accepts a drop of {gate.format_difference(gate.class_limit)} in a class.'
        on = suite_words(gate.suite, gate.where)
        text = f"The {gate.metric} of class {label} {change} on {on}.{mistaken} {accepted}"
        found.append(Finding(text, (*gate_view(name, gate, metrics), ("class", label))))
    return found + (
        [Finding(f"More classes fail too: {format_list([*failed][MAX_CLASSES:])}.")]
        if len(failed) > MAX_CLASSES
        else []
    )


def _whole_suite(name: str, gate: GateResult, is_explained: bool) -> str | None:
    """Return a sentence on a failed gate, unless one on its slice or its class has said all."""
    on, lowest = f"On {suite_words(gate.suite, gate.where)}", gate.limits.get("min")
    if gate.before_and_after and (gate.change, gate.seed) == ("worse", "exceeded"):
        limit = gate.limits["max_drop"]
        change = _changed(*gate.before_and_after, gate.in_percent)
        change += f" on the {gate.pairs:,} cases that both models are judged on" if gate.compared else ""
        return f'{on}, {gate.metric} {change}. The gate "{name}" accepts a drop of {gate.format_difference(limit)}.'
    is_too_low = gate.value is not None and lowest is not None and gate.value < lowest
    if is_explained and is_too_low:
        values = gate.format_value(gate.value), gate.format_value(lowest)
        return f'{on}, {gate.metric} is {values[0]}. The gate "{name}" needs at least {values[1]}.'
    return None if is_explained else f'The gate "{name}" fails on {suite_words(gate.suite, gate.where)}: {gate.reason}.'


def headline(verdict: Verdict) -> str:
    return f"{verdict.verdict.upper()}: {answer(verdict)}."


def summary_lines(verdict: Verdict, metrics: Metrics) -> list[str]:
    """Return the verdict in one line, and then a line for each finding."""
    return [headline(verdict), *(f"- {finding.text}" for finding in findings(verdict, metrics))]


def limits(verdict: Verdict, metrics: Metrics) -> Iterator[str]:
    """Yield what a reader could take the verdict to show, and it does not."""
    if "baseline" not in metrics and not verdict.awaits_baseline:
        yield "There was no baseline, so nothing shows whether this model is worse than an earlier one."
    values = {
        suite: (own[metric], metric)
        for suite, own in metrics["suites"].items()
        if (metric := headline_metric(metrics, suite))
    }
    weakest = min(values, key=values.__getitem__, default="")
    if verdict.gates and len(values) > 1 and all(gate.suite != weakest for gate in verdict.gates.values()):
        value, metric = values[weakest]
        yield f"No gate looks at {suite_words(weakest)}, where the model is weakest: its {metric} there is {value:.0%}."
    for suite, survey in (verdict.unlabelled or {}).items():
        yield from slice_texts.surveyed(suite_words(suite), survey)
    yield from cause_texts.notes(verdict.causes or Causes(), is_worse(verdict))
    yield from verdict.notes
