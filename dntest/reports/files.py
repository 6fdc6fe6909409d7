"""The files of a result. dntest replaces these, and any other file in their folder is the user's."""

import filecmp
import json
import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from dntest.core.files import atomic_write, remove, write_text
from dntest.evaluation.slice_records import Slices

if TYPE_CHECKING:
    from dntest.reports.data import ReportData

CASES, PAGE, FIGURES = "cases.parquet", "report.html", "plots/figures"
LARGE = (CASES, PAGE, "junit.xml", FIGURES, "plots/suites.csv")
"""What every result has, and DVC keeps."""
METRICS, SUMMARY, VERDICT = SMALL = ("metrics.json", "summary.md", "verdict.json")
"""What every result has, and Git keeps."""
RANKING_PLOTS = ("plots/detection.csv", "plots/curves.csv")
SLICES, CAUSES = "slices.json", "causes.json"
STRUCTURES = "stages/tabulate/structures.parquet"
OPTIONAL = dict.fromkeys(RANKING_PLOTS, rb"[^\n]*share inspected") | {
    SLICES: rb'{\s+"version": \d+,\s+"slices": \[',
    CAUSES: rb'{\s+"version": \d+,\s+"causes": \[',
    STRUCTURES: rb"PAR1",
}
"""The files that only some results have, each with a pattern for the first bytes of one that dntest wrote."""
FIGURE_NAME = r"(suites|drops)\.svg|(suites|drops|detection|(corruptions|detection|filter)-[\w-]+)\.png"
"""The figures that dntest writes, and those that earlier releases wrote."""


def render(run: "ReportData", folder: Path) -> None:
    """Write a result's files into an empty folder."""
    from dntest.reports import charts, html, junit, markdown, plots  # The gate needs none of these.

    verdict = run.verdict
    run.cases.copy(folder / CASES, ("tested", "baseline"), version=1)
    if run.structures is not None:
        (folder / STRUCTURES).parent.mkdir(parents=True)
        run.structures.to_parquet(folder / STRUCTURES, index=False)
    write_text(folder / METRICS, json.dumps(run.metrics, indent=2, allow_nan=False) + "\n")
    if run.spec.slices:
        Slices(slices=run.slices).write(folder / SLICES)
    if run.spec.baseline:
        run.causes.write(folder / CAUSES)
    verdict.write(folder / VERDICT)
    write_text(folder / SUMMARY, markdown.summary(run.name, verdict, run.metrics, run.next_steps))
    stops = verdict.stops_the_pipeline(run.spec.on_inconclusive)
    write_text(folder / "junit.xml", junit.document(run.name, verdict, stops))
    plots.write(run, curves := charts.detection_curves(run), folder / "plots")
    write_text(folder / PAGE, html.page(run, curves))


def publish(source: Path, target: Path) -> None:
    """Copy a result's files. The old verdict goes first and the new one comes last, so that it is never misplaced."""
    assert not users_figures(source), "the next run would take this figure for the user's"
    names = [*LARGE, *(name for name in OPTIONAL if not is_users_file(target, name)), *SMALL]
    if all(are_equal(source / name, target / name) for name in names):
        return
    remove(target / VERDICT)
    for name in names:
        copy(source / name, target / name)


def copy(source: Path, target: Path) -> None:
    """Make the target a copy of a file or folder, or delete it if the source does not exist."""
    remove(target)
    if source.is_dir():
        with atomic_write(target) as draft:
            shutil.copytree(source, draft, copy_function=shutil.copyfile)
    elif source.exists():
        with atomic_write(target) as draft:
            shutil.copyfile(source, draft)


def are_equal(first: Path, second: Path) -> bool:
    """Return whether two files or folders have the same content, or are both missing."""
    if first.is_dir() and second.is_dir():
        names = {entry.name for folder in (first, second) for entry in folder.iterdir()}
        return all(are_equal(first / name, second / name) for name in names)
    if first.is_file() and second.is_file():
        filecmp.clear_cache()  # It remembers files by their size and time.
        return filecmp.cmp(first, second, shallow=False)
    return not (first.exists() or second.exists())


def users_figures(folder: Path) -> list[Path]:
    return [path for path in folder.glob(f"{FIGURES}/[!.]*") if not re.fullmatch(FIGURE_NAME, path.name)]


def is_users_file(folder: Path, name: str) -> bool:
    """Return whether something that dntest did not write has the name of an optional file."""
    path = folder / name
    return path.exists() and not (path.is_file() and re.match(OPTIONAL[name], path.read_bytes()))
