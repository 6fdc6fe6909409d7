"""The contact sheet: numbered pictures to label from. It shows no prediction, which would sway the eye."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dntest.arrays import Array
from dntest.reports import html
from dntest.reports.pictures import Picture, picture

LONGEST_SIDE = 320


class Numbered(NamedTuple):
    picture: Picture
    random: bool


def tile(case: Any, image: Array) -> Numbered:
    return Numbered(picture(str(case["number"]), image, LONGEST_SIDE), case["pick"] == "random")


def page(suite: str, classes: Sequence[str] | None, picks: list[Numbered], apart: list[Numbered], dropped: int) -> str:
    return html.render("contact.html", suite=suite, classes=classes, picks=picks, apart=apart, dropped=dropped)
