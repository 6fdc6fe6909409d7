"""Caveats that are needed to interpret a verdict."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dntest.comparison.experiment import ANCHOR, BASELINE, TESTED, Experiment
from dntest.core.errors import format_list
from dntest.evaluation import error_kinds
from dntest.evaluation.seed_model import MIN_PEERS
from dntest.evaluation.verdict_records import GateResult, LabelReview, Overall
from dntest.methods.generators.attacks.worst_case import WITHOUT_GRADIENTS

WITHHELD_FILES = (
    "The checks name no files here, since their names may be private (see `data.show` and `report.pictures`)."
)


def label_notes(review: LabelReview | None, verdict: Overall, has_spec: bool) -> Iterator[str]:
    if review and review.corrected:
        other = f"would be {review.without_corrections}" if review.without_corrections != verdict else "is the same"
        yield f"`labels` corrects {review.corrected:,} of the test labels. With the data's own, the verdict {other}."
    if review and review.without_doubted not in (None, verdict):
        sheet = "`dntest sheet SPEC test --by label_doubt` offers them for review."
        review_with = sheet if has_spec else "The table of cases marks them by a `label_doubt` of 0.99 or more."
        yield (
            f"Every model doubts {review.doubted:,} of the test labels, and without those cases the verdict would be "
            f"{review.without_doubted}. {review_with}"
        )


def new_class_notes(experiment: Experiment, metrics: Mapping[str, Any], metric: str) -> Iterator[str]:
    """Name the classes that the baseline or the anchor lacks, with the tested model's value on each."""
    by_class, names = metrics.get("classes", {}).get("test", {}), experiment.info.class_names

    def described(name: str) -> str:
        found = by_class.get(name)
        return f"{name} ({metric} {found[metric]:.1%} on {found['cases']:,} test cases)" if found else name

    for role in (role for role in (BASELINE, ANCHOR) if role in experiment.models):
        if new := [described(names[index]) for index in experiment.lacked_classes(role)]:
            yield (
                f"The {role} lacks the class{'es' * (len(new) > 1)} {format_list(new, limit=5)}, so drops from it are "
                "measured on the other classes. `class_min` can set a floor for a new class."
            )
            return


def _what_got_worse(metrics: Mapping[str, Any]) -> Iterator[str]:
    """Name the kind of error that grew most, and a part of the main metric that lost far more than the whole did."""
    now, before = (own.get("error_kinds", {}).get("test") for own in (metrics, metrics["baseline"]))
    if now and before and (kind := error_kinds.grew_most(now, before)):
        counts = f"from {before[kind]:,} to {now[kind]:,}"
        yield f"The kind of error that grew most on the test data is '{error_kinds.in_words(kind)}': {counts}."
    main, (now, before) = metrics["main_metric"], (own["suites"]["test"] for own in (metrics, metrics["baseline"]))
    left = {name: now[name] / before[name] for name in now if name.startswith(main) and before.get(name, 0) > 0.05}
    parts = [name for name in left if name.startswith(f"{main}_") and left[name] < left.get(main, 1) / 3]
    if part := min(parts, key=left.__getitem__, default=None):
        values = f"{part} fell from {before[part]:.1%} to {now[part]:.1%}"
        yield f"The {part.removeprefix(f'{main}_')} objects lost most: {values}."


