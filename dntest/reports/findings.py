"""A verdict in plain sentences: may I ship, what got worse and where, and what do I do next.

The terminal, the pull-request comment and the report all lead with these.
"""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from dntest.core.errors import format_list
from dntest.evaluation.slice_records import SliceSummary
from dntest.evaluation.verdict import Comparison, Condition, GateResult, Verdict, format_difference, format_value
from dntest.reports import slice_texts
from dntest.reports.tables import Metrics, headline_metric, why

ANSWERS = {
    "pass": "every gate is met",
    "fail": "do not ship this model",
    "inconclusive": "the tests cannot tell yet",
    "error": "a gate could not be judged",
    "ungated": "the spec has no gates, so nothing was decided",
}
MAX_CLASSES = 3


class Finding(NamedTuple):
    text: str
    view: tuple[tuple[str, str], ...] = ()
    """The settings under which the report's case browser lists the cases behind it."""


class NextStep(NamedTuple):
    text: str
    command: str = ""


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


def _needs_calibration(verdict: Verdict) -> bool:
    return any(
        condition.verdict == "inconclusive" and condition.seed == "unclear" and not gate.seed_measured_on
        for gate in verdict.gates.values()
        for condition in gate.conditions
        if condition.change == "worse" or (condition.observed or 0) > 0
    )


def findings(verdict: Verdict, metrics: Metrics) -> list[Finding]:
    """Return why the verdict is no pass; or what got better, and what was put down to the seed."""
    found = [
        Finding(f'The check "{name}" fails: {check.reason}' + "." * (not check.reason.endswith("?")))
        for name, check in verdict.checks.items()
        if check.verdict == "fail"
    ]
    slices = [(number, one) for number, one in enumerate(verdict.slices or (), start=1) if one.confirmed and one.gate]
    found += [_slice(number, one, verdict.gates[str(one.gate)]) for number, one in slices]
    found += _classes(verdict, metrics)
    undecided: dict[tuple[str, str], list[str]] = {}
    said: set[str] = set()
    for name, gate in verdict.gates.items():
        is_explained = any(one.gate == name for _, one in slices) or any(_failed_classes(gate))
        if gate.verdict == "fail" and (text := _whole_suite(name, gate, is_explained)):
            if not (is_explained and text.replace(f'"{name}"', "") in said):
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
    return found + (_on_a_pass(verdict, metrics) if verdict.verdict == "pass" else [])


def _on_a_pass(verdict: Verdict, metrics: Metrics) -> list[Finding]:
    found = [
        Finding(f"On the test data, {gate.metric} {_changed(*gate.before_and_after, gate.in_percent)}.")
        for gate in _gains(verdict)[:1]
        if gate.before_and_after
    ]
    by_reason = {reason: name for name, reason in reversed(_unlucky(verdict).items())}
    for reason, name in reversed(by_reason.items()):
        gate = verdict.gates[name]
        found.append(Finding(f"On {_on(gate.suite, gate.where)}, {reason}.", gate_view(name, gate, metrics)))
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


def _on(suite: str, where: str | None = None) -> str:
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
    text = f"On {one.name}, {change}. Those are {one.size:,} cases of {_on(one.suite)}.{whole} {accepted}"
    return Finding(text, slice_view(number, one))


def _failed_classes(gate: GateResult) -> Iterator[tuple[str, Comparison]]:
    classes = (gate.classes or {}).items() if gate.verdict == "fail" else ()
    return ((name, one) for name, one in classes if (one.outcome, one.seed) == ("fail", "exceeded"))


def _classes(verdict: Verdict, metrics: Metrics) -> list[Finding]:
    """Return a sentence on each class that fails a gate, from the first gate that it fails."""
    failed: dict[str, tuple[str, GateResult, Comparison]] = {}
    for name, gate in sorted(verdict.gates.items(), key=lambda entry: entry[1].suite != "test"):
        for label, drop in _failed_classes(gate):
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
        text = f"The {gate.metric} of class {label} {change} on {_on(gate.suite, gate.where)}.{mistaken} {accepted}"
        # The browser narrows by class only where a case has just one.
        narrowed = () if verdict.class_metric else (("class", label),)
        found.append(Finding(text, (*gate_view(name, gate, metrics), *narrowed)))
    return found + (
        [Finding(f"More classes fail too: {format_list([*failed][MAX_CLASSES:])}.")]
        if len(failed) > MAX_CLASSES
        else []
    )


