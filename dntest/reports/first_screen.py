"""What the report's first screen adds to the findings, so that each of its parts leads to cases."""

from dntest.evaluation.causes.records import Cause
from dntest.reports import findings
from dntest.reports.data import ReportData
from dntest.reports.findings import Finding
from dntest.reports.tables import Metrics


def points(run: ReportData, metrics: Metrics) -> list[Finding]:
    """Return the findings, with the class that lost most if none leads to it.

    A failure needs that only where a case holds several classes, since it can then lose one and be no error.
    """
    verdict, found = run.verdict, findings.findings(run.verdict, metrics)
    worst = min(verdict.worst_classes, key=lambda one: one.suite != "test", default=None)
    is_needed = verdict.verdict == "inconclusive" or (verdict.verdict == "fail" and verdict.class_metric)
    if worst and is_needed and all(("class", worst.name) not in one.view for one in found):
        later = (i for i, one in enumerate(found) if one.view and "slice" not in dict(one.view))
        place = next(later, len(found)) if verdict.verdict == "fail" else 0
        found.insert(place, findings.class_that_lost_most(verdict, worst))
    if (cause := leading_cause(run)) and all(cause.name not in one.text for one in found):
        found.append(Finding(f"Cause: {cause.name}."))
    return found


def leading_cause(run: ReportData) -> Cause | None:
    """Return the likeliest cause, if it is confirmed and the model does not pass."""
    return next((cause for cause in run.causes.causes[:1] if cause.confirmed and run.verdict.verdict != "pass"), None)
