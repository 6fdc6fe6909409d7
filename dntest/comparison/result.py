"""The outcome of a comparison, as a value that can be read, asserted, shown and saved."""

import html
import io
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from dntest.core.arrays import Rows
from dntest.core.digests import digest_value
from dntest.core.errors import DntestError, format_list
from dntest.evaluation import label_sampling
from dntest.evaluation.causes.records import Cause, Causes
from dntest.evaluation.few_labels.disagreements import Disagreements
from dntest.evaluation.slice_records import FoundSlice, Slices
from dntest.evaluation.verdict_records import GateResult, Overall, Verdict
from dntest.reports import files, findings, tables
from dntest.reports.data import ReportData
from dntest.reports.next_steps import next_steps

OWNER = "owner.json"
"""The file that marks the results folder of a spec."""
RESTORE = "Save the result again; or for a spec's results, run `dvc pull` or `dntest run`."


@dataclass(frozen=True, eq=False)
class Result:
    """A verdict, with the metrics, slices and cases behind it. A notebook shows it as the report."""

    record: Verdict
    """All that `verdict.json` holds, as attributes such as `checks` and `notes`."""
    metrics: dict[str, Any]
    """All that `metrics.json` holds, as in `metrics["suites"]["test"]["accuracy"]`."""
    slices: Sequence[FoundSlice]
    """The subsets on which the tested model got worse, worst first, each with the ids of its `cases`."""
    _read_cases: Callable[[], pd.DataFrame]
    _write_files: Callable[[Path], None]
    causes: Sequence[Cause] = ()
    """What changed since the baseline, the likeliest cause of a drop first. Only a `confirmed` one is shown to be."""
    _disagreements: Callable[[str], Disagreements | None] = lambda gate: None

    @classmethod
    def of(cls, report: ReportData, disagreements: Callable[[str], Disagreements | None]) -> "Result":
        def read_cases() -> pd.DataFrame:
            return report.cases.read(models=("tested", "baseline")).drop(columns="position")

        return cls(
            report.verdict,
            report.metrics,
            report.slices,
            read_cases,
            partial(files.render, report),
            report.causes.causes,
            disagreements,
        )

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Result":
        """Open what `save` or `dntest run` wrote. This does not check that it is still about today's model."""
        path = Path(folder).absolute()
        record = Verdict.read(path / files.VERDICT, RESTORE)
        slices = Slices.read(path / files.SLICES, RESTORE).slices if record.slices else []
        causes = Causes.read(path / files.CAUSES, RESTORE).causes if record.causes else []
        try:
            metrics, cases = json.loads((path / files.METRICS).read_bytes()), (path / files.CASES).read_bytes()
        except (OSError, ValueError):
            metrics = None
        if digest_value(metrics) != record.metrics:
            raise DntestError(f"{folder} lacks {files.METRICS} or {files.CASES}, or has another run's. {RESTORE}")

        def write_files(target: Path) -> None:
            if Verdict.read(path / files.VERDICT, RESTORE) != record:
                raise DntestError(f"{folder} holds a later result now, and the report of this one is gone.")
            files.publish(path, target)

        return cls(record, metrics, slices, lambda: pd.read_parquet(io.BytesIO(cases)), write_files, causes)

    @property
    def verdict(self) -> Overall:
        """`pass`, `fail`, `inconclusive` or `error`; or `ungated` if there was no gate."""
        return self.record.verdict

    @property
    def gates(self) -> dict[str, GateResult]:
        """Each gate's outcome, numbers and `conditions`, by name."""
        return self.record.gates

    @cached_property
    def cases(self) -> pd.DataFrame:
        """The table of `cases.parquet`: each suite's rows for the tested model, and then for the baseline."""
        return self._read_cases()

    def assert_passes(self) -> None:
        """Raise `AssertionError`, with the summary, unless the verdict is `pass`."""
        __tracebackhide__ = True  # pytest then points at the caller.
        if self.verdict != "pass":
            raise AssertionError(str(self))

    def cases_to_label(self, count: int) -> Rows:
        """Return the row numbers of up to `count` cases that have no label, in the order in which to label them.

        They are those that soonest decide the first gate which waits for labels, and the rows are its suite's. A result
        that was loaded or run knows the next 100. Without such a gate, they are a random sample of the test data.
        """
        name = next(iter(self.record.waiting_for_labels), None)
        suite = self.cases[(self.cases["suite"] == (self.gates[name].suite if name else "test"))]
        suite = suite[suite["model"] == "tested"].reset_index(drop=True)
        if name is None:
            rows = suite.iloc[label_sampling.hash_order(suite["case"].tolist())].query("label.isna()").index
        elif found := self._disagreements(name):
            rows = found.cases["position"][found.is_open]
        else:
            firsts = suite.drop_duplicates("case").reset_index().set_index("case")["index"]
            rows = firsts[self.record.waiting_for_labels[name].next_cases]
        return np.asarray(rows, dtype=np.intp)[: max(count, 0)]

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the same files as a run does. They replace an earlier result's, and never a file of the user's."""
        target = Path(folder)
        require_room(target, self.record.slices is not None)
        with self._rendered() as rendered:
            files.publish(rendered, target)

    def __repr__(self) -> str:
        metrics = tables.as_gates_count(self.metrics)
        lines = findings.summary_lines(self.record, metrics)
        lines += [f"Warning: {check.reason}." for check in self.record.checks.values() if check.verdict == "warn"]
        steps = [f"Next: {step.text}" for step in next_steps(None, self.record, metrics)]
        return "\n".join([*lines, *findings.limits(self.record, metrics), *steps])

    def _repr_html_(self) -> str:
        with self._rendered() as rendered:
            page = (rendered / files.PAGE).read_text(encoding="utf-8")
        # Without a base of its own, a link within the page would lead to the notebook's address.
        page = page.replace("<title>", '<base href="about:srcdoc"><title>', 1)
        style = "width: 100%; height: 720px; border: 0"
        attributes = f'title="dntest report" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"'
        return f"<iframe {attributes}></iframe>"

    @contextmanager
    def _rendered(self) -> Iterator[Path]:
        with TemporaryDirectory() as folder:
            self._write_files(Path(folder))
            yield Path(folder)


def require_room(folder: Path, has_slices: bool = True) -> None:
    """Raise if saving a result in this folder would replace a file that dntest did not write."""
    if folder.is_file():
        raise DntestError(f"{folder} is a file, and a result is a folder of files. Name another.")
    if (folder / OWNER).exists():
        raise DntestError(f"{folder} holds the results of a spec, which `dntest run` writes. Name another folder.")
    taken = [folder / name for name in (*files.LARGE, *files.SMALL) if os.path.lexists(folder / name)]
    try:
        Verdict.read(folder / files.VERDICT)
        taken = files.users_figures(folder)
    except DntestError:
        pass
    taken += [folder / files.SLICES] * (has_slices and files.is_users_file(folder, files.SLICES))
    taken += [folder / files.CAUSES] * files.is_users_file(folder, files.CAUSES)
    if taken:
        raise DntestError(
            f"saving would replace {format_list(taken)}, which dntest did not write. Name another folder."
        )
