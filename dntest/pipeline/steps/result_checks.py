"""Checks on the finished predictions, which catch setups in which a comparison with the baseline is meaningless."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from dntest.core.arrays import ArrayFile, batch_slices
from dntest.data.check_config import Check, Checks
from dntest.evaluation import drift
from dntest.evaluation.suite_results import BROKEN_BY
from dntest.evaluation.verdict import is_self_comparison
from dntest.methods.generators.collected import Collected
from dntest.pipeline import graph
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.project import ANCHOR, BASELINE, TESTED, Project, Promotion, model_key
from dntest.pipeline.steps.baseline_checks import NOT_LOADED
from dntest.pipeline.steps.tabulate import rows_at_once, sources_file
from dntest.tasks import sanity_checks

MAX_FILES = 100
MIN_CLASS_CASES = 5


def all_checks(artifacts: Artifacts, cases: pd.DataFrame, inputs: Mapping[str, str]) -> dict[str, Check]:
    """Return every check by name. `cases` holds every model's rows, and `inputs` the digests of what was tested."""
    project = artifacts.project
    checks: dict[str, Check] = {}
    for step in ("check", "preflight"):
        checks |= Checks.read(project.stage_folder(step) / "checks.json").checks
    checks |= _left_out_checks(artifacts)
    checks |= _masking_checks(project)
    for role, test in cases[cases["suite"] == "test"].groupby("model", sort=False):
        checks |= {f"{model_key(role)}:{name}": check for name, check in _model_checks(artifacts, role, test, inputs)}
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
    order = sanity_checks.unknown_classes_check(name, *by_class) if len(by_class) > 1 else None
    return checks | ({"baseline:classes": order} if order else {})


def left_out(project: Project, suite: str) -> pd.DataFrame:
    """Return the file and metadata of each input that a suite lacks because it is unreadable or holds NaN."""
    if suite != "test" and not isinstance(project.spec.generators[suite], Collected):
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


def _model_checks(
    artifacts: Artifacts, role: str, test: pd.DataFrame, inputs: Mapping[str, str]
) -> Iterator[tuple[str, Check]]:
    project, classes, key = artifacts.project, artifacts.info.classes, model_key(role)
    described_by = "baseline" if role in project.peers else key
    if score := project.spec.task.sanity_check(described_by, test, classes or ()):
        yield "accuracy", score
    if role != TESTED and (order := project.spec.task.class_order_check(test)):
        yield "classes", order
    if role in project.promotions:
        check = _drift_check(project, project.promotions[role], test, inputs, score)
        if role == ANCHOR and check.verdict != "pass":
            check = check.model_copy(
                update={"reason": f"{check.reason}. For the anchor, follow that with `dntest anchor`"}
            )
        yield "unchanged", check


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
    elif NOT_LOADED in checks and not is_self_comparison(inputs):
        yield NOT_LOADED, checks[NOT_LOADED].model_copy(update={"verdict": "fail"})
    elif models[BASELINE].load and not is_self_comparison(inputs):
        reason = "the two models' files differ, but all their outputs are equal. Does `load` read its `path` each time?"
        yield NOT_LOADED, Check(verdict="warn", reason=reason)


def _are_equal(first: ArrayFile, second: ArrayFile) -> bool:
    """Allow for rounding, since a framework may use other kernels for a pass that gives activations too."""
    parts = batch_slices(len(first), rows_at_once(first))
    return first.shape == second.shape and all(np.allclose(first[part], second[part], 1e-5, 1e-5) for part in parts)


def _drift_check(
    project: Project, promotion: Promotion, test: pd.DataFrame, inputs: Mapping[str, str], score: Check | None
) -> Check:
    if promotion.outcomes and promotion.outcomes.task == project.task_digest:
        return drift.drift_check(promotion.outcomes, test)
    then, is_accuracy = promotion.verdict.checks.get("model:accuracy"), project.spec.task.meets(["classes"])
    # An RMSE does not depend on the task's settings. An accuracy may.
    is_comparable = promotion.verdict.inputs.get("data.test") == inputs["data.test"]
    if then and then.observed and score and is_comparable and not (promotion.outcomes and is_accuracy):
        return drift.score_check(then.observed, score.observed or 0, higher_is_better=is_accuracy)
    reason = "the task or the test data has changed since the promotion, so a fault that both models share would"
    return Check(verdict="warn", reason=f"{reason} go unseen. Give a gate a `min`; `dntest promote` renews the record")
