"""The last step: the metrics, the verdict, and the reports on them. It succeeds whatever the verdict."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dntest import __version__
from dntest.core.errors import DntestError
from dntest.core.files import write_text
from dntest.core.git import git
from dntest.data.metadata import GROUP, PREFIX, matches
from dntest.data.privacy import Disclosure
from dntest.evaluation.case_table import CaseTable
from dntest.evaluation.cases import worst_classes, worst_structure_classes
from dntest.evaluation.gate_config import Gate
from dntest.evaluation.gates import References, evaluate_gate
from dntest.evaluation.label_doubt import doubted
from dntest.evaluation.label_views import AS_LABELLED, WITHOUT_CORRECTIONS, WITHOUT_DOUBTED, corrected, label_views
from dntest.evaluation.metrics import COVERAGE
from dntest.evaluation.slice_records import SearchResult, Slices
from dntest.evaluation.slices.search import MAX_SLICES
from dntest.evaluation.suite_results import SuiteResults
from dntest.evaluation.verdict import ClassChange, GateResult, LabelReview, Overall, Verdict, are_one_file, overall
from dntest.pipeline import provenance
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.digests import digest_value
from dntest.pipeline.project import ANCHOR, BASELINE, TESTED, Project
from dntest.pipeline.results import METRICS, SLICES, SUMMARY, VERDICT
from dntest.pipeline.steps.caveats import WITHHELD_FILES, label_notes, new_class_notes, notes
from dntest.pipeline.steps.cover import FOR_GATES, GateCoverage
from dntest.pipeline.steps.defend import DEFENCE_SCORES
from dntest.pipeline.steps.result_checks import all_checks, left_out, metric_checks, usable_roles
from dntest.pipeline.steps.slice import Searches
from dntest.pipeline.steps.suite_results import suite_results
from dntest.pipeline.steps.summary import compute_metrics
from dntest.pipeline.steps.tabulate import CASES, case_table
from dntest.reports import html, junit, markdown, plots
from dntest.reports.data import Explanations, ReportData
from dntest.tasks.classification_metrics import MAX_RANKED_CLASSES


def report(project: Project, folder: Path) -> None:
    chain = provenance.chain(project)
    inputs = provenance.tested_inputs(chain)
    artifacts, spec = Artifacts(project), project.spec
    cases = case_table(project)
    metrics = compute_metrics(artifacts, cases)
    checks = all_checks(artifacts, cases, inputs)
    checks |= metric_checks(artifacts, metrics)
    disclosure = artifacts.disclosure(_real_cases(artifacts, cases))
    names_files = spec.report.pictures and artifacts.may_name_files(disclosure)
    roles, earlier_peers = usable_roles(project, checks), project.has_earlier_peers(inputs)
    searches, by_view = Searches.of(project), defaultdict[str, dict[str, GateResult]](dict)
    for suite in dict.fromkeys(["test", *(gate.suite for gate in spec.gates.values())]):
        gates = {name: gate for name, gate in spec.gates.items() if gate.suite == suite}
        for view, table in label_views(cases.for_metrics(suite, project.models)):
            by_view[view] |= _gates(
                artifacts, gates, table, metrics, roles, earlier_peers, searches.views.get(view, {}), disclosure
            )
    del table
    as_labelled = by_view.pop(AS_LABELLED)
    results = {name: as_labelled[name] for name in spec.gates}
    verdicts = {view: overall(results | own, checks) for view, own in by_view.items()}
    labels = _label_review(cases.for_metrics("test", project.models), verdicts) if verdicts else None
    withheld = [WITHHELD_FILES] if not names_files and any(check.files for check in checks.values()) else []
    if not names_files:
        checks = {name: check.model_copy(update={"files": []}) for name, check in checks.items()}
    main = spec.task.main_metric if artifacts.info.structure_classes else "accuracy"
    verdict = Verdict(
        verdict=overall(results, checks),
        gates=results,
        checks=checks,
        inputs=inputs,
        metrics=digest_value(metrics),
        dntest=__version__,
        worst_classes=_worst_classes(cases, metrics, main),
        slices=[one.summary for one in searches.slices[:MAX_SLICES]] if spec.slices else None,
        labels=labels,
        class_accuracy={name: one[main] for name, one in metrics.get("classes", {}).get("test", {}).items()} or None,
        class_metric=None if main == "accuracy" else main,
        same_file_run_otherwise=(are_one_file(inputs) and not project.runs_as_tested(BASELINE)) or None,
        notes=[
            *withheld,
            *new_class_notes(artifacts, metrics, main),
            *notes(project, inputs, results, metrics),
            *label_notes(labels, overall(results, checks)),
        ],
        provenance=chain,
    )
    explained = project.stage_folder("explain")
    run = ReportData(
        name=project.path.as_posix(),
        spec=spec,
        info=artifacts.info,
        verdict=verdict,
        metrics=metrics,
        cases=cases,
        suite=cache(artifacts.suite),
        outputs={name: artifacts.outputs(name) for name in spec.suites},
        tasks={role: artifacts.task(role) for role in project.models},
        baseline_outputs={name: artifacts.outputs(name, BASELINE) for name in metrics.get("changes", ())},
        slices=searches.slices,
        disclosure=disclosure,
        names_files=names_files,
        explanations=Explanations.read(explained / "explanations.json") if spec.explainers else Explanations(),
        maps={name: dict(np.load(explained / f"{name}.npz")) for name in spec.explainers},
        defended=pd.read_parquet(project.stage_folder("defend") / DEFENCE_SCORES) if spec.defences else None,
        commit=(git("rev-parse", "--short=7", "HEAD") or "").strip() or None,
    )
    cases.copy(folder / CASES, (TESTED, BASELINE), version=1)
    write_text(folder / METRICS, json.dumps(metrics, indent=2, allow_nan=False) + "\n")
    if spec.slices:
        Slices(slices=searches.slices).write(folder / SLICES)
    verdict.write(folder / VERDICT)
    write_text(folder / SUMMARY, markdown.summary(run.name, verdict, metrics))
    write_text(
        folder / "junit.xml", junit.document(run.name, verdict, verdict.stops_the_pipeline(spec.on_inconclusive))
    )
    plots.write(run, folder / "plots")
    write_text(folder / "report.html", html.page(run, folder / "plots"))


def _real_cases(artifacts: Artifacts, cases: CaseTable) -> pd.DataFrame:
    """Return the metadata and the group of the user's own inputs. Generated cases only repeat them."""
    columns = [GROUP, *(name for name in cases.columns if name.startswith(PREFIX))]
    return cases.read(["test", *artifacts.spec.collected_suites], columns=columns)


