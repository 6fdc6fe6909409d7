"""The labelling page: pictures to label by keyboard. It hides predictions, which would bias the labeller."""

import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from dntest.core.arrays import Array
from dntest.data.label_files import PREFIX, VERSION
from dntest.data.modality import digest
from dntest.reports import html
from dntest.reports.thumbnails import Picture, picture

MAX_SIDE = 320


class SheetTile(NamedTuple):
    picture: Picture
    note: str
    case: str
    pick: str


def tile(case: Any, shown: Array | str) -> SheetTile:
    label = case.get("label_name", case["label"])
    notes = {"random": "picked at random", "marking": f"is it {label}?", "doubted": f"labelled {label}"}
    return SheetTile(
        picture(f"picture no. {case['number']}", shown, MAX_SIDE),
        notes.get(case["pick"], ""),
        PREFIX + case["case"],
        case["pick"],
    )


def page(
    spec: str,
    suite: str,
    classes: Sequence[str] | None,
    picks: list[SheetTile],
    apart: list[SheetTile],
    dropped: int,
    task: str,
) -> str:
    """Return the page. `task` is what the person is to do with the cases: `label`, `review` or `mark`."""
    key = digest(" ".join([spec, task, *(one.case for one in picks)]).encode())
    file = f"{suite}-labels-{key[:4]}.csv"
    return html.render(
        "sheet",
        suite=suite,
        classes=classes,
        picks=picks,
        apart=apart,
        dropped=dropped,
        task=task,
        file=file,
        label_command=shlex.join(["dntest", "label", spec, file]),
        settings={
            "key": f"dntest {key}",
            "file": file,
            "version": VERSION,
            "isMarking": task == "mark",
            "classes": classes,
        },
    )
