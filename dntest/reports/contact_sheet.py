"""The labelling page. It shows no prediction, which would bias the labeller."""

import secrets
import shlex
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from dntest.core.arrays import Array
from dntest.data.label_files import CLEARED, DOUBTED, PREFIX, TRAINING, UNSURE, VERSION
from dntest.evaluation.few_labels import sequential
from dntest.evaluation.few_labels.disagreements import Disagreements
from dntest.reports import html
from dntest.reports.thumbnails import picture

MAX_SIDE, MAX_DRAWN_SIDE = 512, 1600
"""The longest side of an image that is to be classified, and of one that is to be drawn on."""
TERMS_AHEAD = 200
"""How far the page follows a gate's order beyond its last pick, since earlier labels there count too."""

Question = Literal["label", "review", "mark"]


class SheetTile(NamedTuple):
    number: str
    content: str
    """A text, or an image as a data URI."""
    size: list[int] | None
    """The height and width of an image before it was shrunk."""
    note: str
    case: str
    pick: str


def tile(case: Any, original: Array | str, longest_side: int = MAX_SIDE) -> SheetTile:
    """Return a case as it is labelled: whole, since one model's crop of it would favour that model."""
    label = case.get("label_name", case["label"])
    notes = {
        "random": "picked at random",
        "marking": f"is it {label}?",
        "dropped": "dropped by a filter",
        **dict.fromkeys((DOUBTED, TRAINING), f"labelled {label}"),
    }
    content = original if isinstance(original, str) else picture("", original, longest_side).uri
    size = None if isinstance(original, str) else list(original.shape[:2])
    pick = case["pick"]
    return SheetTile(str(case["number"]), content, size, notes.get(pick, ""), PREFIX + case["case"], pick)


def page(
    spec: str,
    suite: str,
    classes: Sequence[str] | None,
    tiles: Sequence[SheetTile],
    question: Question,
    deciding: Disagreements | None = None,
) -> str:
    settings = {
        "sheet": f"{suite}-{secrets.token_hex(3)}",
        "command": shlex.join(["dntest", "label", spec]),
        "version": VERSION,
        "words": {"unsure": UNSURE, "cleared": CLEARED},
        "isMarking": question == "mark",
        "classes": classes,
        "gate": gate_terms(deciding, [one.case for one in tiles]) if deciding and classes else None,
    }
    return html.render("sheet", suite=suite, classes=classes, tiles=tiles, question=question, settings=settings)


def gate_terms(found: Disagreements, picks: Sequence[str]) -> dict[str, Any]:
    """Return what the page needs to repeat a classifier's `SequentialTest` on the picks' answers."""
    test, stakes = found.test, found.stakes
    assert stakes.classes is not None and stakes.worth is not None
    rows = np.flatnonzero((PREFIX + found.cases["case"]).isin(picks))
    end = int(rows[-1]) + 1 + TERMS_AHEAD

    def shortened(terms: Array) -> list[float]:
        """Return the first terms, and then the sum of all the others."""
        return [*terms[:end].tolist(), float(terms[end:].sum())]

    def worths(row: int, sign: int) -> dict[int, float]:
        assert stakes.classes is not None and stakes.worth is not None
        labels = np.unique(own := stakes.classes[row])
        return {int(one): sign * float(stakes.worth[row] @ (own == one)) for one in labels[~np.isnan(labels)]}

    sides = [
        {
            **{name: shortened(getattr(side, name)) for name in ("values", "guess", "weights")},
            "limit": side.limit,
            "lowest": float(((side.floors - side.guess) / side.weights).min(initial=0)),
            "worths": [worths(row, sign) for row in rows.tolist()],
            "unreal": (sign * stakes.unreal[rows]).tolist(),
        }
        for decision, side in test.sides(test.values).items()
        for sign in [1 if decision == "fail" else -1]
    ]
    names = ("PRIOR_TERMS", "PRIOR_GAP", "VARIANCE_TERMS", "PRIOR_VARIANCE", "MAX_STAKE", "TOLERANCE")
    constants = {name: getattr(sequential, name) for name in names}
    return {"rows": rows.tolist(), "sides": sides, "lacks": found.lacks, "risk": test.risk, "constants": constants}
