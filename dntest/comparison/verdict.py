"""From the table of cases to a `Result`: the metrics, the checks, the gates and the verdict."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import pandas as pd

from dntest import __version__
from dntest.comparison.causes import Suspects, all_causes, training_checks
from dntest.comparison.checks import metric_checks, narrowed_gate_checks, prediction_checks, usable_roles
from dntest.comparison.experiment import BASELINE, TESTED, Experiment
from dntest.comparison.metrics import compute_metrics
from dntest.comparison.notes import WITHHELD_FILES, label_notes, new_class_notes, notes
from dntest.comparison.result import Result
from dntest.comparison.slices import Searches
from dntest.comparison.suite_results import references_of, suite_results
from dntest.comparison.unlabelled import differing, disagreements_of, lacks_labels, surveys
from dntest.core.digests import digest_value
from dntest.core.errors import DntestError
from dntest.data.check_config import Check
from dntest.data.label_files import DECIDING
from dntest.data.metadata import GROUP, PREFIX, matches
from dntest.data.privacy import Disclosure
from dntest.evaluation.case_table import CaseTable
from dntest.evaluation.cases import worst_classes, worst_structure_classes
from dntest.evaluation.causes.records import Causes
from dntest.evaluation.few_labels.disagreements import Disagreements
from dntest.evaluation.gates import Unlabelled, evaluate_gate
from dntest.evaluation.label_doubt import doubted
from dntest.evaluation.label_views import AS_LABELLED, WITHOUT_CORRECTIONS, WITHOUT_DOUBTED, corrected, label_views
from dntest.evaluation.metrics import COVERAGE
from dntest.evaluation.slices.search import MAX_SLICES
from dntest.evaluation.verdict_records import (
    ClassChange,
    GateResult,
    LabelReview,
    Overall,
    StepProvenance,
    Verdict,
    are_one_file,
    overall,
)
from dntest.reports.data import Illustrations, ReportData
from dntest.tasks.classification_metrics import MAX_RANKED_CLASSES


@dataclass(frozen=True)
class Observations:
    """What was found before the judging, or beside it. A comparison needs none of it."""

    checks: Mapping[str, Check] = field(default_factory=dict)
    """The checks on the data and on the models."""
    notes: Sequence[str] = ()
    columns_in_file_names: Sequence[str] = ()
    """The columns of metadata whose values can be read from the paths of the user's files."""
    searches: Searches = field(default_factory=Searches)
    metrics: Sequence[Mapping[str, Any]] = ()
    """The parts of `metrics.json` that methods measured themselves."""
    coverage: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """By suite and criterion, the coverage of the cases that gates count."""
    illustrations: Illustrations = field(default_factory=Illustrations)
    suspects: Suspects = field(default_factory=Suspects)
    properties: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """The properties of the inputs of each suite that may lack labels."""
    structures: pd.DataFrame | None = None
    """The targets and predictions that `tabulate` returned."""


@dataclass(frozen=True)
class Origin:
    """The spec file and the pipeline from which a comparison comes, if there are any."""

    spec: str | None = None
    commit: str | None = None
    provenance: dict[str, StepProvenance] | None = None


