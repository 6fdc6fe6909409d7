"""The plot of both models' accuracy against the severity of each kind of corruption."""

import math
from pathlib import Path

import numpy as np
from matplotlib.ticker import PercentFormatter

from dntest.evaluation.corruptions import MEAN
from dntest.reports.data import ReportData
from dntest.reports.style import BLUE, figure

COLUMNS = 4
LINES = {
    "baseline": {"color": "black", "linestyle": "--", "marker": "x", "linewidth": 1},
    "tested": {"color": BLUE, "marker": "o", "linewidth": 1.6},
}


def draw_severities(run: ReportData, folder: Path) -> None:
    """Write one figure for each suite of corruptions, with a panel for each kind."""
    for suite, kinds in run.metrics.get("corruptions", {}).items():
        models = {"baseline": run.metrics.get("baseline", {}).get("corruptions", {}).get(suite), "tested": kinds}
        rows, columns = math.ceil(len(kinds) / COLUMNS), min(len(kinds), COLUMNS)
        path, width = folder / f"corruptions-{suite}.png", 7.5 if columns > 1 else 4
        with figure(path, 1.0 + 1.5 * rows, rows, columns, width) as drawn:
            panels = np.ravel(drawn)
            for index, (axes, kind) in enumerate(zip(panels, kinds, strict=False)):
                for model, found in models.items():
                    if found:
                        severities, accuracies = list(map(int, found[kind])), list(found[kind].values())
                        axes.plot(severities, accuracies, label=model, markersize=4, clip_on=False, **LINES[model])
                axes.set(title="mean over kinds" if kind == MEAN else kind, xticks=range(6), xlim=(0, 5), ylim=(0, 1))
                axes.yaxis.set_major_formatter(PercentFormatter(1))
                axes.tick_params(labelleft=not index % COLUMNS)
            for axes in panels[len(kinds) :]:
                axes.set_axis_off()
            whole = panels[0].figure
            whole.supxlabel("severity", fontsize=9)
            whole.supylabel(run.spec.task.main_metric, fontsize=9)
            whole.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
