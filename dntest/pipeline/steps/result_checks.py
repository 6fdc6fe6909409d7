"""Checks on the finished predictions, which catch setups in which a comparison with the baseline is meaningless."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from dntest.core.arrays import ArrayFile, batch_slices
from dntest.core.errors import format_list
from dntest.data.check_config import MAX_FILES, Check, Checks
from dntest.data.labels import are_indexes
from dntest.evaluation import drift
from dntest.evaluation.case_table import CaseTable
from dntest.evaluation.label_views import UNCORRECTED
from dntest.evaluation.outcomes import Matches, Outcome, RecordedOutcomes, match_outcomes, outcomes_of
from dntest.evaluation.suite_results import BROKEN_BY
from dntest.evaluation.verdict import are_one_file
from dntest.pipeline import graph
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.project import ANCHOR, BASELINE, TESTED, Project, Promotion, model_key
from dntest.pipeline.steps.baseline_checks import NOT_LOADED
from dntest.pipeline.steps.tabulate import TRUNCATED, UNDEFINED, rows_at_once, sources_file
from dntest.tasks import sanity_checks

MIN_CLASS_CASES = 5


def all_checks(artifacts: Artifacts, cases: CaseTable, inputs: Mapping[str, str]) -> dict[str, Check]:
    """Return every check by name. `inputs` holds the digests of what was tested."""
    project = artifacts.project
    collected = (graph.suite_step(project, name, TESTED) for name in project.spec.collected_suites)
    checks: dict[str, Check] = {}
    for step in ("check", "preflight", *collected):
        checks |= Checks.read(project.stage_folder(step) / "checks.json").checks
    checks |= _left_out_checks(artifacts)
    checks |= _masking_checks(project)
    for role in project.models:
        found = (*_output_checks(artifacts, cases, role), *_model_checks(artifacts, cases, role, inputs))
        checks |= {f"{model_key(role)}:{name}": check for name, check in found}
    return checks | dict(_copy_checks(artifacts, checks, inputs))


def metric_checks(artifacts: Artifacts, metrics: Mapping[str, Any]) -> dict[str, Check]:
    """Check by the task's main metric that the spec describes each model rightly, where errors alone cannot show it."""
    name, chance = (
        artifacts.spec.task.main_metric,
        artifacts.task().chance_level(artifacts.split("test").labelled().labels),
    )
    if chance is None:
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
    are_named = bool(artifacts.project.promotion or getattr(artifacts.spec.baseline, "classes", None))
    order = sanity_checks.unknown_classes_check(name, by_class[0], by_class[1], are_named)
    return checks | ({"baseline:classes": order} if order else {})


def left_out(project: Project, suite: str) -> pd.DataFrame:
    """Return the file and metadata of each input that a suite lacks because it is unreadable or holds NaN."""
    if suite not in ("test", *project.spec.collected_suites):
        return pd.DataFrame({"file": []})
    return pd.read_parquet(graph.suite_folder(project, suite, TESTED) / "left_out.parquet")


def usable_roles(project: Project, checks: Mapping[str, Check]) -> list[str]:
    """Return the roles of the models that gates read. A peer that failed a check is left out: it could hide a drop."""
    failed = {name.partition(":")[0] for name, check in checks.items() if check.verdict == "fail"}
    return [role for role in project.models if role not in project.peers or model_key(role) not in failed]


def _left_out_checks(artifacts: Artifacts) -> Iterator[tuple[str, Check]]:
    for suite in artifacts.spec.suites:
        if not (files := left_out(artifacts.project, suite)["file"].tolist()):
            continue
        total = len(files) + len(artifacts.suite(suite))
        reason = f"{len(files):,} of {total:,} inputs are unreadable or hold NaN, and were left out"
        if 2 * len(files) > total:
            reason = f"{reason}, so the rest may not represent the suite. Fix or remove them"
            yield f"{suite}:left_out", Check(verdict="fail", reason=reason, files=files[:MAX_FILES])
        elif suite != "test":  # The data checks already report those of the test split.
            yield f"{suite}:left_out", Check(verdict="warn", reason=reason, files=files[:MAX_FILES])


def _masking_checks(project: Project) -> Iterator[tuple[str, Check]]:
    roles = [role for role in project.models if role not in project.peers]
    for suite, role in product(project.spec.gradient_attacks, roles):
        sources = pd.read_parquet(project.stage_folder("tabulate") / sources_file(suite, role))
        if sources["masked"].any():
            count = int(sources[BROKEN_BY].notna().sum())
            reason = (
                f"another model's cases or plain noise did better than {suite}, and broke {count:,} more sources. The "
                "model masks its gradients, or the attack is too weak, so none of its sources counts as robust"
            )
            yield f"{model_key(role)}:masking:{suite}", Check(verdict="warn", reason=reason, observed=count)


def _output_checks(artifacts: Artifacts, cases: CaseTable, role: str) -> Iterator[tuple[str, Check]]:
    """Yield a failed check if a model's outputs hold NaN, or were cut off on a suite that the verdict reads."""
    spec = artifacts.spec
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