def _whole_suite(name: str, gate: GateResult, is_explained: bool) -> str | None:
    """Return a sentence on a failed gate, unless one on its slice or its class has said all."""
    on, lowest = f"On {_on(gate.suite, gate.where)}", gate.limits.get("min")
    if gate.before_and_after and (gate.change, gate.seed) == ("worse", "exceeded"):
        limit = gate.limits["max_drop"]
        change = _changed(*gate.before_and_after, gate.in_percent)
        change += f" on the {gate.pairs:,} cases that both models are judged on" if gate.compared else ""
        return f'{on}, {gate.metric} {change}. The gate "{name}" accepts a drop of {gate.format_difference(limit)}.'
    is_too_low = gate.value is not None and lowest is not None and gate.value < lowest
    if is_explained and is_too_low:
        values = gate.format_value(gate.value), gate.format_value(lowest)
        return f'{on}, {gate.metric} is {values[0]}. The gate "{name}" needs at least {values[1]}.'
    return None if is_explained else f'The gate "{name}" fails on {_on(gate.suite, gate.where)}: {gate.reason}.'


def summary_lines(verdict: Verdict, metrics: Metrics) -> list[str]:
    """Return the verdict in one line, and then a line for each finding."""
    headline = f"{verdict.verdict.upper()}: {answer(verdict)}."
    return [headline, *(f"- {finding.text}" for finding in findings(verdict, metrics))]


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
        yield f"No gate looks at {_on(weakest)}, where the model is weakest: its {metric} there is {value:.0%}."
    yield from verdict.notes


def next_steps(spec: str | None, verdict: Verdict, metrics: Metrics, has_inputs: bool = True) -> list[NextStep]:
    """Return what to do next. Every command needs a spec file, and `pin` and `export` need the inputs too."""
    usable = () if spec is None else ("promote", "calibrate", *["pin", "export"] * has_inputs)
    steps = _next_steps(spec or "SPEC", verdict, metrics)
    return [step for step in steps if not step.command or step.command.split()[1] in usable]


def _next_steps(spec: str, verdict: Verdict, metrics: Metrics) -> list[NextStep]:
    def command(name: str, *options: str) -> str:
        return shlex.join(["dntest", name, spec, *options])

    if any(check.verdict == "fail" for check in verdict.checks.values()):
        return [NextStep("Mend what the failed check names, and run again. Until then the other results may mislead.")]
    if verdict.awaits_baseline or (
        verdict.verdict == "pass" and "baseline" in verdict.inputs and not verdict.is_self_comparison
    ):
        return [NextStep("Make this model the baseline that the next one is compared with:", command("promote"))]
    if verdict.verdict == "inconclusive" and _needs_calibration(verdict):
        return [NextStep("Measure what a new seed does to your recipe, and run again:", command("calibrate"))]
    if verdict.verdict != "fail":
        advice = {
            "pass": ""
            if "baseline" in metrics
            else "To catch a worse retrain, add a `baseline` and a gate with `max_drop`.",
            "ungated": "Add a gate to the spec, such as `clean: {metric: accuracy, min: 0.9}`.",
            "inconclusive": "Keep the current model until the gates above can decide. Each says what it lacks.",
            "error": "Mend the gate, or the suite that it reads, and run again.",
        }
        return [NextStep(text)] if (text := advice[verdict.verdict]) else []
    if worst := next((one for one in verdict.slices or () if one.confirmed and one.gate), None):
        cause = " ".join(slice_texts.training_data(worst)) or "Check that the training data still has cases like these."
        return [
            NextStep(cause),
            NextStep("Keep these cases, to test every later model on them:", slice_texts.pin_command(spec, 1)),
        ]
    classes = [label for gate in verdict.gates.values() for label, _ in _failed_classes(gate)]
    steps = [NextStep(f"Check the training data and the labels of class {classes[0]}, and retrain.")] if classes else []
    if any(counts["broken"] for counts in metrics.get("changes", {}).values()):
        steps = steps or [
            NextStep("Look at the newly broken cases, and at what changed in the training since the baseline.")
        ]
        return [
            *steps,
            NextStep("Keep those errors, to test every later model on them:", command("pin", "--newly-broken")),
        ]
    return steps or [
        NextStep("Look at the errors in the report, or write them to a folder:", command("export", "errors"))
    ]
