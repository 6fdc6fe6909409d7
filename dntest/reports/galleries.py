"""The galleries of cases in the HTML report. Each tile shows an input as the model saw it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from dntest.core.arrays import Array
from dntest.data.resizing import resized
from dntest.evaluation import error_kinds
from dntest.evaluation.cases import Confusion, confusions, interleave_suites, newly_broken
from dntest.evaluation.label_doubt import LABEL_DOUBT, REVIEWED, doubted
from dntest.evaluation.slice_records import FoundSlice
from dntest.methods.generators.corruptions.corruption import Corruption
from dntest.reports.data import ReportData
from dntest.reports.thumbnails import MAX_SIDE, Picture, beside, overlay, picture
from dntest.tasks import Task

SAMPLES = 4
MISSED = 12
TYPICAL = 12
DRAWN_SIDE = 264
TRUTH = "truth"


class Tile(NamedTuple):
    suite: str
    case: str
    description: str
    details: list[str]
    pictures: list[Picture]

    @property
    def size(self) -> int:
        return 300 + sum(map(len, self.details)) + sum(one.size for one in self.pictures)


def broken(run: ReportData) -> Iterator[Tile]:
    """Yield tiles for cases that only the baseline gets right, with both models' maps from the first explainer."""
    maps = next(iter(run.illustrations.maps.values()), {})
    for i, case in enumerate(_rows(run, newly_broken(run.cases))):
        yield tile(run, case, {model: maps[model][i] for model in ("baseline", "tested") if model in maps})


