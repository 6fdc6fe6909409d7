"""Checks on the finished predictions: could the comparison with the baseline have failed at all?"""

from collections.abc import Iterator, Mapping

import pandas as pd

from dntest.data.check_config import Check, Checks
from dntest.evaluation import drift
from dntest.methods.generators.collected import Collected
from dntest.pipeline import graph
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.project import BASELINE, TESTED, Project, model_key
from dntest.tasks.sanity_checks import class_order_check

MAX_FILES = 100


def all_checks(artifacts: Artifacts, cases: pd.DataFrame, inputs: Mapping[str, str]) -> dict[str, Check]:
    """`cases` holds the rows of every model, and `inputs` the digests of what was tested."""
    project = artifacts.project
    checks: dict[str, Check] = {}
    for step in ("check", "preflight"):
        checks |= Checks.read(project.stage_folder(step) / "checks.json").checks
    checks |= _left_out_checks(artifacts)
    for role, test in cases[cases["suite"] == "test"].groupby("model", sort=False):
        checks |= {f"{model_key(role)}:{name}": check for name, check in _model_checks(artifacts, role, test, inputs)}
    return checks


def left_out(project: Project, suite: str) -> list[str]:
    """Return the user's inputs that a suite lacks because they are unreadable or hold NaN."""
    if suite != "test" and not isinstance(project.spec.generators[suite], Collected):
        return []
    return list(pd.read_parquet(graph.suite_folder(project, suite, TESTED) / "left_out.parquet")["file"])


def sound_roles(project: Project, checks: Mapping[str, Check]) -> list[str]:
    """Return the roles of the models that gates read. A peer that failed a check could excuse any drop."""
    failed = {name.partition(":")[0] for name, check in checks.items() if check.verdict == "fail"}
    return [role for role in project.models if role in (TESTED, BASELINE) or model_key(role) not in failed]


def _left_out_checks(artifacts: Artifacts) -> Iterator[tuple[str, Check]]:
    for suite in artifacts.spec.suites:
        if not (files := left_out(artifacts.project, suite)):
            continue
        total = len(files) + len(artifacts.suite(suite))
        reason = f"{len(files):,} of {total:,} inputs are unreadable or hold NaN, and were left out"
        if 2 * len(files) > total:
            reason = f"{reason}, so the rest cannot stand for the suite. Mend or remove them"
            yield f"{suite}:left_out", Check(verdict="fail", reason=reason, files=files[:MAX_FILES])
        elif suite != "test":  # The checks on the data have named those.
            yield f"{suite}:left_out", Check(verdict="warn", reason=reason, files=files[:MAX_FILES])


def _model_checks(
    artifacts: Artifacts, role: str, test: pd.DataFrame, inputs: Mapping[str, str]
) -> Iterator[tuple[str, Check]]:
    project, classes, key = artifacts.project, artifacts.info.classes, model_key(role)
    described_by = key if role == TESTED else "baseline"
    if score := project.spec.task.sanity_check(described_by, test, classes or ()):
        yield "accuracy", score
    if role != TESTED and classes is not None and (order := class_order_check(test)):
        yield "classes", order
    if role == BASELINE and (unchanged := _drift_check(project, test, inputs, score)):
        yield "unchanged", unchanged
    if role not in (TESTED, BASELINE) and inputs[key] == inputs.get("model") != inputs.get("baseline"):
        reason = f"{project.models[role].name} is the tested model, and would excuse its own drop"
        yield "separate", Check(verdict="fail", reason=f"{reason}. A peer is a retrain of the baseline")


def _drift_check(project: Project, test: pd.DataFrame, inputs: Mapping[str, str], score: Check | None) -> Check | None:
    if (promotion := project.promotion) is None:
        return None
    if promotion.outcomes:
        return drift.drift_check(promotion.outcomes, test) if promotion.outcomes.task == project.task_digest else None
    then = promotion.verdict.checks.get("model:accuracy")
    if not (then and then.observed and score and promotion.verdict.inputs.get("data.test") == inputs["data.test"]):
        return None
    return drift.score_check(then.observed, score.observed or 0, higher_is_better="label_name" in test)
