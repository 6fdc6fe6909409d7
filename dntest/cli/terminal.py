"""Results as a terminal shows them."""

from rich import box
from rich.table import Table as RichTable
from rich.text import Text

from dntest.core.console import echo, one_line, results_console
from dntest.pipeline.gate import CurrentResults
from dntest.pipeline.project import Project
from dntest.reports import findings, glossary, method_tables, slice_texts, tables
from dntest.reports.tables import Table

COLOURS = {"pass": "green", "fail": "red", "error": "red"}
UNDECIDED = "yellow"


def show_results(project: Project, current: CurrentResults) -> None:
    """Print the tables, and then the verdict, so that it is at the end of a CI log."""
    verdict, metrics = current.verdict, tables.as_gates_count(current.metrics)
    shown = [
        tables.suites(metrics),
        tables.classifier_metrics(metrics, project.spec.task),
        *([] if verdict.worst_classes else [tables.classes(metrics)]),
        *(
            make(metrics)
            for make in (method_tables.searches, method_tables.coverage, method_tables.defences, method_tables.repairs)
        ),
        tables.prioritizers(metrics, only=("test", *project.spec.groups, "all")),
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

    echo(f"\n{verdict.verdict.upper()}: {findings.answer(verdict)}.", f"bold {COLOURS.get(verdict.verdict, UNDECIDED)}")
    for finding in findings.findings(verdict, metrics):
        echo(one_line(f"- {finding.text}"))
    if verdict.verdict == "inconclusive" and project.spec.on_inconclusive == "warn":
        echo("warning: this verdict exits 0, because the spec says `on_inconclusive: warn`.", UNDECIDED)
    if current.is_promoted:
        echo("The model has been promoted since, and this is the verdict that admitted it.")
    elif steps := findings.next_steps(project.path.as_posix(), verdict, metrics):
        echo(one_line("Next: " + " ".join(step.text + f" `{step.command}`" * bool(step.command) for step in steps)))
    echo(f"Report: {project.folder / 'report.html'}")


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
