"""The last step: the metrics, the verdict, and the reports on them. It succeeds whatever the verdict."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dntest import __version__
from dntest.evaluation import gates
from dntest.evaluation.sampling import randomly_labelled
from dntest.evaluation.selection import worst_classes
from dntest.evaluation.settings import COVERAGE
from dntest.evaluation.verdict import GateResult, Verdict, overall
from dntest.files import write_text
from dntest.pipeline import provenance
from dntest.pipeline.digests import digest_value
from dntest.pipeline.notes import notes
from dntest.pipeline.project import BASELINE, TESTED, Project
from dntest.pipeline.results import METRICS, SUMMARY, VERDICT
from dntest.pipeline.steps.covering import FOR_GATES, GateCoverage
from dntest.pipeline.steps.defending import SHOWN
from dntest.pipeline.steps.measuring import measure, outcomes
from dntest.pipeline.steps.verifying import all_checks, left_out, sound_roles
from dntest.pipeline.workspace import Workspace
from dntest.reports import html, junit, markdown, plots
from dntest.reports.run import Explanations, Run


def report(project: Project, folder: Path) -> None:
    chain = provenance.chain(project)
    inputs = provenance.tested_inputs(chain)
    workspace, spec = Workspace(project), project.spec
    every_model = pd.read_parquet(project.stage_folder("tabulate") / "cases.parquet")
    cases = every_model[every_model["model"].isin([TESTED, BASELINE])].reset_index(drop=True)
    cases.attrs["version"] = 1

    metrics = measure(project, cases)
    checks = all_checks(workspace, every_model, inputs)
    roles = sound_roles(project, checks)
    results = _gates(workspace, randomly_labelled(every_model), metrics, roles, project.has_earlier_peers(inputs))
    if not spec.report.pictures:  # A file's name can be as private as its content.
        checks = {name: check.model_copy(update={"files": []}) for name, check in checks.items()}
    by_class = "changes" in metrics and spec.task.has_classes
    verdict = Verdict(
        verdict=overall(results, checks),
        gates=results,
        checks=checks,
        inputs=inputs,
        metrics=digest_value(metrics),
        dntest=__version__,
        worst_classes=worst_classes(cases, [*metrics["changes"]]) if by_class else [],
        notes=list(notes(project, inputs, results, metrics)),
        provenance=chain,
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
        defended=pd.read_parquet(project.stage_folder("defend") / SHOWN) if spec.defences else None,
    )
    cases.to_parquet(folder / "cases.parquet", index=False)
    write_text(folder / METRICS, json.dumps(metrics, indent=2, allow_nan=False) + "\n")
    verdict.write(folder / VERDICT)
    write_text(folder / SUMMARY, markdown.summary(run.name, verdict, metrics))
    write_text(folder / "junit.xml", junit.document(run.name, verdict, spec.on_inconclusive == "fail"))
    plots.write(run, folder / "plots")
    write_text(folder / "report.html", html.page(run, folder / "plots"))


def _gates(
    workspace: Workspace, cases: pd.DataFrame, metrics: dict[str, Any], roles: list[str], earlier_peers: bool
) -> dict[str, GateResult]:
    project, spec = workspace.project, workspace.spec
    results = {}
    for name, gate in spec.gates.items():
        tested, *others = (outcomes(project, cases, gate.suite, role, spec.fair_filters) for role in roles)
        tested = replace(tested, left_out=len(left_out(project, gate.suite)))
        if spec.coverage:
            fair = GateCoverage.read(project.stage_folder("cover") / FOR_GATES).suites[gate.suite]
            views = zip(COVERAGE, (fair, metrics["suites"][gate.suite]["coverage_all"]), strict=True)
            tested = replace(tested, coverage={f"{view}.{one}": found[one] for view, found in views for one in found})
        baseline, peers = next(iter(others), None), others[1:]
        results[name] = gates.judge(gate, tested, baseline, peers, workspace.layout.classes or [], earlier_peers)
    return results
