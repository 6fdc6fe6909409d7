"""Checks on the finished predictions, which catch setups in which a comparison with the baseline is meaningless."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from dntest.comparison.experiment import ANCHOR, BASELINE, TESTED, Experiment, Predictions, model_key
from dntest.comparison.tabulation import TRUNCATED, UNDEFINED
from dntest.core.arrays import batch_slices
from dntest.core.errors import format_list
from dntest.data.check_config import MAX_FILES, Check, Severity
from dntest.data.labels import are_indexes
from dntest.data.suite import LABEL_CONTENT, LABEL_HASH
from dntest.evaluation import drift
from dntest.evaluation.case_table import CaseTable
from dntest.evaluation.label_sampling import without_deciding_labels
from dntest.evaluation.label_views import UNCORRECTED
from dntest.evaluation.outcomes import Matches, Outcome, RecordedOutcomes, match_outcomes, outcomes_of
from dntest.evaluation.promotion import Promotion
from dntest.evaluation.suite_results import BROKEN_BY
from dntest.evaluation.verdict_records import GateResult, are_one_file
from dntest.tasks import sanity_checks

MIN_CLASS_CASES = 5
NOT_LOADED = "baseline:loaded"


def prediction_checks(experiment: Experiment, cases: CaseTable, earlier: Mapping[str, Check]) -> dict[str, Check]:
    """Return the `earlier` checks, on the data and the models, together with those on the predictions."""
    checks = {**earlier, **dict(_left_out_checks(experiment)), **dict(_masking_checks(experiment))}
    for role in experiment.models:
        found = (*_output_checks(experiment, cases, role), *_model_checks(experiment, cases, role))
        checks |= {f"{model_key(role)}:{name}": check for name, check in found}
    return checks | dict(_copy_checks(experiment, checks))


def metric_checks(experiment: Experiment, metrics: Mapping[str, Any]) -> dict[str, Check]:
    """Check by the task's main metric that the spec describes each model rightly, where errors alone cannot show it."""
    name, labels = experiment.spec.task.main_metric, experiment.split("test").labelled().labels
    if experiment.labelled_on_demand or not len(labels) or (chance := experiment.task().chance_level(labels)) is None:
        return {}
    models = {"model": metrics} | ({BASELINE: metrics[BASELINE]} if BASELINE in metrics else {})
    checks = {
        f"{key}:{name}": sanity_checks.above_chance_check(key, name, own["suites"]["test"].get(name), chance)
        for key, own in models.items()
    }
    by_class = [
        {
            one: found[name]
            for one, found in own.get("classes", {}).get("test", {}).items()
            if found["cases"] >= MIN_CLASS_CASES
        }
        for own in models.values()
    ]
    if BASELINE not in metrics:
        return checks
    are_named = bool(experiment.models[BASELINE].promotion or getattr(experiment.spec.baseline, "classes", None))
    order = sanity_checks.unknown_classes_check(name, by_class[0], by_class[1], are_named)
    return checks | ({"baseline:classes": order} if order else {})


def usable_roles(experiment: Experiment, checks: Mapping[str, Check]) -> list[str]:
    """Return the roles of the models that gates read. A peer that failed a check is left out: it could hide a drop."""
    failed = {name.partition(":")[0] for name, check in checks.items() if check.verdict == "fail"}
    return [role for role in experiment.models if role not in experiment.peers or model_key(role) not in failed]


def _left_out_checks(experiment: Experiment) -> Iterator[tuple[str, Check]]:
    for suite, left_out in experiment.left_out.items():
        if not (files := left_out["file"].tolist()):
            continue
        total = len(files) + len(experiment.suite(suite))
        reason = f"{len(files):,} of {total:,} inputs are unreadable or hold NaN, and were left out"
        if 2 * len(files) > total:
            reason = f"{reason}, so the rest may not represent the suite. Fix or remove them"
            yield f"{suite}:left_out", Check(verdict="fail", reason=reason, files=files[:MAX_FILES])
        elif suite != "test":  # The data checks already report those of the test split.
            yield f"{suite}:left_out", Check(verdict="warn", reason=reason, files=files[:MAX_FILES])


