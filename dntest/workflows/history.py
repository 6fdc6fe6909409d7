"""A spec's verdicts over the Git history."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dntest.core.errors import DntestError
from dntest.core.git import git
from dntest.evaluation.promotion import Promotion
from dntest.evaluation.verdict_records import Verdict
from dntest.pipeline.project import Project
from dntest.reports.files import VERDICT
from dntest.reports.timeline import Entry
from dntest.workflows.diff.revisions import GitTree, require_git


class History(NamedTuple):
    entries: list[Entry]
    """The runs, oldest first."""
    notes: list[str]


def history(project: Project) -> History:
    """Return a spec's verdicts, one entry per run.

    A run that compares a model with itself is left out. The verdict on which that model was promoted takes its place.
    """
    require_git()
    baseline = project.spec.baseline
    record = Promotion.beside(baseline.path) if baseline and baseline.path else None
    entries: list[Entry] = []
    notes = []
    # Once promoted, a verdict stays in the record for every later commit, and is still one run.
    admitting: list[Verdict] = []
    for tree, date in _trees([project.folder / VERDICT, *([record] if record else [])]):
        name = tree.commit[:7] if tree.commit else "workspace"
        try:
            promotion = tree.record(Promotion, record) if record else None
            verdict = tree.record(Verdict, project.folder / VERDICT)
        except DntestError as error:
            notes.append(f"Left out {name}: {error}")
            continue
        verdict = verdict and verdict.without_provenance()
        found = [verdict] if verdict else []
        if promotion and promotion.verdict not in admitting:
            admitting.append(promotion.verdict)
            found = [promotion.verdict, *found]
        elif verdict in admitting:
            found = []
        for one in found:
            if not one.is_self_comparison and (not entries or entries[-1].verdict != one):
                entries.append(Entry(name, date, one))
            if promotion and entries and entries[-1].verdict == promotion.verdict:
                entries[-1] = entries[-1]._replace(promoted="by force" if promotion.forced else "yes")
    if (git("rev-parse", "--is-shallow-repository") or "").strip() == "true":
        notes.append("This clone is shallow, so earlier runs are missing. `git fetch --unshallow` gets them.")
    return History(entries, notes)


def _trees(paths: list[Path]) -> Iterator[tuple[GitTree, str]]:
    log = git("--literal-pathspecs", "log", "--first-parent", "--reverse", "--format=%H %cs", "--", *map(str, paths))
    for line in (log or "").splitlines():
        commit, date = line.split()
        yield GitTree(commit), date
    yield GitTree(), ""
