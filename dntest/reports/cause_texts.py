"""The causes of a regression and the audit of the new training rows, in sentences and tables."""

from collections.abc import Iterator
from typing import get_args

from dntest.core.errors import format_list
from dntest.evaluation.causes.records import AuditedBatch, Cause, Causes, RowChange, RowCounts, TrainingDiff
from dntest.reports.tables import Table

KINDS = get_args(RowChange)


def sentences(causes: Causes, is_worse: bool) -> Iterator[str]:
    """Yield what belongs on the first screen. Causes are told only if the model `is_worse`."""
    confirmed = [cause for cause in causes.causes if cause.confirmed and is_worse]
    yield from (
        f"Cause: {cause.name}. {evidence(cause)}" if cause.rows else f"Cause: {evidence(cause)}" for cause in confirmed
    )
    if is_worse and not confirmed and (facts := list(_what_changed(causes))):
        yield f"No cause is confirmed. {' '.join(facts)}"
    is_told = any(cause.kind == "added" for cause in confirmed)
    for batch in (batch for batch in causes.wrong_labels if batch.swapped or not is_told):
        yield f"Wrong labels are likely among the {batch.name}. {audited(batch)}"


def evidence(cause: Cause) -> str:
    if cause.kind == "preprocessing":
        return (
            f"the model is not fed as it was trained. With {cause.name}, it gets {cause.mended:.1%} on "
            f"{cause.affected:,} test cases. Now it gets {cause.tested:.1%}, and the baseline {cause.baseline:.1%}."
        )
    if cause.affected is None:
        return ""
    reads = ""
    if cause.is_contradicted:
        mostly = f", mostly {cause.read_as}" * bool(cause.read_as)
        reads = f"The baseline reads {cause.contradicted:.0%} of them as another class{mostly}. "
    change = f"accuracy went from {cause.baseline:.1%} to {cause.tested:.1%}"
    return f"{reads}On the {cause.affected:,} test cases that are most like them, {change}."


def audited(batch: AuditedBatch) -> str:
    swapped = f" It reads {' and '.join(batch.swapped)} as each other." if batch.swapped else ""
    rates = f"{batch.contradicted:.0%} of them, and {batch.expected:.0%} of such test cases"
    return f"The baseline contradicts {rates}.{swapped}"


def notes(causes: Causes, is_worse: bool) -> Iterator[str]:
    for batch in (batch for batch in causes.audit or () if batch.finding == "new_or_hard"):
        yield f"The {batch.name} are new or hard, and nothing shows their labels to be wrong. {audited(batch)}"
    if causes.missing and is_worse:
        yield f"The training data was not searched for a cause: {causes.missing}."


def _what_changed(causes: Causes) -> Iterator[str]:
    if diff := causes.training_data:
        yield f"{changed_rows(diff)}{', and no such change was shown to explain the drop' * bool(diff.total)}."
    if recipe := [cause.name for cause in causes.causes if cause.kind in ("parameter", "code")]:
        yield f"DVC saw a change in {format_list(recipe, limit=6, separator='; ')}."
    yield from (f"Also, {cause.name}." for cause in causes.causes if cause.kind == "test_data")


def changed_rows(diff: TrainingDiff) -> str:
    counts = [f"{count:,} {kind}" for kind in KINDS if (count := getattr(diff, kind))]
    again = f" ({diff.saved_again:,} rows were only saved again)" * bool(diff.saved_again)
    if not counts:
        return f"The training data is the same as the baseline's{again}"
    return f"The training data has {diff.after:,} rows, with {format_list(counts)} since the baseline{again}"


def diff_tables(diff: TrainingDiff) -> list[Table]:
    def table(title: str, counts: dict[str, RowCounts]) -> Table:
        cells = [
            {title: value, **{kind.title(): f"{getattr(own, kind):,}" for kind in KINDS}}
            for value, own in counts.items()
        ]
        return Table(f"Changed rows by {title}", cells)

    return [table(title, counts) for title, counts in [("class", diff.by_class), *diff.by_column.items()] if counts]
