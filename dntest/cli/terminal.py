"""Results as a terminal shows them."""

from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.table import Table as RichTable
from rich.text import Text

from dntest.core.console import echo, one_line, results_console
from dntest.evaluation.verdict import Verdict
from dntest.reports import findings, glossary, method_tables, slice_texts, tables
from dntest.reports.tables import Table
from dntest.tasks import Task

COLOURS = {"pass": "green", "fail": "red", "error": "red"}
UNDECIDED = "yellow"


def show_results(
    verdict: Verdict,
    metrics: tables.Metrics,
    folder: Path,
    steps: Sequence[findings.NextStep],
    remarks: Sequence[str] = (),
    task: Task | None = None,
) -> None:
    """Print the tables, and then the verdict, so that it is at the end of a CI log."""
    metrics = tables.as_gates_count(metrics)
    ranked = next(iter(metrics.get("prioritizers", {}).values()), ())
    pools = [pool for pool in ranked if pool not in metrics["suites"]]
    shown = [
        tables.suites(metrics),
        tables.classifier_metrics(metrics, task),
        *([] if verdict.worst_classes else [tables.classes(metrics)]),
        *(
            make(metrics)
            for make in (method_tables.searches, method_tables.coverage, method_tables.defences, method_tables.repairs)
        ),
        tables.prioritizers(metrics, only=("test", *pools)),
        tables.labelling(metrics),
        *(tables.validity(metrics, pool) for pool in metrics.get("validity", {})),
        tables.changes(metrics),
        tables.error_kinds(metrics),
        tables.worst_classes(verdict),
        tables.warnings(verdict),
        tables.gates(verdict),
        *([slice_texts.table(verdict.slices)] if verdict.slices else []),
    ]
    for table in shown:
        show_table(table)
    echo("")
    legends = [*glossary.legend(shown), slice_texts.legend(verdict.slices) if verdict.slices else ""]
    for text in filter(None, [*legends, tables.not_compared(metrics), *findings.limits(verdict, metrics)]):
        echo(one_line(text), "dim")

    headline, *lines = findings.summary_lines(verdict, metrics)
    echo(f"\n{headline}", f"bold {COLOURS.get(verdict.verdict, UNDECIDED)}")
    for line in (*lines, *remarks):
        echo(one_line(line))
    if steps:
        echo(one_line("Next: " + " ".join(step.text + f" `{step.command}`" * bool(step.command) for step in steps)))
    echo(f"Report: {folder / 'report.html'}")


def show_table(content: Table) -> None:
    if not content:
        return
    table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1))
    columns = content.columns
    if "Limits" in columns and results_console.width < 120:
        columns.remove("Limits")  # The findings name those that are not met.
    for column in columns:
        table.add_column(Text(column), justify="right" if content.is_numeric(column) else "left", overflow="fold")
    for row in content.rows:
        styles = {
            "Verdict": COLOURS.get(row.get("Verdict", ""), UNDECIDED),
            "State": "red" * (row.get("State") == "confirmed"),
        }
        table.add_row(*(Text(one_line(row.get(one, tables.NOTHING)), styles.get(one, "")) for one in columns))
    echo(f"\n{content.title}", "bold")
    results_console.print(table)
