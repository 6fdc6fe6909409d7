"""What the labels so far show of a gate's `max_drop`, on a suite that lacks most of them."""

import numpy as np

from dntest.evaluation.drops import ConditionResult
from dntest.evaluation.few_labels.disagreements import Disagreements
from dntest.evaluation.label_records import LabelProgress
from dntest.evaluation.verdict_records import format_difference

MAX_CASES_LISTED = 100
CLAIMS = {None: "on these inputs", "these_groups": "on more inputs like these", "new_groups": "on inputs of new groups"}


def drop_condition(found: Disagreements) -> ConditionResult:
    gate, test, decision = found.gate, found.test, found.test.decision
    assert gate.max_drop is not None
    labelled, needed = int((~np.isnan(test.values)).sum()), None if decision else test.forecast(found.is_open)
    progress = LabelProgress(
        inputs=found.inputs,
        disagreements=found.disagreeing,
        labelled=labelled,
        skipped=int((found.is_skipped & np.isnan(test.values)).sum()),
        labels_needed=needed,
        is_certain=bool(test.certain) and gate.claim is None,
        next_cases=None if decision else found.cases["case"][found.is_open][:MAX_CASES_LISTED].tolist(),
    )
    limit, scope = f"the accepted {format_difference(gate.max_drop, True)}", CLAIMS[gate.claim]
    scope += ", leaving out the classes that the baseline lacks" * bool(found.lacks)
    counted = f"the models disagree on {found.disagreeing:,} of {found.inputs:,} inputs"
    drop = test.estimate if gate.metric != "recall" and labelled else None
    if decision and not labelled:
        reason = f"{counted}, which are too few to cost {limit} {scope}"
    elif decision:
        shown = f"{labelled:,} label{'s show' if labelled > 1 else ' shows'} that {scope}, {gate.metric}"
        about = f", and by about {100 * drop:.1f}" if decision == "fail" and drop else ""
        reason = f"{shown} fell by {'no ' * (decision == 'pass')}more than {limit}{about}"
    else:
        counted += ", and a label of a class that the baseline lacks says nothing of the drop" * bool(found.lacks)
        reason = f"{counted}. {_what_would_decide(progress, gate.claim is not None)}"
    change = {"pass": "accepted", "fail": "worse", None: "unclear"}[decision]
    details = {"labelling": progress, "drop": drop, "change": change, "claim": gate.claim or "these_inputs"}
    return ConditionResult(decision or "inconclusive", reason, details).about(
        kind="max_drop", reference="baseline", limit=gate.max_drop, observed=drop, change=change
    )


def _what_would_decide(progress: LabelProgress, is_about_others: bool) -> str:
    if needed := progress.labels_needed:
        rounded = round(needed, -1) if needed > 20 else needed
        assumption = "" if progress.labelled else ", if they are about equally good"
        return f"About {rounded:,} {'more ' * bool(progress.labelled)}labels should decide{assumption}"
    if progress.skipped:
        return f"The {progress.skipped:,} of which nobody could tell the label may hide a drop. Label those too"
    return (
        "They are too few to speak for other inputs. Add more, or remove `claim`" if is_about_others else "Label them"
    )
