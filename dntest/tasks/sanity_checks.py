"""Is a classifier any better than guessing? If not, the spec more likely misdescribes it than not."""

import pandas as pd

from dntest.core.errors import format_list
from dntest.data.check_config import Check

MARGIN = 0.1
"""The share of the way from chance to perfect that a working model exceeds."""


def balanced_accuracy(labels: pd.Series, errors: pd.Series) -> float:
    return float(1 - errors.astype("float64").groupby(labels).mean().mean())


def near_chance(accuracy: float, classes: int) -> bool:
    return accuracy < 1 / classes + MARGIN * (1 - 1 / classes)


def chance_check(key: str, test: pd.DataFrame, classes: int) -> Check:
    accuracy = balanced_accuracy(test["label"], test["error"])
    stated = f"mean accuracy over the classes is {accuracy:.1%}"
    if not near_chance(accuracy, classes):
        return Check(verdict="pass", reason=f"{stated}, above chance", observed=accuracy)
    remedy = f"Check `{key}.pixels`, and the order of `{key}.classes`"
    return Check(verdict="fail", reason=f"{stated}, and guessing gives {1 / classes:.1%}. {remedy}", observed=accuracy)


def class_order_check(test: pd.DataFrame) -> Check | None:
    """Return a failed check if the model takes some classes for each other in a ring, as when they are misordered."""
    counts = test.dropna(subset="label").groupby(["label_name", "prediction_name"]).size()
    taken_for = {}
    for label, name in counts.groupby(level=0).idxmax():
        theirs, own = counts[label, name], counts.get((label, label), 0)
        if theirs - own > 3 * (theirs + own) ** 0.5:
            taken_for[label] = name
    while ends := [label for label, name in taken_for.items() if name not in taken_for]:
        for label in ends:
            del taken_for[label]
    if not taken_for:
        return None
    swaps = format_list([f"{label} for {name}" for label, name in taken_for.items()], most=4)
    return Check(verdict="fail", reason=f"it takes {swaps}. List its own order of classes under `baseline.classes`")


def constant_check(key: str, test: pd.DataFrame) -> Check:
    """Is a regression any better than always giving the mean?"""
    rmse = float(((test["prediction"] - test["label"]) ** 2).mean() ** 0.5)
    spread = float(test["label"].std(ddof=0))
    stated = f"the RMSE is {rmse:.4g}, and the labels' own mean gives {spread:.4g}"
    if rmse < spread or not spread:
        return Check(verdict="pass", reason=stated, observed=rmse)
    return Check(verdict="fail", reason=f"{stated}. Check `{key}.pixels`, and the labels' unit", observed=rmse)
