"""The contact sheet: numbered pictures to label from. It hides predictions, which would bias the labeller."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dntest.core.arrays import Array
from dntest.reports import html
from dntest.reports.thumbnails import Picture, picture

MAX_SIDE = 320


class SheetTile(NamedTuple):
    picture: Picture
    note: str


def tile(case: Any, shown: Array | str) -> SheetTile:
    label = case.get("label_name", case["label"])
    notes = {"random": "random", "marking": f"is it {label}?", "doubted": f"labelled {label}"}
    return SheetTile(picture(str(case["number"]), shown, MAX_SIDE), notes.get(case["pick"], ""))


def page(
    suite: str,
    classes: Sequence[str] | None,
    picks: list[SheetTile],
    apart: list[SheetTile],
    dropped: int,
    task: str,
) -> str:
    """Return the page. `task` is what the person is to do with the cases: `label`, `review` or `mark`."""
    return html.render(
        "contact.html", suite=suite, classes=classes, picks=picks, apart=apart, dropped=dropped, task=task
    )
