"""`plots/`: aggregates and figures for `dvc plots`."""

from pathlib import Path

import pandas as pd

from dntest.core.files import write_text
from dntest.reports import charts, html
from dntest.reports.data import ReportData

INSPECTED = "share inspected"


def write(run: ReportData, curves: charts.DetectionCurves, folder: Path) -> None:
    (folder / "figures").mkdir(parents=True)
    scores = charts.suite_scores(run.metrics)
    pd.DataFrame([one[:2] for one in scores], columns=["figure", "value"]).to_csv(folder / "suites.csv", index=False)
    write_text(folder / "figures/suites.svg", html.figure("scores", scores))
    if drops := charts.drop_bars(run.verdict, run.metrics):
        write_text(folder / "figures/drops.svg", html.figure("drops", drops))
    if run.spec.prioritizers:
        curves["all", "kept"].found.to_csv(folder / "detection.csv", index_label=INSPECTED, float_format="%g")
        names, every = ["pool", "cases", INSPECTED], {key: one.found for key, one in curves.items() if one.error_rate}
        table = pd.concat(every, names=names).reset_index() if every else pd.DataFrame(columns=names)
        table.to_csv(folder / "curves.csv", index=False, float_format="%g")
