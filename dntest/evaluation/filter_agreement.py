"""How far each filter agrees with the cases that people marked valid or invalid. Valid is the positive class."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from dntest.core.arrays import Mask, Scores

if TYPE_CHECKING:
    import pandas as pd

EVERYTHING = "(accept everything)"
Z = 1.645

Metrics = Mapping[str, float]


def auroc(scores: Scores, positive: Mask) -> float:
    """Return the area under the ROC curve, with NaN as the highest score. Both kinds of case must occur."""
    from sklearn.metrics import roc_auc_score  # Its import takes a second, and most runs need no AUROC.

    return float(roc_auc_score(positive, np.unique(scores, return_inverse=True)[1]))


def agreement(marked: "pd.DataFrame", filters: Sequence[str]) -> dict[str, dict[str, float]]:
    valid = marked["valid"].to_numpy(dtype=bool)
    results = {
        name: _filter_metrics(
            valid, marked[f"filter.{name}.kept"].to_numpy(bool), marked[f"filter.{name}.score"].to_numpy()
        )
        for name in filters
    }
    return results | {EVERYTHING: _filter_metrics(valid, np.ones_like(valid), np.zeros(len(valid)))}


def _filter_metrics(valid: Mask, kept: Mask, scores: Scores) -> dict[str, float]:
    cells = {"tp": valid & kept, "fp": ~valid & kept, "tn": ~valid & ~kept, "fn": valid & ~kept}
    metrics: dict[str, float] = {name: int(cell.sum()) for name, cell in cells.items()}
    metrics["accuracy"] = float((valid == kept).mean())
    if valid.any() and not valid.all():
        metrics["balanced_accuracy"] = float(kept[valid].mean() + 1 - kept[~valid].mean()) / 2
        metrics["auroc"] = auroc(scores, ~valid)
    return metrics


def recommendation(results: Mapping[str, Metrics]) -> str:
    """Return advice on which filter to trust: the best, if it is significantly better than accepting everything."""
    if "auroc" not in results[EVERYTHING]:
        kind = "invalid" if results[EVERYTHING]["fp"] else "valid"
        return f"Every marked case is {kind}, so the filters cannot be compared."
    filters = [name for name in results if name != EVERYTHING]
    best = max(filters, key=lambda name: results[name]["balanced_accuracy"])
    if _balanced_accuracy_bound(results[best]) > 0.5:
        return f"Trust {best}: its balanced accuracy is the best, and is shown to beat accepting everything."
    ranking = max(filters, key=lambda name: results[name]["auroc"])
    hint = f" {ranking} ranks them best, so try another `keep` for it." if results[ranking]["auroc"] >= 0.75 else ""
    return f"No filter is shown to beat accepting everything. Mark more cases, or set `drop: false`.{hint}"


def _balanced_accuracy_bound(metrics: Metrics) -> float:
    """Return a one-sided 95% lower bound, adding a success and a failure to each rate (Agresti and Caffo 2000)."""
    sides = [(metrics[hit] + 1, metrics[hit] + metrics[miss] + 2) for hit, miss in (("tp", "fn"), ("tn", "fp"))]
    variance = sum(hits / size * (1 - hits / size) / size for hits, size in sides)
    return (sum(hits / size for hits, size in sides) - Z * math.sqrt(variance)) / 2
