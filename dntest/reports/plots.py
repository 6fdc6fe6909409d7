"""`plots/`: aggregates for `dvc plots`, and figures, some of which the HTML report embeds."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from dntest.evaluation.ranking import Ranking, detection_curve
from dntest.reports import charts
from dntest.reports.corruptions import draw_severities
from dntest.reports.data import ReportData
from dntest.reports.style import BLUE, GREY, SERIES, VERDICT_COLOURS, VERMILION, figure

FRACTIONS = np.linspace(0, 1, 101)
INSPECTED = "share inspected"


def write(run: ReportData, folder: Path) -> None:
    figures = folder / "figures"
    figures.mkdir(parents=True)
    scores = _suite_scores(run)
    scores[["figure", "value"]].to_csv(folder / "suites.csv", index=False)
    _draw_suites(scores, figures / "suites.png")
    _draw_drops(run, figures / "drops.png")
    draw_severities(run, figures)
    for name in run.spec.filters:
        _draw_filter(run, name, figures / f"filter-{name}.png")
    if run.spec.prioritizers:
        _detection(run, folder)


def _suite_scores(run: ReportData) -> pd.DataFrame:
    return pd.DataFrame(charts.suite_scores(run.metrics), columns=["figure", "value", "baseline"]).astype(
        {"baseline": float}
    )


def _draw_suites(scores: pd.DataFrame, path: Path) -> None:
    with figure(path, height=0.9 + 0.28 * len(scores)) as axes:
        axes.barh(scores["figure"], scores["value"], height=0.6, color=BLUE, label="tested")
        if scores["baseline"].notna().any():
            axes.plot(scores["baseline"], scores["figure"], "|", color="black", ms=14, mew=2, label="baseline")
            axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
        axes.set(xlim=(0, 1.005), ylim=(len(scores) - 0.5, -0.5))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(visible=False, axis="y")


def _draw_drops(run: ReportData, path: Path) -> None:
    if not (rows := list(charts.drops(run.verdict))):
        return
    with figure(path, height=1.1 + 0.34 * len(rows)) as axes:
        for i, (_, verdict, drop, interval, limit) in enumerate(rows):
            colour = VERDICT_COLOURS[verdict]
            axes.plot(100 * np.array(interval), [i, i], color=colour, linewidth=3, solid_capstyle="butt")
            axes.plot(100 * drop, i, "o", color=colour, markeredgecolor="white", markersize=8)
            axes.plot(100 * limit, i, "|", color="black", markersize=16, mew=2)
        axes.axvline(0, color=GREY, linewidth=1)
        axes.set_yticks(range(len(rows)), [row[0] for row in rows])
        axes.set(xlabel="drop against the baseline, in points", ylim=(len(rows) - 0.5, -0.5))


def _draw_filter(run: ReportData, name: str, path: Path) -> None:
    column = f"filter.{name}.score"
    scores = {suite: run.cases.read([suite], columns=[column])[column] for suite in run.spec.suites}
    by_suite = {suite: own[np.isfinite(own)] for suite, own in scores.items()}
    with figure(path, height=1.0 + 0.3 * len(by_suite)) as axes:
        axes.boxplot(
            list(by_suite.values()),
            tick_labels=list(by_suite),
            orientation="horizontal",
            whis=(1, 99),
            widths=0.55,
            showfliers=False,
            medianprops={"color": BLUE, "linewidth": 2},
        )
        axes.axvline(run.metrics["filters"][name]["threshold"], color=VERMILION, linestyle="--")
        axes.set(xlabel=f"{name}: anomaly score", ylim=(len(by_suite) + 0.5, 0.5))


def _detection(run: ReportData, folder: Path) -> None:
    """Write the fault detection curves: `detection.csv` for all kept cases, and `curves.csv` for every pool."""
    views = {"kept": True, "all": False} if run.spec.filters else {"kept": True}
    every = {}
    for pool, suites in run.spec.pools.items():
        panels = {}
        for view, filtered in views.items():
            orders = {name: Ranking.of(run.cases, name, suites, filtered).errors for name in run.spec.prioritizers}
            curves = pd.DataFrame(
                {name: detection_curve(order, FRACTIONS) for name, order in orders.items()}, FRACTIONS
            )
            if (pool, view) == ("all", "kept"):
                curves.round(4).to_csv(folder / "detection.csv", index_label=INSPECTED, float_format="%g")
            if (errors := next(iter(orders.values()))).any():
                every[pool, view], panels[view] = curves, (curves, float(errors.mean()))
        if panels and (pool == "all" or len(run.spec.pools) > 2):
            _draw_detection(
                panels, folder / "figures" / ("detection.png" if pool == "all" else f"detection-{pool}.png")
            )
    names = ["pool", "cases", INSPECTED]
    table = pd.concat(every, names=names).round(4).reset_index() if every else pd.DataFrame(columns=names)
    table.to_csv(folder / "curves.csv", index=False, float_format="%g")


def _draw_detection(panels: dict[str, tuple[pd.DataFrame, float]], path: Path) -> None:
    """Plot the detection curves. `panels` maps each view (`kept` or `all`) to its curves and its error rate."""
    with figure(path, height=3.3, columns=len(panels)) as drawn:
        for axes, (view, (curves, error_rate)) in zip(np.atleast_1d(drawn), panels.items(), strict=True):
            axes.plot([0, error_rate, 1], [0, 1, 1], color=GREY, linestyle=":", label="a perfect order")
            for name, (line, colour) in zip(curves, product(["-", "--", "-."] * len(curves), SERIES), strict=False):
                axes.plot(curves.index, curves[name], line, color=colour, label=name, linewidth=1.2)
            title = {"kept": "errors found among the kept cases", "all": "without the filters"}[view]
            axes.set(title=title, xlabel="cases inspected", xlim=(0, 1), ylim=(0, 1.02))
            axes.xaxis.set_major_formatter(PercentFormatter(1))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8, labelspacing=0.3)