def notes(experiment: Experiment, gates: Mapping[str, GateResult], metrics: Mapping[str, Any]) -> Iterator[str]:
    if experiment.is_self_comparison:
        yield "The tested model is the baseline itself."
    if "main_metric" in metrics and "baseline" in metrics:
        yield from _what_got_worse(metrics)
    for name, gate in gates.items():
        if gate.without_metadata:
            yield f"The gate {name} leaves out {gate.without_metadata:,} cases that have no value for its `where`."
        unmoved = metrics["suites"][gate.suite].get("zero_gradient")
        if gate.value is None or not (gate.judged and gate.sources and (left_out := gate.sources - gate.judged)):
            continue
        counted, held = f"The gate {name} leaves out {left_out:,} of {gate.sources:,} sources", gate.value * gate.judged
        if unmoved and gate.metric.startswith("robustness"):
            yield (
                f"{counted}, such as those whose outputs the attack could not move. With them, robustness lies between "
                f"{held / gate.sources:.0%} and {(held + left_out) / gate.sources:.0%}. Saturated probabilities cause "
                "this; logits do not."
            )
        else:
            yield f"{counted}, whose cases a filter dropped or the generator could not make."
    if (
        BASELINE in experiment.models
        and experiment.models[BASELINE].decision_rule != experiment.models[TESTED].decision_rule
    ):
        yield "`task.threshold` has changed, and the baseline is judged by the one with which it was promoted."
    outlying = sorted({peer for gate in gates.values() for peer in gate.outlying_peers or ()})
    if outlying:
        yield f"These peers are far worse than the others, and are ignored: {format_list(outlying)}. Retrain them."
    if experiment.peers and (usable := len(experiment.peers) - len(outlying)) < MIN_PEERS:
        yield f"Too few peers are usable ({usable}), so all are ignored. `baseline.peers` needs {MIN_PEERS} or more."
    for name, gate in [(name, gate) for name, gate in gates.items() if gate.interval_on_new_groups][:1]:
        low, high = map(gate.format_difference, gate.interval_on_new_groups or ())
        can_tell = np.ptp(gate.interval_on_new_groups or ()) < (1 if gate.in_percent else np.inf)
        yield (
            f"The bounds are about more cases from the same {gate.groups or gate.judged:,} groups. On new groups, "
            f"the drop of the gate {name} {f'could lie between {low} and {high}' if can_tell else 'is unknown'}. "
            "A gate with `claim: new_groups` judges that."
        )
    if reading := [name for name, method in experiment.spec.filters.items() if method.drop and method.reads_model]:
        yield (
            f"Filters that read the model ({format_list(reading)}) affect the rankings, "
            "but no gate and no table of suites."
        )
    for name, members in metrics.get("uncertainty", {}).items():
        if (least := min(one["accuracy"] for one in members.values())) < metrics["suites"]["test"]["accuracy"] / 2:
            yield f"A member of `{name}` is only {least:.0%} accurate, so rankings that use it are poor."
    test = metrics["suites"]["test"]
    for name, count in test.get("outside", {}).items():
        if count > test["cases"] / 20:
            yield f"{count:,} test inputs lie outside the range of `coverage.{name}`. Widen its `low` and `high`."
    for suite, values in metrics["suites"].items():
        if values.get("search", {}).get("queued") == 0:
            yield f"No mutant of {suite} covered anything new, so its `criterion` guided nothing. Choose a finer one."
    for model, own in (("tested model", metrics), ("baseline", metrics.get("baseline", {}))):
        for suite, values in own.get("suites", {}).items():
            if WITHOUT_GRADIENTS in values.get("search", {}):
                yield f"The {model} gives no gradients, so {suite} ran `square` alone on it, which finds fewer errors."
    for name, arm in metrics.get("repair", {}).get("arms", {}).items():
        if "accuracy" not in arm:
            yield f"The repair arm `{name}` had no case to add, and was not trained."
    for suite, found in metrics.get("labelling", {}).items():
        is_census = "low" in found and found["low"] == found["high"]
        if "ranked_picks" in found and not is_census:
            yield (
                f"The labelled cases of {suite} were picked as likely errors, so its plain accuracy is too low. "
                "Gates read the random picks alone, and the report's Labelling section has an unbiased estimate."
            )
        if found["missing_picks"]:
            yield (
                f"{found['missing_picks']:,} random picks of {suite} have no label, because rows were left empty or "
                "the suite has grown. The estimate says nothing of such cases until a new sheet is filled in."
            )
