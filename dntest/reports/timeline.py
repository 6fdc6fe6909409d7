"""Each gate over a series of runs, as tables and as a figure."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dntest.evaluation.verdict_records import GateResult, Verdict, format_value
from dntest.reports import tables
from dntest.reports.tables import NOTHING, Table

MAX_TICKS = 12
MAX_RUNS_BY_CLASS = 6


class Entry(NamedTuple):
    commit: str
    date: str
    verdict: Verdict
    promoted: str = NOTHING


Series = dict[int, GateResult]
"""One gate's results, by the index of the entry."""


def by_gate(entries: Sequence[Entry]) -> dict[str, Series]:
    """Return each gate's results over the entries. A change of its suite or metric starts a new series."""
    series: dict[str, Series] = {}
    for i, entry in enumerate(entries):
        for name, gate in entry.verdict.gates.items():
            series.setdefault(f"{name}: {gate.subject}", {})[i] = gate
    return series


def gate_tables(entries: Sequence[Entry]) -> list[Table]:
    def row(entry: Entry, gate: GateResult) -> dict[str, str]:
        run = {"Date": entry.date or NOTHING, "Commit": entry.commit, "Verdict": gate.verdict}
        return run | tables.gate_cells(gate) | {"Promoted": entry.promoted}

    return [
        Table(title, [row(entries[i], gate) for i, gate in series.items()])
        for title, series in by_gate(entries).items()
    ]


def class_table(entries: Sequence[Entry]) -> Table:
    """Return each class's test accuracy in the first run and the last few, with those that lost most first."""
    runs = [entry for entry in entries if entry.verdict.class_accuracy]
    metric = (runs and runs[-1].verdict.class_metric) or "accuracy"
    runs = [entry for entry in runs if (entry.verdict.class_metric or "accuracy") == metric]
    runs = runs[:1] + runs[1:][1 - MAX_RUNS_BY_CLASS :]
    values = [entry.verdict.class_accuracy or {} for entry in runs]
    names = sorted(values[-1], key=lambda name: values[-1][name] - values[0].get(name, 0)) if runs else []
    # A commit can hold two runs, and a table cannot have two columns of one name.
    titles = [entry.commit + " " * (index + 1) for index, entry in enumerate(runs)]
    rows = [
        {"Class": name} | {title: format_value(run.get(name), True) for title, run in zip(titles, values, strict=True)}
        for name in names[: tables.MAX_CLASSES]
    ]
    return Table(f"Test {metric} of each class, those that lost most first", rows)


def draw(entries: Sequence[Entry], path: Path) -> None:
    from dntest.reports.style import SKY, figure

    gates = []
    for title, series in by_gate(entries).items():
        gates.append((title, series, _draw_gate))
        if anchored := {index: gate for index, gate in series.items() if gate.anchor}:
            gates.append((f"{title}, drop since the anchor", anchored, _draw_anchor_drop))
    ticks = range(len(entries) - 1, -1, -int(np.ceil(len(entries) / MAX_TICKS)))
    with figure(path, height=1.0 + 1.7 * len(gates), rows=len(gates)) as drawn:
        panels = np.atleast_1d(drawn)
        for axes, (title, series, draw_panel) in zip(panels, gates, strict=True):
            draw_panel(axes, series)
            for i in (i for i, entry in enumerate(entries) if entry.promoted != NOTHING):
                axes.axvspan(i - 0.15, i + 0.15, color=SKY, alpha=0.25, linewidth=0, label="promoted")
            axes.set(title=title, xlim=(-0.5, len(entries) - 0.5), xticks=ticks, xticklabels=[""] * len(ticks))
        panels[-1].set_xticklabels([f"{entries[i].commit}\n{entries[i].date}" for i in ticks], fontsize=7)
        marks = {name: mark for axes in panels for mark, name in zip(*axes.get_legend_handles_labels(), strict=True)}
        panels[0].figure.legend(marks.values(), marks, loc="outside upper left", ncols=min(len(marks), 5))


def _draw_anchor_drop(axes: Any, series: Series) -> None:
    from dntest.reports.style import BLUE, GREY

    indexes, gates = np.array(list(series)), list(series.values())
    rows = [(gate.anchor.drop, *gate.anchor.interval, gate.limits["anchor_max_drop"]) for gate in gates if gate.anchor]
    drop, low, high, limit = np.array(rows).T * (100 if gates[0].in_percent else 1)
    axes.axhline(0, color=GREY, linewidth=1)
    axes.vlines(indexes, low, high, color=BLUE, linewidth=1.5)
    axes.plot(indexes, drop, "o-", color=BLUE, linewidth=1, markersize=4, label="drop and bounds")
    axes.hlines(limit, indexes - 0.5, indexes + 0.5, color="black", linestyle=":", label="accepted drop")
    axes.set_ylabel("points" if gates[0].in_percent else gates[0].metric)
    axes.margins(y=0.15)


def _draw_gate(axes: Any, series: Series) -> None:
    from matplotlib.ticker import PercentFormatter

    from dntest.reports.style import GREY, VERDICT_COLOURS

    indexes, gates = np.array(list(series)), list(series.values())
    values = np.array([gate.value for gate in gates], dtype=float)
    axes.plot(indexes, values, color=GREY, linewidth=1)
    if not np.isnan(baselines := np.array([gate.baseline for gate in gates], dtype=float)).all():
        axes.plot(indexes, baselines, "_", color="black", markersize=14, label="baseline")
    for key in ("min", "max"):
        if not np.isnan(limits := np.array([gate.limits.get(key) for gate in gates], dtype=float)).all():
            axes.hlines(limits, indexes - 0.5, indexes + 0.5, color=GREY, linestyle="--", linewidth=1, label=key)
    for verdict, marker in {"pass": "o", "inconclusive": "s", "fail": "X"}.items():
        if (rows := np.array([gate.verdict == verdict for gate in gates])).any():
            axes.plot(indexes[rows], values[rows], marker, color=VERDICT_COLOURS[verdict], markersize=7, label=verdict)
    axes.margins(y=0.15)
    if gates[0].in_percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
