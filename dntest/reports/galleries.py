"""The galleries of cases in the HTML report. Each tile shows an input as the model saw it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pandas as pd

from dntest.core.arrays import Array
from dntest.evaluation.cases import Confusion, confusions, interleave_suites, newly_broken, top_errors
from dntest.evaluation.label_doubt import LABEL_DOUBT, REVIEWED, doubted
from dntest.evaluation.slice_records import FoundSlice
from dntest.methods.generators.corruptions.corruption import Corruption
from dntest.reports.data import ReportData
from dntest.reports.thumbnails import Picture, beside, overlay, picture

SAMPLES = 4
ERRORS_WITHOUT_EXPLAINER = 48
MISSED = 12
TYPICAL = 12


class Tile(NamedTuple):
    suite: str
    case: str
    label: str
    """The name of the true class. It is empty if the case has no label or the task has no classes."""
    description: str
    details: list[str]
    pictures: list[Picture]

    @property
    def size(self) -> int:
        return 300 + sum(map(len, self.details)) + sum(one.size for one in self.pictures)


def errors(run: ReportData) -> Iterator[Tile]:
    """Return tiles for the top-ranked errors, each with the maps of the explainers that chose it."""
    if not run.spec.explainers:
        by = next((f"priority.{name}" for name in run.spec.prioritizers), "confidence")
        return (_tile(run, case) for case in _rows(run, top_errors(run.cases, by, ERRORS_WITHOUT_EXPLAINER)))
    maps: dict[tuple[str, int], dict[str, Array]] = defaultdict(dict)
    for name, explained in run.explanations.explainers.items():
        for ref, heat in zip(explained.top, run.maps[name]["top"], strict=True):
            maps[ref][name] = heat
    return (_tile(run, run.cases.case(*ref), own) for ref, own in maps.items())


def broken(run: ReportData) -> Iterator[Tile]:
    """Yield tiles for cases that only the baseline gets right, with both models' maps from the first explainer."""
    maps = next(iter(run.maps.values()), {})
    for i, case in enumerate(_rows(run, newly_broken(run.cases))):
        yield _tile(run, case, {model: maps[model][i] for model in ("baseline", "tested") if model in maps})


def typical(run: ReportData, found: FoundSlice) -> Iterator[Tile]:
    """Return tiles for the most typical cases of a slice."""
    return _tiles_of(run, found.suite, found.cases[: TYPICAL if found.confirmed else TYPICAL // 2])


def doubted_labels(run: ReportData) -> Iterator[Tile]:
    """Return tiles for the test cases whose labels are doubted most."""
    cases = run.cases.read(["test"], ("tested", "baseline"), ["case", "error", LABEL_DOUBT, REVIEWED])
    cases = cases[doubted(cases)].drop_duplicates("case")
    return _tiles_of(run, "test", cases.nlargest(TYPICAL, LABEL_DOUBT)["case"].tolist())


def _tiles_of(run: ReportData, suite: str, ids: list[str]) -> Iterator[Tile]:
    return (_tile(run, case) for case in _rows(run, _find(run, suite, ids).loc[ids]))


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
        tile = _tile(run, case, caption=caption)
        if tile.pictures and pd.notna(case["distance"]) and case["source"] in positions:
            tile.pictures[:] = beside(caption, _input(run, case), run.suite("test").one(positions[case["source"]]))
        yield tile


def pairs(run: ReportData) -> list[tuple[Confusion, dict[str, list[Tile]]]]:
    """Return each confused pair of classes with its tiles by side, with maps from the first explainer."""

    def tiles(rows: pd.DataFrame, key: str) -> list[Tile]:
        first = list(run.maps.items())[:1]
        return [_tile(run, one, {name: maps[key][i] for name, maps in first}) for i, one in enumerate(_rows(run, rows))]

    return [
        (pair, {side: tiles(rows, f"{side}{number}") for side, rows in pair.rows.items()})
        for number, pair in enumerate(confusions(run.cases))
    ]


def missed(run: ReportData, defence: str) -> Iterator[Tile]:
    """Return tiles for the errors that a defence did not flag, with the lowest scores first."""
    assert run.defended is not None
    passed = run.defended[(run.defended["defence"] == defence) & ~run.defended["flagged"]]
    cases = run.cases.read(columns=["suite", "case"]).merge(
        passed[["suite", "position"]].assign(negated_score=-passed["score"])
    )
    return (_tile(run, case) for case in _rows(run, interleave_suites(cases, "negated_score").head(MISSED)))


def _rows(run: ReportData, chosen: pd.DataFrame) -> Iterator[Any]:
    return map(run.cases.case, chosen["suite"], chosen["position"])


def _tile(run: ReportData, case: Any, maps: Mapping[str, Array] | None = None, caption: str = "input") -> Tile:
    description = f"predicted {run.info.name(case['prediction'])}"
    if pd.notna(case["confidence"]):
        description += f" ({case['confidence']:.0%})"
    if pd.notna(case["label"]):
        description = f"{run.info.name(case['label'])}, {description}"
    elif pd.notna(case.get("hint")):
        description = f"meant as {case['hint']}, {description}"
    label = case["label_name"] if pd.notna(case.get("label_name")) else ""
    columns = ("file", "mutations") if run.spec.report.pictures else ("mutations",)
    details = [case[column] for column in columns if pd.notna(case.get(column))]
    if isinstance(run.spec.generators.get(case["suite"]), Corruption):
        details.append(f"{case['kind']}, severity {case['severity']:.0f}")
    pictures = []
    if run.spec.report.pictures:
        shown, task, position = _input(run, case), run.spec.task.for_model(run.info.classes or ()), case["position"]
        target = run.suite(case["suite"]).labels[position] if pd.notna(case["label"]) else None
        drawn = task.draw_case(shown, target, task.predictions(run.outputs[case["suite"]][position : position + 1])[0])
        pictures = [overlay(name, shown, heat) for name, heat in (maps or {}).items()]
        # A text can be read through its map.
        pictures = pictures if pictures and isinstance(shown, str) else [picture(caption, drawn), *pictures]
    return Tile(case["suite"], case["case"], label, description, details, pictures)


def _input(run: ReportData, case: Any) -> Any:
    return run.suite(case["suite"]).one(case["position"])
