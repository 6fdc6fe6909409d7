"""The metrics that every task has. `SuiteResults.statistics` computes them.

A metric of one task, such as a classifier's F1, belongs in that task's `define_metrics` instead.
"""

from dntest.tasks.metrics import Metric, mean, median, total

METRICS = {
    "sources": Metric("Number of inputs that the cases were made from."),
    "cases": Metric("Number of cases in the suite."),
    "labelled": Metric("Number of cases that have a label."),
    "kept": Metric("Number of cases that no filter dropped."),
    "errors": Metric("Number of kept cases that the model gets wrong.", total, higher_is_better=False),
    "accuracy": Metric("Fraction of the kept, labelled cases that the model gets right.", mean, is_fraction=True),
    "accuracy_all": Metric("Accuracy over all labelled cases, ignoring the filters.", mean, is_fraction=True),
    "robustness": Metric("Fraction of the judged sources that have no error.", mean, is_fraction=True),
    "robustness_all": Metric("Robustness over all cases, ignoring the filters.", mean, is_fraction=True),
    "median_distance": Metric("Median distance to a source's nearest error (`carlini_wagner`, `deepfool`).", median),
    "agreement": Metric(
        "Fraction of the kept cases, labelled or not, on which both models predict the same class.",
        mean,
        is_fraction=True,
    ),
    "negative_flip_rate": Metric(
        "Fraction of the kept, labelled cases that the baseline gets right and the tested model wrong.",
        mean,
        higher_is_better=False,
        is_fraction=True,
    ),
}
"""The metrics of every task. `Task.define_metrics` adds to them."""
AGAINST_BASELINE = ("agreement", "negative_flip_rate")
"""The metrics that need the baseline's answers on the same cases."""
COVERAGE = ("coverage", "coverage_all")
"""Prefixes of the coverage metrics. Each is followed by a criterion's name, as in `coverage.sections`."""


def is_fraction(metric: str) -> bool:
    return metric in METRICS and METRICS[metric].is_fraction


def subject_of(suite: str, metric: str, where: str | None) -> str:
    return f"{suite} {metric}" + (f" where {where}" if where else "")