def _worst_classes(cases: CaseTable, metrics: dict[str, Any], metric: str) -> list[ClassChange]:
    if "changes" not in metrics:
        return []
    # Cases that were labelled because they looked like errors say nothing about their class.
    ranked = [suite for suite, found in metrics.get("labelling", {}).items() if "ranked_picks" in found]
    return (
        worst_classes(cases, [suite for suite in metrics["changes"] if suite not in ranked])
        if "label_name" in cases.columns
        else worst_structure_classes(metrics, metric)
    )


def _label_review(cases: pd.DataFrame, verdicts: dict[str, Overall]) -> LabelReview:
    """Return the counts of doubted and corrected labels, given the verdict in each view that leaves them aside."""
    return LabelReview(
        doubted=cases["case"][doubted(cases)].nunique(),
        without_doubted=verdicts.get(WITHOUT_DOUBTED),
        corrected=cases["case"][corrected(cases)].nunique(),
        without_corrections=verdicts.get(WITHOUT_CORRECTIONS),
    )


def _gates(
    artifacts: Artifacts,
    gates: dict[str, Gate],
    cases: pd.DataFrame,
    metrics: dict[str, Any],
    roles: list[str],
    earlier_peers: bool,
    searches: dict[str, SearchResult],
    disclosure: Disclosure,
) -> dict[str, GateResult]:
    project, spec = artifacts.project, artifacts.spec
    results = {}

    @lru_cache(maxsize=1)
    def by_role(suite: str) -> dict[str, SuiteResults]:
        return {role: suite_results(artifacts, cases, suite, role, spec.model_independent_filters) for role in roles}

    for name, gate in gates.items():
        models, missing = by_role(gate.suite), left_out(project, gate.suite)
        if gate.metric not in models[TESTED].metrics:
            raise DntestError(
                f"gates.{name}.metric: `{gate.metric}` is undefined for this number of classes. `top5_accuracy` needs "
                f"more than 5. Beyond {MAX_RANKED_CLASSES}, `auroc` and `average_precision` need `task.positive`."
            )
        with suppress(DntestError):  # The gate reports a column that is unknown.
            missing = missing[matches(missing, gate.where)]
        tested = replace(models[TESTED], left_out=len(missing))
        if spec.coverage:
            gated = GateCoverage.read(project.stage_folder("cover") / FOR_GATES).suites[gate.suite]
            views = zip(COVERAGE, (gated, metrics["suites"][gate.suite]["coverage_all"]), strict=True)
            tested = replace(tested, coverage={f"{view}.{one}": found[one] for view, found in views for one in found})
        peers = {project.models[role].name: models[role] for role in project.peers if role in models}
        references = References(
            models.get(BASELINE), peers, earlier_peers, models.get(ANCHOR), searches.get(name), disclosure
        )
        gate = gate.model_copy(update={"anchor_max_drop": spec.anchor_limit(gate)})
        classes = artifacts.info.class_names if tested.metrics[gate.metric].support else artifacts.info.classes
        results[name] = evaluate_gate(gate, tested, references, classes or [])
    return results