def _masking_checks(experiment: Experiment) -> Iterator[tuple[str, Check]]:
    roles = [role for role in experiment.models if role not in experiment.peers]
    for suite, role in product(experiment.spec.gradient_attacks, roles):
        black_box = experiment.predictions(suite, role).black_box
        if black_box and (sources := black_box.sources)["masked"].any():
            count = int(sources[BROKEN_BY].notna().sum())
            reason = (
                f"another model's cases or plain noise did better than {suite}, and broke {count:,} more sources. The "
                "model masks its gradients, or the attack is too weak, so none of its sources counts as robust"
            )
            yield f"{model_key(role)}:masking:{suite}", Check(verdict="warn", reason=reason, observed=count)


def _output_checks(experiment: Experiment, cases: CaseTable, role: str) -> Iterator[tuple[str, Check]]:
    """Yield a failed check if a model's outputs hold NaN, or were cut off on a suite that the verdict reads."""
    spec = experiment.spec
    gated = {"test", *(gate.suite for gate in spec.gates.values())}
    problems = {
        UNDEFINED: (spec.suites, "its outputs hold NaN or infinity on {}. Mend the model, or what feeds it"),
        TRUNCATED: (gated, "there are more objects or detections than are counted on {}. Raise `task.max_detections`"),
    }
    for flag, (suites, reason) in ((flag, problem) for flag, problem in problems.items() if flag in cases.columns):
        rows = cases.read(suites, [role], ["suite", "file", flag])
        if len(rows := rows[rows[flag].fillna(False)]):
            counts = format_list(
                [f"{count:,} cases of {suite}" for suite, count in rows["suite"].value_counts().items()]
            )
            files = rows["file"].dropna().head(MAX_FILES).tolist()
            yield flag, Check(verdict="fail", reason=reason.format(counts), observed=len(rows), files=files)


def _model_checks(experiment: Experiment, cases: CaseTable, role: str) -> Iterator[tuple[str, Check]]:
    task, key, test = experiment.spec.task, model_key(role), without_deciding_labels(cases.read(["test"], [role]))
    if test["label"].isna().all():
        return
    own = test[~test["label"].isin(experiment.lacked_classes(role))] if task.has_classes else test
    if score := task.sanity_check("baseline" if role in experiment.peers else key, own, experiment.info.classes or ()):
        yield "accuracy", score
    if role != TESTED and (order := task.class_order_check(own)):
        yield "classes", order
    if role == BASELINE and (extra := experiment.extra_classes(role)):
        # A detector's list may hold a background and gaps. If real boxes went with the class, the labels have changed.
        severity = "warn" if task.may_have_unused_classes else experiment.spec.data.checks.changes
        reason = f"the tested model has lost the class {format_list(extra)}, and is compared on the others"
        yield (
            "removed_classes",
            Check(verdict=severity, reason=f"{reason}. If that is intended, promote it with --force"),
        )
    if (promotion := experiment.models[role].promotion) is None:
        return
    today = _outcomes_under_every_label(experiment, test, promotion)
    record = promotion.outcomes
    matches = match_outcomes(record, today, experiment.split("test").current_ids) if record else None
    check = _drift_check(experiment, promotion, matches, score)
    if role == ANCHOR and check.verdict != "pass":
        check = check.model_copy(update={"reason": f"{check.reason}. For the anchor, follow that with `dntest anchor`"})
    yield "unchanged", check
    if role == BASELINE and record and matches:
        yield "test_data", _changed_data_check(experiment, cases.read(["test"]), record, matches)
    for suite in (
        suite for suite in experiment.spec.collected_suites if role == BASELINE and suite in promotion.collected
    ):
        record, rows = promotion.collected[suite], cases.read([suite], [role])
        matches = match_outcomes(
            record, _outcomes_under_every_label(experiment, rows, promotion), experiment.suite(suite).current_ids
        )
        if matches.same:  # Otherwise it is a new batch of inputs, and not the old one with some cases taken out.
            yield (
                f"{suite}:data",
                _changed_data_check(experiment, cases.read([suite]), record, matches, f"the suite {suite}"),
            )


def narrowed_gate_checks(experiment: Experiment, gates: Mapping[str, GateResult]) -> Iterator[tuple[str, Check]]:
    """Find the gates whose `where` selects fewer test cases than at the promotion, as when metadata is respelled."""
    promotion = experiment.models[BASELINE].promotion if BASELINE in experiment.models else None
    for name, then in promotion.verdict.gates.items() if promotion else ():
        now = gates.get(name)
        if (
            now
            and then.where
            and then.suite == "test"
            and now.subject == then.subject
            and (now.sources or 0) < (then.sources or 0)
        ):
            counts = (
                f"the gate {name} selected {then.sources:,} cases at the promotion, and selects {now.sources or 0:,}"
            )
            reason = f"{counts}. That could hide a drop. {drift.DATA_REMEDY}"
            yield f"baseline:gate:{name}", Check(verdict=_severity_of_changes(experiment), reason=reason)