def judge(experiment: Experiment, cases: CaseTable, observed: Observations, origin: Origin | None = None) -> Result:
    spec, origin, slices = experiment.spec, origin or Origin(), observed.searches.slices
    metrics = compute_metrics(experiment, cases, observed.metrics)
    checks = prediction_checks(experiment, cases, observed.checks) | metric_checks(experiment, metrics)
    causes = all_causes(experiment, observed.suspects, checks)
    checks |= training_checks(experiment, causes)
    # Generated cases only repeat the metadata of the user's own inputs.
    columns = [GROUP, *(name for name in cases.columns if name.startswith(PREFIX))]
    disclosure = Disclosure.of(
        cases.read(["test", *spec.collected_suites], columns=columns), spec.data, spec.sliced_columns
    )
    names_files = spec.report.pictures and all(map(disclosure.shows_column, observed.columns_in_file_names))

    gates, by_view = (
        _Gates(experiment, cases, observed, metrics, disclosure, usable_roles(experiment, checks)),
        defaultdict[str, dict[str, GateResult]](dict),
    )
    for suite in dict.fromkeys(["test", *(gate.suite for gate in spec.gates.values())]):
        for view, rows in label_views(cases.for_metrics(suite, experiment.models)):
            by_view[view] |= gates.on(suite, view, rows)
    del rows
    as_labelled = by_view.pop(AS_LABELLED)
    results = {name: as_labelled[name] for name in spec.gates}
    checks |= narrowed_gate_checks(experiment, results)
    verdicts = {view: overall(results | own, checks) for view, own in by_view.items()}
    labels = _label_review(cases.for_metrics("test", experiment.models), verdicts) if verdicts else None

    withheld = []
    if not names_files and any(check.files for check in checks.values()):
        withheld = [WITHHELD_FILES]
        checks = {name: check.model_copy(update={"files": []}) for name, check in checks.items()}
    main = spec.task.main_metric if experiment.info.structure_classes else "accuracy"
    verdict = Verdict(
        verdict=overall(results, checks),
        gates=results,
        checks=checks,
        inputs=experiment.digests,
        metrics=digest_value(metrics),
        dntest=__version__,
        worst_classes=_worst_classes(cases, metrics, main),
        slices=[found.summary for found in slices[:MAX_SLICES]] if spec.slices else None,
        causes=None if causes == Causes() else causes.summary,
        unlabelled=dict(surveys(experiment, cases, observed.properties, disclosure)) or None,
        labels=labels,
        class_accuracy={name: own[main] for name, own in metrics.get("classes", {}).get("test", {}).items()} or None,
        class_metric=None if main == "accuracy" else main,
        same_file_run_otherwise=(are_one_file(experiment.digests) and not experiment.is_self_comparison) or None,
        notes=[
            *withheld,
            *new_class_notes(experiment, metrics, main),
            *observed.notes,
            *notes(experiment, results, metrics),
            *label_notes(labels, overall(results, checks), bool(origin.spec)),
        ],
        provenance=origin.provenance,
    )
    report = ReportData(
        spec_path=origin.spec,
        spec=spec,
        info=experiment.info,
        verdict=verdict,
        metrics=metrics,
        cases=cases,
        structures=observed.structures,
        suite=cache(experiment.suite),
        outputs={name: experiment.predictions(name, TESTED).outputs for name in spec.suites},
        tasks={role: experiment.task(role) for role in experiment.models},
        baseline_outputs={name: experiment.predictions(name, BASELINE).outputs for name in metrics.get("changes", ())},
        slices=slices,
        causes=causes,
        training_rows=observed.suspects.rows,
        training_data=partial(experiment.split, "train"),
        disclosure=disclosure,
        names_files=names_files,
        illustrations=observed.illustrations,
        differing=partial(differing, experiment, exactly=False),
        past_gates=experiment.past_gates,
        commit=origin.commit,
    )
    return Result.of(report, gates.disagreements)


def _worst_classes(cases: CaseTable, metrics: dict[str, Any], metric: str) -> list[ClassChange]:
    if "changes" not in metrics:
        return []
    # Cases that were labelled because they looked like errors say nothing about their class.
    picks = cases.read(columns=["suite", "pick"]).reindex(columns=["suite", "pick"])
    ranked = set(picks["suite"][picks["pick"].isin(("ranked", DECIDING))])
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


@dataclass(frozen=True)
class _Gates:
    experiment: Experiment
    cases: CaseTable
    observed: Observations
    metrics: Mapping[str, Any]
    disclosure: Disclosure
    roles: Sequence[str]
    """The models that gates may read."""

    def on(self, suite: str, view: str, rows: pd.DataFrame) -> dict[str, GateResult]:
        """Evaluate the gates of a suite, on its rows under one view of the labels."""
        experiment, spec, results = self.experiment, self.experiment.spec, {}
        filters = spec.model_independent_filters
        models = {role: suite_results(experiment, self.cases, rows, suite, role, filters) for role in self.roles}
        references, is_pool = references_of(experiment, models), lacks_labels(experiment, self.cases, suite)
        for name, gate in ((name, gate) for name, gate in spec.gates.items() if gate.suite == suite):
            for role in (role for role in models if gate.metric not in models[role].metrics):
                raise DntestError(f"gates.{name}.metric: `{gate.metric}` {self._why_undefined(role)}")
            left_out = experiment.left_out.get(suite, pd.DataFrame())
            with suppress(DntestError):  # The gate reports a column that is unknown.
                left_out = left_out[matches(left_out, gate.where)]
            tested = replace(models[TESTED], left_out=len(left_out), coverage=self._coverage(suite))
            slices = self.observed.searches.views.get(view, {}).get(name)
            unlabelled = Unlabelled(partial(self.disagreements, name), bool(gate.sampled_limits)) if is_pool else None
            gate = gate.model_copy(update={"anchor_max_drop": spec.anchor_limit(gate)})
            classes = experiment.info.class_names if tested.metrics[gate.metric].support else experiment.info.classes
            results[name] = evaluate_gate(gate, tested, references, classes or [], slices, self.disclosure, unlabelled)
        return results

    def disagreements(self, gate: str) -> Disagreements | None:
        return disagreements_of(self.experiment, self.cases, self.experiment.spec.gates[gate])

    def _why_undefined(self, role: str) -> str:
        if not (model := self.experiment.models[role]).has_scores:
            return f"needs a score for each class, and {model.settings.name} holds only predicted classes."
        return (
            "is undefined for this number of classes. `top5_accuracy` needs more than 5. "
            f"Beyond {MAX_RANKED_CLASSES}, `auroc` and `average_precision` need `task.positive`."
        )

    def _coverage(self, suite: str) -> dict[str, float]:
        views = self.observed.coverage.get(suite, {}), self.metrics["suites"][suite].get("coverage_all", {})
        return {f"{view}.{name}": values[name] for view, values in zip(COVERAGE, views, strict=True) for name in values}
