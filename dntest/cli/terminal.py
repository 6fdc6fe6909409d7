"""Results as a terminal shows them."""

from rich import box
from rich.table import Table as RichTable
from rich.text import Text

from dntest.core.console import echo, one_line, results_console
from dntest.pipeline.gate import CurrentResults
from dntest.pipeline.project import Project
from dntest.reports import method_tables, slice_texts, tables
from dntest.reports.tables import Table

COLOURS = {"pass": "green", "fail": "red", "error": "red"}
UNDECIDED = "yellow"


def show_results(project: Project, current: CurrentResults) -> None:
    """Print the tables, and then the verdict, so that it is at the end of a CI log."""
    verdict, metrics = current.verdict, current.metrics
    for table in (
        tables.suites(metrics),
        tables.classifier_metrics(metrics, project.spec.task),
        tables.classes(metrics),
    ):
        show_table(table)
    for make in (
        method_tables.searches,
        method_tables.coverage,
        method_tables.defences,
        method_tables.repairs,
    ):
        show_table(make(metrics))
    show_table(tables.prioritizers(metrics, only=("test", *project.spec.groups, "all")))
    for table in (
        tables.labelling(metrics),
        tables.changes(metrics),
        tables.error_kinds(metrics),
        tables.worst_classes(verdict),
    ):
        show_table(table)
    for pool in metrics.get("validity", {}):
        show_table(tables.validity(metrics, pool))
    for table in (tables.failed_checks(verdict), tables.gates(verdict)):
        show_table(table)
    if slices := verdict.slices:
        show_table(slice_texts.table(slices))
        echo(slice_texts.legend(slices), "dim")
    echo("")
    for note in verdict.notes:
        echo(note, "dim")
    echo(one_line(f"{verdict.verdict.upper()}: {verdict.reason}."), f"bold {COLOURS.get(verdict.verdict, UNDECIDED)}")
    if slices and slices[0].confirmed:
        keep = f"The report shows its cases, and `{slice_texts.pin_command(project.path.as_posix(), 1)}` keeps them."
        echo(" ".join([*slice_texts.training_data(slices[0]), keep]))
    if verdict.verdict == "inconclusive" and project.spec.on_inconclusive == "warn":
        echo("warning: an inconclusive verdict exits 0, unless the spec says `on_inconclusive: fail`.", UNDECIDED)
    if current.is_promoted:
        echo("The model has been promoted since, and this is the verdict that admitted it.")
    elif any(gate.awaits_baseline for gate in verdict.gates.values()):
        echo(f"To make this model the baseline, run `dntest promote {project.quoted_path}`.")
    echo(f"Report: {project.folder / 'report.html'}")


def show_table(content: Table) -> None:
    if not content:
        return
    table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1))
    columns = content.columns
    if len(columns) > 6 and "Why" in columns and results_console.width < 140:
        columns.remove("Metric")  # The reason names it too.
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