def _outcomes_under_every_label(experiment: Experiment, test: pd.DataFrame, promotion: Promotion) -> list[Outcome]:
    """Return a model's outcomes under each label that a record may hold: corrected or not, and named or numbered."""
    views = [test]
    if f"{UNCORRECTED}label" in test:
        own = test[test[f"{UNCORRECTED}label"].notna()]
        own = own.assign(label=own[f"{UNCORRECTED}label"], error=own[f"{UNCORRECTED}error"])
        views.append(own.assign(label_name=own["label"].map(experiment.info.name)) if "label_name" in own else own)
    if "label_name" in test and "classes" not in promotion.model and not are_indexes(experiment.info.class_names):
        views += [view.drop(columns="label_name") for view in views]
    if LABEL_HASH in test:
        views.append(test.assign(**{LABEL_CONTENT: test[LABEL_HASH]}))
    return [outcome for view in views for outcome in outcomes_of(view)]


def _severity_of_changes(experiment: Experiment) -> Severity:
    """A model cannot be worse than itself, so a change to the data alone may be recorded without force."""
    return "warn" if experiment.is_self_comparison else experiment.spec.data.checks.changes


def _changed_data_check(
    experiment: Experiment, rows: pd.DataFrame, record: RecordedOutcomes, matches: Matches, data: str = "the test data"
) -> Check:
    tested = outcomes_of(rows)
    count, mistakes = len({(one.case, one.label) for one in tested}), {one.case: one.mistakes for one in tested}
    by_case = mistakes if experiment.spec.task.has_classes else None
    return drift.changed_data_check(record, matches, count, by_case, _severity_of_changes(experiment), data)


def _copy_checks(experiment: Experiment, checks: Mapping[str, Check]) -> Iterator[tuple[str, Check]]:
    """Find the models that give exactly the tested model's outputs, although their files may differ from its own."""
    models, inputs = {role: model.settings for role, model in experiment.models.items()}, experiment.digests
    tested = experiment.predictions("test", TESTED)
    copies = [role for role in models if role != TESTED and are_equal(experiment.predictions("test", role), tested)]
    if BASELINE not in copies:
        for role in (role for role in copies if role in experiment.peers):
            reason = f"{models[role].name} is the tested model, and would excuse its own drop"
            yield f"{model_key(role)}:separate", Check(verdict="fail", reason=f"{reason}. Retrain the baseline instead")
    elif NOT_LOADED in checks and not are_one_file(inputs):
        yield NOT_LOADED, checks[NOT_LOADED].model_copy(update={"verdict": "fail"})
    elif models[BASELINE].load and not are_one_file(inputs):
        reason = "the two models' files differ, but all their outputs are equal. Does `load` read its `path` each time?"
        yield NOT_LOADED, Check(verdict="warn", reason=reason)


def are_equal(first: Predictions, second: Predictions) -> bool:
    """Allow for rounding, since a framework may use other kernels for a pass that gives activations too."""
    ours, theirs, parts = first.outputs, second.outputs, batch_slices(len(first.outputs), first.batch_size)
    return ours.shape == theirs.shape and all(np.allclose(ours[part], theirs[part], 1e-5, 1e-5) for part in parts)


def _drift_check(experiment: Experiment, promotion: Promotion, matches: Matches | None, score: Check | None) -> Check:
    if matches and promotion.outcomes and promotion.outcomes.task == experiment.task_digest:
        return drift.drift_check(promotion.outcomes, matches)
    then, is_accuracy = promotion.verdict.checks.get("model:accuracy"), experiment.spec.task.has_classes
    # An RMSE does not depend on the task's settings. An accuracy may.
    is_comparable = promotion.verdict.inputs.get("data.test") == experiment.digests["data.test"]
    if then and then.observed and score and is_comparable and not (promotion.outcomes and is_accuracy):
        return drift.score_check(then.observed, score.observed or 0, higher_is_better=is_accuracy)
    reason = (
        "the task, the size at which boxes or masks are compared, or the test data has changed since the promotion, so "
        "a fault that both models share would go unseen. Give a gate a `min`; `dntest promote` renews the record"
    )
    return Check(verdict="warn", reason=reason)
