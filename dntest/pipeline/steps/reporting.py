"""The last step: the metrics, the verdict, and the reports on them. It succeeds whatever the verdict."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dntest import __version__
from dntest.data.expectations import Check, Checks
from dntest.errors import listing
from dntest.evaluation import gates
from dntest.evaluation.chance import chance_check
from dntest.evaluation.metrics import Outcomes
from dntest.evaluation.ranking import apfd, apfd_ceiling, errors_in_order
from dntest.evaluation.selection import changes, of_model, worst_classes
from dntest.evaluation.verdict import GateResult, Verdict, is_self_comparison, overall
from dntest.generators.base import Generator, MinimalAttack
from dntest.pipeline import graph
from dntest.pipeline.digests import digest_value
from dntest.pipeline.project import BASELINE, TESTED, Project, model_key
from dntest.pipeline.receipts import tested_inputs
from dntest.pipeline.results import METRICS, SUMMARY, VERDICT
from dntest.pipeline.steps.scoring import Members
from dntest.pipeline.steps.tabulating import Calibrations, sources_file
from dntest.pipeline.workspace import Workspace
from dntest.records import write_text
from dntest.reports import html, junit, markdown, plots
from dntest.reports.run import Explanations, Run


def report(project: Project, folder: Path) -> None:
    inputs = tested_inputs(project, graph.steps(project))
    workspace, spec = Workspace(project), project.spec
    every_model = pd.read_parquet(project.stage_folder("tabulate") / "cases.parquet")
    cases = every_model[every_model["model"].isin([TESTED, BASELINE])].reset_index(drop=True)
    cases.attrs["version"] = 1

    metrics = _metrics(project, cases)
    results = _gates(workspace, every_model)
    checks = _checks(workspace, cases)
    by_class = "changes" in metrics and spec.task.has_classes
    verdict = Verdict(
        verdict=overall(results, checks),
        gates=results,
        checks=checks,
        inputs=inputs,
        metrics=digest_value(metrics),
        dntest=__version__,
        worst_classes=worst_classes(cases, [*metrics["changes"]]) if by_class else [],
        notes=_notes(project, inputs, results),
    )
    explained = project.stage_folder("explain")
    run = Run(
        name=project.path.as_posix(),
        spec=spec,
        layout=workspace.layout,
        verdict=verdict,
        metrics=metrics,
        cases=cases,
        suites={name: workspace.suite(name) for name in spec.suites},
        explanations=Explanations.read(explained / "explanations.json") if spec.explainers else Explanations(),
        maps={name: dict(np.load(explained / f"{name}.npz")) for name in spec.explainers},
    )
    cases.to_parquet(folder / "cases.parquet", index=False)
    write_text(folder / METRICS, json.dumps(metrics, indent=2, allow_nan=False) + "\n")
    verdict.write(folder / VERDICT)
    write_text(folder / SUMMARY, markdown.summary(run.name, verdict, metrics))
    write_text(folder / "junit.xml", junit.document(run.name, verdict, spec.on_inconclusive == "fail"))
    plots.write(run, folder / "plots")
    write_text(folder / "report.html", html.page(run, folder / "plots"))


def _outcomes(project: Project, cases: pd.DataFrame, suite: str, role: str, filters: list[str]) -> Outcomes:
    rows = cases[(cases["suite"] == suite) & (cases["model"] == role)]
    generator, table = (
        project.spec.generators.get(suite),
        project.stage_folder("tabulate") / sources_file(suite, role),
    )
    return Outcomes(
        cases=rows,
        kept=rows[[f"filter.{name}.kept" for name in filters]].all(axis=1).to_numpy(dtype=bool),
        metrics=project.spec.metrics(suite),
        sources=pd.read_parquet(table) if isinstance(generator, Generator) else None,
        farthest=generator.epsilon if isinstance(generator, MinimalAttack) else None,
    )


def _metrics(project: Project, cases: pd.DataFrame) -> dict[str, Any]:
    spec = project.spec

    def suites(role: str) -> dict[str, dict[str, float]]:
        return {suite: _outcomes(project, cases, suite, role, [*spec.filters]).figures() for suite in spec.suites}

    metrics: dict[str, Any] = {"version": 1, "suites": suites(TESTED)}
    if BASELINE in project.models:
        metrics["baseline"] = {"suites": suites(BASELINE)}
        changed = changes(cases)
        metrics["changes"] = {
            suite: {"broken": int(errors.sum()), "fixed": int((~errors).sum())}
            for suite in spec.suites
            if suite == "test" or not spec.generators[suite].reads_model
            for errors in [changed["error"][changed["suite"] == suite]]
        }
    calibrations = Calibrations.read(project.stage_folder("tabulate") / "calibrations.json").filters
    metrics["filters"] = {name: one.model_dump(exclude_none=True) for name, one in calibrations.items()}
    if spec.uncertainty.committees:
        members = Members.read(project.stage_folder("prioritize") / "members.json").accuracy
        metrics["uncertainty"] = {
            name: {f"member_{number}": {"accuracy": one} for number, one in enumerate(accuracies, start=1)}
            for name, accuracies in members.items()
        }
    tested = of_model(cases, TESTED)
    metrics["prioritizers"] = {
        name: {
            pool: {"apfd": apfd(errors), "ceiling": apfd_ceiling(errors)}
            for pool, pooled in spec.pools.items()
            if (errors := errors_in_order(tested, name, pooled)).any()
        }
        for name in spec.prioritizers
    }
    return {key: value for key, value in metrics.items() if value}


def _gates(workspace: Workspace, cases: pd.DataFrame) -> dict[str, GateResult]:
    project = workspace.project
    # A filter that reads the model drops just what that model handles worst, and would flatter it.
    fair = [name for name, method in project.spec.filters.items() if not method.reads_model]
    results = {}
    for name, gate in project.spec.gates.items():
        tested, *others = (_outcomes(project, cases, gate.suite, role, fair) for role in project.models)
        results[name] = gates.judge(gate, tested, others[0] if others else None, others[1:], workspace.layout.name)
    return results


def _checks(workspace: Workspace, cases: pd.DataFrame) -> dict[str, Check]:
    project, classes = workspace.project, workspace.layout.classes
    checks: dict[str, Check] = {}
    for step in ("check", "preflight"):
        checks |= Checks.read(project.stage_folder(step) / "checks.json").checks
    for name, generator in project.spec.generators.items():
        if not isinstance(generator, Generator):
            files = pd.read_parquet(graph.suite_folder(project, name, TESTED) / "left_out.parquet")["file"].tolist()
            if files:
                reason = f"{len(files)} inputs are unreadable or hold NaN, and were left out"
                checks[f"{name}:left_out"] = Check(verdict="warn", reason=reason, files=files[:100])
    if classes is not None:
        for role, test in cases[cases["suite"] == "test"].groupby("model", sort=False):
            checks[f"{model_key(role)}:accuracy"] = chance_check(model_key(role), test, len(classes))
    return checks


def _notes(project: Project, inputs: dict[str, str], results: dict[str, GateResult]) -> list[str]:
    notes = []
    if any(gate.only_a_class_dropped and gate.allowance is None for gate in results.values()):
        notes.append(
            "A single class can move by points with the training seed alone. `baseline.peers` allows for that."
        )
    if reading := [name for name, method in project.spec.filters.items() if method.reads_model]:
        notes.append(f"Filters that read the model ({listing(reading)}) shape the metrics and rankings, but no gate.")
    if is_self_comparison(inputs):
        notes.append("The tested model is the baseline itself.")
    if project.spec.model.path is None:
        notes.append("The model has no `path`, so DVC sees a change to its code but not to its weights.")
    return notes
