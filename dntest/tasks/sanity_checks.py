"""Checks that a model beats guessing. If it does not, the spec probably describes it wrongly."""

from collections.abc import Mapping

import pandas as pd

from dntest.core.errors import format_list
from dntest.data.check_config import Check

MARGIN = 0.1
"""A working model's accuracy exceeds chance by at least this fraction of the gap between chance and 100%."""
METRIC_MARGIN = 0.02
"""The same for a mean over classes such as mAP, which is far lower for a weak model than its accuracy would be."""


def balanced_accuracy(labels: pd.Series, errors: pd.Series) -> float:
    return float(1 - errors.astype("float64").groupby(labels).mean().mean())


def near_chance(accuracy: float, classes: int) -> bool:
    return accuracy < 1 / classes + MARGIN * (1 - 1 / classes)


def chance_check(key: str, test: pd.DataFrame, classes: int) -> Check:
    accuracy = balanced_accuracy(test["label"], test["error"])
    stated = f"mean accuracy over the classes is {accuracy:.1%}"
    if not near_chance(accuracy, classes):
        return Check(verdict="pass", reason=f"{stated}, above chance", observed=accuracy)
    return Check(
        verdict="fail", reason=f"{stated}, and guessing gives {1 / classes:.1%}. {_remedy(key)}", observed=accuracy
    )


def above_chance_check(key: str, metric: str, value: float | None, chance: float) -> Check:
    """Check a metric such as mAP, of which a working model may reach little, against a model that ignores its input."""
    if value is None:
        return Check(verdict="fail", reason=f"{metric} is undefined on the test data. Is an output not a number?")
    stated = f"{metric} is {value:.1%}"
    if not near_chance_level(value, chance):
        return Check(verdict="pass", reason=f"{stated}, above chance", observed=value)
    return Check(verdict="fail", reason=f"{stated}, and guessing gives {chance:.1%}. {_remedy(key)}", observed=value)


def _remedy(key: str) -> str:
    return f"Check the order of `{key}.classes`, and for a model that dntest runs, `{key}.pixels`"


def near_chance_level(value: float, chance: float) -> bool:
    return value < chance + METRIC_MARGIN * (1 - chance)


def unknown_classes_check(
    metric: str, tested: Mapping[str, float], baseline: Mapping[str, float], are_named: bool
) -> Check | None:
    """Check that the baseline scores on each class that the tested model knows. Unless its classes `are_named`, they
    were assumed, and a wrong assumption would give the tested model a gain.
    """
    unknown = [name for name, value in tested.items() if value > 0.3 and baseline.get(name, 1) < value / 10]
    if not unknown:
        return None
    reason = f"its {metric} is near 0 for {format_list(unknown, limit=4)}, where the tested model's is not"
    remedy = "List its own classes, in its order, under `baseline.classes`"
    return Check(verdict="warn", reason=reason) if are_named else Check(verdict="fail", reason=f"{reason}. {remedy}")


def class_order_check(test: pd.DataFrame) -> Check | None:
    """Return a failed check if the model's confusions form a cycle of classes, as they do when those are misordered."""
    counts = test.dropna(subset="label").groupby(["label_name", "prediction_name"]).size()
    mistaken_for = {}
    for label, name in counts.groupby(level=0).idxmax():
        confused, correct = counts[label, name], counts.get((label, label), 0)
        if confused - correct > 3 * (confused + correct) ** 0.5:
            mistaken_for[label] = name
    while ends := [label for label, name in mistaken_for.items() if name not in mistaken_for]:
        for label in ends:
            del mistaken_for[label]
    if not mistaken_for:
        return None
    swaps = format_list([f"{name} for class {label}" for label, name in mistaken_for.items()], limit=4)
    return Check(verdict="fail", reason=f"it predicts {swaps}. List its own order of classes under `baseline.classes`")


def constant_check(key: str, test: pd.DataFrame) -> Check:
    """Check that a regression has a lower RMSE than always predicting the mean label."""
    rmse = float(((test["prediction"] - test["label"]) ** 2).mean() ** 0.5)
    label_std = float(test["label"].std(ddof=0))
    stated = f"the RMSE is {rmse:.4g}, and the labels' own mean gives {label_std:.4g}"
    if rmse < label_std or not label_std:
        return Check(verdict="pass", reason=stated, observed=rmse)
    return Check(verdict="fail", reason=f"{stated}. Check `{key}.pixels`, and the labels' unit", observed=rmse)
