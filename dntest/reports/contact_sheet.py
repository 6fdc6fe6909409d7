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
    notes = {"random": "random", "marking": f"is it {case.get('label_name', case['label'])}?"}
    return SheetTile(picture(str(case["number"]), shown, MAX_SIDE), notes.get(case["pick"], ""))


def page(
    suite: str,
    classes: Sequence[str] | None,
    picks: list[SheetTile],
    apart: list[SheetTile],
    dropped: int,
    marking: bool,
) -> str:
    return html.render(
        "contact.html", suite=suite, classes=classes, picks=picks, apart=apart, dropped=dropped, marking=marking
    )
