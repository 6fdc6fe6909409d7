"""Results as a terminal shows them."""

from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.table import Table as RichTable
from rich.text import Text

from dntest.core.console import echo, one_line, results_console, shows_details
from dntest.evaluation.verdict_records import Verdict
from dntest.reports import findings, glossary, method_tables, slice_texts, tables
from dntest.reports.next_steps import NextStep
from dntest.reports.tables import Table
from dntest.tasks import Task

COLOURS = {"pass": "green", "fail": "red", "error": "red"}
UNDECIDED = "yellow"


def show_results(
    verdict: Verdict,
    metrics: tables.Metrics,
    folder: Path,
    steps: Sequence[NextStep],
    remarks: Sequence[str] = (),
    task: Task | None = None,
) -> None:
    """Print the verdict in a few lines. With the details, the tables come first, so that it ends a CI log."""
    metrics = tables.as_gates_count(metrics)
    if shows_details():
        _show_details(verdict, metrics, task)
        (headline, *lines), asides, left_out = findings.summary_lines(verdict, metrics), list[str](), 0
    else:
        lines, asides, left_out = findings.in_brief(verdict, metrics)
        headline, lines = findings.headline(verdict), [f"- {line}" for line in lines]
    echo(f"\n{headline}", f"bold {COLOURS.get(verdict.verdict, UNDECIDED)}")
    for line in (*lines, *remarks):
        echo(one_line(line))
    for line in asides:
        echo(one_line(line), "dim")
    if steps:
        echo(one_line("Next: " + " ".join(step.text + f" `{step.command}`" * bool(step.command) for step in steps)))
    more = f" (with {left_out} more note{'s' * (left_out > 1)}, which --details prints)"
    echo(f"Report: {folder / 'report.html'}{more * bool(left_out)}")


def _show_details(verdict: Verdict, metrics: tables.Metrics, task: Task | None) -> None:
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
