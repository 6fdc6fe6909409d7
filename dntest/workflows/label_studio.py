"""Labelling a sheet in Label Studio: its tasks and their interface, and the answers in its export."""

import json
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from dntest.core.errors import DntestError, error_context
from dntest.core.files import write_text
from dntest.data.formats.csv_io import CsvTable, read_text
from dntest.data.formats.label_studio_tasks import Json, answers, read_task
from dntest.data.formats.malformed import expecting
from dntest.data.label_files import COLUMNS, UNSURE, VERSION
from dntest.reports.contact_sheet import Question, SheetTile
from dntest.tasks.given_structures import StructureCells

TASKS, INTERFACE = "label-studio-tasks.json", "label-studio-interface.xml"
LABEL, VALID = "label", "valid"
"""The names of the tags that take the answers."""
UNREAL, CANNOT_TELL = "No real input", "Cannot tell"
MAX_LISTED = 30
"""More classes than this go into a list that can be searched."""


def write_project(
    folder: Path,
    tiles: Sequence[SheetTile],
    question: Question,
    classes: Sequence[str],
    cells: StructureCells | None,
) -> None:
    """Write the tasks and their interface. Each image is inside its task, so that no storage has to be set up."""
    kind = "Text" if tiles[0].size is None else "Image"
    tasks = [
        {"number": one.number, "case": one.case, "pick": one.pick, "note": one.note, kind.lower(): one.content}
        | ({"size": one.size} if one.size else {})
        for one in tiles
    ]
    write_text(folder / TASKS, json.dumps([{"data": data} for data in tasks], indent=1) + "\n")

    view = Element("View")

    def control(tag: str, name: str, values: Sequence[str], **settings: str) -> None:
        element = SubElement(view, tag, name=name, toName="input", attrib=settings)
        for value in values:
            SubElement(element, "Choice" if tag == "Choices" else "Label", value=value)

    for heading in [cells.instruction] if cells else ["$note"] * (question != "label"):
        SubElement(view, "Header", value=heading)
    SubElement(view, kind, name="input", value=f"${kind.lower()}")
    tags = cells.tags if cells else ["Choices" if classes else "Number"]
    for number, tag in enumerate(() if question == "mark" else tags):
        layout = "select" if len(classes) > MAX_LISTED else "inline"
        settings = {"choice": "multiple" if cells else "single", "layout": layout} if tag == "Choices" else {}
        control(tag, "outline" if number else LABEL, classes, **settings)
    control("Choices", VALID, ["yes", "no", CANNOT_TELL] if question == "mark" else [UNREAL, CANNOT_TELL])
    indent(view)
    write_text(folder / INTERFACE, tostring(view, encoding="unicode") + "\n")


def read_export(path: Path, cells: StructureCells | None) -> tuple[CsvTable, list[int]]:
    """Return an export as a filled-in sheet with a row for each task's id, and the tasks whose annotations disagree."""
    text, rows, disputed = read_text(path), dict[int, list[str]](), []
    with expecting(path, "Label Studio's export, in the format JSON, of the tasks that `dntest sheet` wrote"):
        tasks = json.loads(text)
        for position, task in enumerate([tasks] if isinstance(tasks, dict) else tasks, start=1):
            data, number = task["data"], int(task.get("id", position))
            with error_context(f"{path}: task {number}"):
                if number in rows:
                    raise DntestError("it occurs twice. Import one export at a time.")
                answer = _answer(task, cells)
            disputed += [number] * (answer is None)
            rows[number] = [str(cell).strip() for cell in (data["case"], *(answer or ("", "")), data["pick"], VERSION)]
    return CsvTable(path, COLUMNS, rows), disputed


def _is_answer(result: Json) -> bool:
    """Return whether a result is neither a comment nor a list of choices that was emptied again."""
    return result.get("type") != "textarea" and result.get("value") not in (None, {"choices": []})


def _answer(task: Json, cells: StructureCells | None) -> tuple[str, str] | None:
    """Return the cells `label` and `valid`, or None if the task's annotations disagree."""
    if not (given := answers(task)):
        return "", UNSURE * bool(task.get("annotations") or task.get("cancelled_annotations"))
    results = [result for one in given for result in one["result"] if _is_answer(result)]
    values = (one["value"].get("number") for one in results if one.get("from_name") == LABEL)
    numbers = {repr(float(value)) for value in values if value is not None}
    if (annotation := read_task(task)) is None or len(numbers) > 1:
        return None
    if valid := "".join(annotation.choices.get(VALID, ())):
        return "", {UNREAL: "no", CANNOT_TELL: UNSURE}.get(valid, valid)
    chosen, drawing = [*annotation.choices.get(LABEL, ()), *numbers], annotation.drawing
    # An answer of another kind must not pass for an image that shows nothing.
    if results and not (drawing.shapes if cells and "Choices" not in cells.tags else chosen):
        raise DntestError(f"its answer under '{results[0]['from_name']}' is not of this sheet. Use {INTERFACE}.")
    if cells is None:
        return ", ".join(chosen), UNSURE * (not chosen)
    if not all(drawing.shapes):
        raise DntestError("a region has no area, or not exactly one class. Correct or delete it.")
    content = cells.content(chosen, drawing, task["data"])
    return ("", UNSURE) if content is None else (json.dumps(content, ensure_ascii=False), "")