def typical(run: ReportData, found: FoundSlice) -> Iterator[Tile]:
    """Return tiles for the most typical cases of a slice."""
    return _tiles_of(run, found.suite, found.cases[: TYPICAL if found.confirmed else TYPICAL // 2])


def doubted_labels(run: ReportData) -> Iterator[Tile]:
    """Return tiles for the test cases whose labels are doubted most."""
    cases = run.cases.read(["test"], ("tested", "baseline"), ["case", "error", LABEL_DOUBT, REVIEWED])
    cases = cases[doubted(cases)].drop_duplicates("case")
    return _tiles_of(run, "test", cases.nlargest(TYPICAL, LABEL_DOUBT)["case"].tolist())


def _tiles_of(run: ReportData, suite: str, ids: list[str]) -> Iterator[Tile]:
    return (tile(run, case) for case in _rows(run, _find(run, suite, ids).loc[ids]))


def _find(run: ReportData, suite: str, ids: list[str]) -> pd.DataFrame:
    """Return the `suite` and `position` of those of these cases that a suite holds, by id."""
    found = run.cases.read([suite], columns=["suite", "case"], select=lambda rows: rows[rows["case"].isin(ids)])
    return found.drop_duplicates("case").set_index("case")


def samples(run: ReportData, suite: str) -> Iterator[Tile]:
    """Yield tiles for a few kept cases and a few dropped ones, each beside its source."""

    def first(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.sort_values("case").groupby("kept").head(SAMPLES)

    chosen = first(run.cases.read([suite], columns=["suite", "case", "source", "kept"], select=first))
    positions = _find(run, "test", chosen["source"].tolist())["position"]
    for case in _rows(run, chosen.sort_values("kept", ascending=False, kind="stable")):
        caption = "kept" if case["kept"] else "dropped"
        made = tile(run, case, caption=caption)
        if made.pictures and pd.notna(case["distance"]) and case["source"] in positions:
            source, own = beside(
                caption, _input(run, case), run.suite("test").one(position := positions[case["source"]])
            )
            if made.pictures[0].is_large:  # It has the label drawn on it, which shows how that moved.
                own = replace(made.pictures[0], caption=caption)
            made.pictures[:] = replace(source, is_large=own.is_large), own
            if run.names_files:
                made.details.append(f"made from {run.suite('test').table['file'].iloc[position]}")
        yield made


def pairs(run: ReportData) -> list[tuple[Confusion, dict[str, list[Tile]]]]:
    """Return each confused pair of classes with its tiles by side, with maps from the first explainer."""

    def tiles(rows: pd.DataFrame, key: str) -> list[Tile]:
        first = list(run.illustrations.maps.items())[:1]
        return [tile(run, one, {name: maps[key][i] for name, maps in first}) for i, one in enumerate(_rows(run, rows))]

    return [
        (pair, {side: tiles(rows, f"{side}{number}") for side, rows in pair.rows.items()})
        for number, pair in enumerate(confusions(run.cases))
    ]


def missed(run: ReportData, defence: str) -> Iterator[Tile]:
    """Return tiles for the errors that a defence did not flag, with the lowest scores first."""
    assert run.illustrations.defended is not None
    passed = run.illustrations.defended[
        (run.illustrations.defended["defence"] == defence) & ~run.illustrations.defended["flagged"]
    ]
    cases = run.cases.read(columns=["suite", "case"]).merge(
        passed[["suite", "position"]].assign(negated_score=-passed["score"])
    )
    return (tile(run, case) for case in _rows(run, interleave_suites(cases, "negated_score").head(MISSED)))


def _rows(run: ReportData, chosen: pd.DataFrame) -> Iterator[Any]:
    return map(run.cases.case, chosen["suite"], chosen["position"])


def tile(
    run: ReportData,
    case: Any,
    maps: Mapping[str, Array] | None = None,
    caption: str = "input",
    shown: Any = None,
    side: int = MAX_SIDE,
) -> Tile:
    """Return a case's tile. `shown` is its input, if that has been read already."""
    task, targets = run.tasks["tested"], _targets(run, case)
    described = {role: text for role, one in targets.items() if (text := task.target_format.describe(one)) is not None}
    columns = ("file", "mutations") if run.names_files else ("mutations",)
    details = [case[column] for column in columns if pd.notna(case.get(column))]
    if isinstance(run.spec.generators.get(case["suite"]), Corruption):
        details.append(f"{case['kind']}, severity {case['severity']:.0f}")
    pictures = []
    if run.shows_inputs:
        shown = _input(run, case) if shown is None else shown
        pictures = [overlay(name, shown, heat, side) for name, heat in (maps or {}).items()]
        if drawn := list(_drawn_targets(task, shown, targets)):
            pictures = [*drawn, *(replace(one, caption=f"map: {one.caption}") for one in pictures)]
        elif not (pictures and isinstance(shown, str)):  # A text can be read through its map.
            pictures.insert(0, picture(caption, task.draw_case(shown, targets.get(TRUTH), targets["tested"]), side))
    if not described:
        return Tile(case["suite"], case["case"], _description(run, case), details, pictures)
    details = [f"{role}: {text}" for role, text in described.items()] + details
    summary = (
        "unlabelled"
        if pd.isna(case["label"])
        else error_kinds.describe(case) or ("an error" if case["error"] else "right")
    )
    return Tile(case["suite"], case["case"], summary, details, pictures)


def _description(run: ReportData, case: Any) -> str:
    description = f"predicted {run.info.name(case['prediction'])}"
    if pd.notna(case["confidence"]):
        description += f" ({case['confidence']:.0%})"
    if pd.notna(case["label"]):
        return f"{run.info.name(case['label'])}, {description}"
    return f"meant as {case['hint']}, {description}" if pd.notna(case.get("hint")) else description


def _targets(run: ReportData, case: Any) -> dict[str, Any]:
    """Return a case's label and each model's prediction, as far as there are any."""
    suite, position = case["suite"], case["position"]
    targets = {TRUTH: run.suite(suite).labels[position]} if pd.notna(case["label"]) else {}
    for role, outputs in (("baseline", run.baseline_outputs), ("tested", run.outputs)):
        if suite in outputs:
            targets[role] = run.tasks[role].predictions(outputs[suite][position : position + 1])[0]
    return targets


def _drawn_targets(task: Task, shown: Array | str, targets: Mapping[str, Any]) -> Iterator[Picture]:
    """Yield the image once for each target that the task can draw."""
    if isinstance(shown, str) or not task.has_positions:
        return
    height, width = (max(1, round(side * DRAWN_SIDE / max(shown.shape[:2]))) for side in shown.shape[:2])
    image = resized(shown, height, width)
    for side, target in targets.items():
        if (drawn := task.target_format.draw(image, target)) is not None:
            yield replace(picture(side, drawn, DRAWN_SIDE), is_large=True)


def _input(run: ReportData, case: Any) -> Any:
    return run.suite(case["suite"]).one(case["position"])
