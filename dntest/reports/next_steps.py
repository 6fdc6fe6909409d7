"""What to do after a verdict, with the command that does it."""

import shlex
from typing import NamedTuple

from dntest.evaluation.causes.records import Causes
from dntest.evaluation.verdict_records import Verdict
from dntest.reports import slice_texts
from dntest.reports.findings import failed_classes, is_worse
from dntest.reports.tables import Metrics


class NextStep(NamedTuple):
    text: str
    command: str = ""


def next_steps(spec: str | None, verdict: Verdict, metrics: Metrics, has_inputs: bool = True) -> list[NextStep]:
    """Return what to do next. Every command needs a spec file, and `pin` and `export` need the inputs too."""
    usable = () if spec is None else ("promote", "calibrate", *["pin", "export", "sheet"] * has_inputs)
    steps = _after_causes(spec or "SPEC", verdict) or _next_steps(spec or "SPEC", verdict, metrics)
    if spec is None and verdict.verdict == "inconclusive" and _needs_calibration(verdict):
        steps = [NextStep("Train the baseline again with three other seeds, and give those models as its `peers`.")]
    if verdict.verdict == "pass" and steps and "--audit" in steps[0].command:
        steps += _next_steps(spec or "SPEC", verdict, metrics)
    return [step for step in steps if not step.command or step.command.split()[1] in usable]


def _after_causes(spec: str, verdict: Verdict) -> list[NextStep]:
    causes = verdict.causes or Causes()
    first = next((cause for cause in causes.causes[:1] if cause.confirmed and is_worse(verdict)), None)
    if first and first.kind == "preprocessing":
        return [NextStep("Check that against your training code, state it under `model`, and run again.")]
    if first:
        text = "List those rows, to restore them:" if first.kind == "removed" else "Review those rows:"
        return [NextStep(text, shlex.join(["dntest", "sheet", spec, "--cause", "1"]))]
    if causes.wrong_labels and not verdict.class_metric:
        return [
            NextStep(
                "Review the labels that the baseline contradicts:", shlex.join(["dntest", "sheet", spec, "--audit"])
            )
        ]
    return []


def _next_steps(spec: str, verdict: Verdict, metrics: Metrics) -> list[NextStep]:
    def command(name: str, *options: str) -> str:
        return shlex.join(["dntest", name, spec, *options])

    if any(check.verdict == "fail" for check in verdict.checks.values()):
        return [NextStep("Mend what the failed check names, and run again. Until then the other results may mislead.")]
    if verdict.awaits_baseline or (
        verdict.verdict == "pass" and "baseline" in verdict.inputs and not verdict.is_self_comparison
    ):
        return [NextStep("Make this model the baseline that the next one is compared with:", command("promote"))]
    if verdict.verdict == "inconclusive" and (waiting := verdict.waiting_for_labels):
        suite = verdict.gates[next(iter(waiting))].suite
        return [NextStep("Label the cases on which the models disagree:", command("sheet", suite))]
    for gate in verdict.gates.values() if verdict.verdict in ("inconclusive", "error") else ():
        if any(condition.kind == "sample" for condition in gate.conditions):
            return [NextStep("Label a random sample:", command("sheet", gate.suite, "--random", "1"))]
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
    classes = [label for gate in verdict.gates.values() for label, _ in failed_classes(gate)]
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


def _needs_calibration(verdict: Verdict) -> bool:
    return any(
        condition.verdict == "inconclusive" and condition.seed == "unclear" and not gate.seed_measured_on
        for gate in verdict.gates.values()
        for condition in gate.conditions
        if condition.change == "worse" or (condition.observed or 0) > 0
    )