def _model_checks(
    artifacts: Artifacts, cases: CaseTable, role: str, inputs: Mapping[str, str]
) -> Iterator[tuple[str, Check]]:
    project, task, key = artifacts.project, artifacts.spec.task, model_key(role)
    test, differences = cases.read(["test"], [role]), artifacts.class_differences(role)
    own = test[~test["label"].isin(differences.lacks)] if task.meets(["classes"]) else test
    if score := task.sanity_check("baseline" if role in project.peers else key, own, artifacts.info.classes or ()):
        yield "accuracy", score
    if role != TESTED and (order := task.class_order_check(own)):
        yield "classes", order
    if role == BASELINE and differences.extra:
        # A detector's list may hold a background and gaps. If real boxes went with the class, the labels have changed.
        severity = "warn" if task.may_have_unused_classes else project.spec.data.checks.changes
        reason = f"the tested model has lost the class {format_list(differences.extra)}, and is compared on the others"
        yield (
            "removed_classes",
            Check(verdict=severity, reason=f"{reason}. If that is intended, promote it with --force"),
        )
    if (promotion := project.promotions.get(role)) is None:
        return
    today = _outcomes_under_every_label(artifacts, test, promotion)
    record, current_ids = promotion.outcomes, partial(artifacts.memoize, _current_test_ids)
    matches = match_outcomes(record, today, current_ids) if record else None
    check = _drift_check(project, promotion, matches, inputs, score)
    if role == ANCHOR and check.verdict != "pass":
        check = check.model_copy(update={"reason": f"{check.reason}. For the anchor, follow that with `dntest anchor`"})
    yield "unchanged", check
    if role == BASELINE and record and matches:
        yield "test_data", _changed_data_check(project, cases, record, matches, inputs)


def _outcomes_under_every_label(artifacts: Artifacts, test: pd.DataFrame, promotion: Promotion) -> list[Outcome]:
    """Return a model's outcomes under each label that a record may hold: corrected or not, and named or numbered."""
    views = [test]
    if f"{UNCORRECTED}label" in test:
        own = test[test[f"{UNCORRECTED}label"].notna()]
        own = own.assign(label=own[f"{UNCORRECTED}label"], error=own[f"{UNCORRECTED}error"])
        views.append(own.assign(label_name=own["label"].map(artifacts.info.name)) if "label_name" in own else own)
    if "label_name" in test and "classes" not in promotion.model and not are_indexes(artifacts.info.class_names):
        views += [view.drop(columns="label_name") for view in views]
    return [outcome for view in views for outcome in outcomes_of(view)]


def _current_test_ids(artifacts: Artifacts) -> dict[str, str]:
    return artifacts.split("test").current_ids()


def _changed_data_check(
    project: Project, cases: CaseTable, record: RecordedOutcomes, matches: Matches, inputs: Mapping[str, str]
) -> Check:
    tested = outcomes_of(cases.read(["test"]))
    # A model cannot be worse than itself, so a change to the data alone may be recorded without force.
    is_same_model = are_one_file(inputs) and project.runs_as_tested(BASELINE)
    severity = "warn" if is_same_model else project.spec.data.checks.changes
    count, mistakes = len({(one.case, one.label) for one in tested}), {one.case: one.mistakes for one in tested}
    return drift.changed_data_check(
        record, matches, count, mistakes if project.spec.task.meets(["classes"]) else None, severity
    )


def _copy_checks(
    artifacts: Artifacts, checks: Mapping[str, Check], inputs: Mapping[str, str]
) -> Iterator[tuple[str, Check]]:
    """Find the models that give exactly the tested model's outputs, although their files may differ from its own."""
    models, tested = artifacts.project.models, artifacts.outputs("test")
    copies = [role for role in models if role != TESTED and _are_equal(artifacts.outputs("test", role), tested)]
    if BASELINE not in copies:
        for role in (role for role in copies if role in artifacts.project.peers):
            reason = f"{models[role].name} is the tested model, and would excuse its own drop"
            yield f"{model_key(role)}:separate", Check(verdict="fail", reason=f"{reason}. Retrain the baseline instead")
    elif NOT_LOADED in checks and not are_one_file(inputs):
        yield NOT_LOADED, checks[NOT_LOADED].model_copy(update={"verdict": "fail"})
    elif models[BASELINE].load and not are_one_file(inputs):
        reason = "the two models' files differ, but all their outputs are equal. Does `load` read its `path` each time?"
        yield NOT_LOADED, Check(verdict="warn", reason=reason)


def _are_equal(first: ArrayFile, second: ArrayFile) -> bool:
    """Allow for rounding, since a framework may use other kernels for a pass that gives activations too."""
    parts = batch_slices(len(first), rows_at_once(first))
    return first.shape == second.shape and all(np.allclose(first[part], second[part], 1e-5, 1e-5) for part in parts)


def _drift_check(
    project: Project, promotion: Promotion, matches: Matches | None, inputs: Mapping[str, str], score: Check | None
) -> Check:
    if matches and promotion.outcomes and promotion.outcomes.task == project.task_digest:
        return drift.drift_check(promotion.outcomes, matches)
    then, is_accuracy = promotion.verdict.checks.get("model:accuracy"), project.spec.task.meets(["classes"])
    # An RMSE does not depend on the task's settings. An accuracy may.
    is_comparable = promotion.verdict.inputs.get("data.test") == inputs["data.test"]
    if then and then.observed and score and is_comparable and not (promotion.outcomes and is_accuracy):
        return drift.score_check(then.observed, score.observed or 0, higher_is_better=is_accuracy)
    reason = "the task or the test data has changed since the promotion, so a fault that both models share would"
    return Check(verdict="warn", reason=f"{reason} go unseen. Give a gate a `min`; `dntest promote` renews the record")
