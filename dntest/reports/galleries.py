"""The galleries of cases in the HTML report. Each tile shows an input as the model saw it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from dntest.core.arrays import Array
from dntest.evaluation import error_kinds
from dntest.evaluation.cases import Confusion, confusions, interleave_suites, kept_by, newly_broken
from dntest.evaluation.causes.records import REMOVED, Cause
from dntest.evaluation.label_doubt import LABEL_DOUBT, REVIEWED, doubted
from dntest.evaluation.slice_records import FoundSlice
from dntest.methods.generators.corruptions.corruption import Corruption
from dntest.reports.data import ReportData
from dntest.reports.thumbnails import MAX_SIDE, Picture, beside, data_uri, fitted, overlay, picture
from dntest.tasks import Task
from dntest.tasks.annotations import AnnotationTask

SAMPLES = 4
MISSED = 12
TYPICAL = 12
DRAWN_SIDE = 264
TRUTH, LOST = "truth", "lost since the baseline"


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
    for i, case in enumerate(_rows(run, newly_broken(run.cases))):
        yield tile(run, case, both_maps(run, i))


def both_maps(run: ReportData, number: int) -> dict[str, Array]:
    """Return the first explainer's maps of one of the newly broken cases, by their captions."""
    first, models = list(run.illustrations.maps.items())[:1], ("baseline", "tested")
    return {map_caption(name, model): maps[model][number] for name, maps in first for model in models if model in maps}


def map_caption(explainer: str, model: str = "tested") -> str:
    return f"heat map of {'this model' if model == 'tested' else 'the baseline'} ({explainer})"


def typical(run: ReportData, found: FoundSlice) -> Iterator[Tile]:
    """Return tiles for the most typical cases of a slice."""
    return _tiles_of(run, found.suite, found.cases[: TYPICAL if found.confirmed else TYPICAL // 2])


def training_rows(run: ReportData, finding: str) -> Iterator[Tile]:
    """Yield tiles for the first training rows behind a cause or the audit. Rows that were removed cannot be shown."""
    assert run.training_rows is not None
    rows = run.training_rows[(run.training_rows["finding"] == finding) & (run.training_rows["kind"] != REMOVED)]
    train = run.training_data() if run.shows_inputs and len(rows) else None
    for _, row in rows.head(TYPICAL).iterrows() if train is not None else ():
        assert train is not None
        was = f", was {row['old_label']}" if pd.notna(row["old_label"]) else ""
        label = f"labelled {row['label']}{was}" if run.info.classes else row["kind"]
        shown = train.one(row["row"])
        drawn = _drawn_targets(run.tasks["tested"], shown, {TRUTH: train.labels[row["row"]]}, DRAWN_SIDE)
        yield Tile("training", row["id"], label, [row["file"]] * run.names_files, drawn or [picture("input", shown)])


def broken_by(run: ReportData, cause: Cause) -> Iterator[Tile]:
    return _tiles_of(run, "test", (cause.cases or [])[:TYPICAL])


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
            shown, position = _input(run, case), positions[case["source"]]
            side = DRAWN_SIDE if run.spec.task.has_positions else MAX_SIDE
            source, own = beside(caption, shown, run.suite("test").one(position), side)
            # The label that is drawn on it shows how that moved.
            own = next((replace(one, caption=caption) for one in made.pictures if one.caption == TRUTH), own)
            made.pictures[:] = source, own
            if run.names_files:
                made.details.append(f"made from {run.suite('test').table['file'].iloc[position]}")
        yield made


def pairs(run: ReportData) -> Iterator[tuple[Confusion, dict[str, int], dict[str, list[Tile]]]]:
    """Yield each confused pair of classes, with its errors by suite as gates count them, and its tiles by side."""

    def tiles(rows: pd.DataFrame, key: str) -> list[Tile]:
        first = {map_caption(name): maps for name, maps in list(run.illustrations.maps.items())[:1]}
        return [tile(run, one, {name: first[name][key][i] for name in first}) for i, one in enumerate(_rows(run, rows))]

    filters, keys = run.spec.model_independent_filters, ["label_name", "prediction_name", "suite"]
    if found := confusions(run.cases):
        columns = [*keys, "error", *(f"filter.{name}.kept" for name in filters)]
        errors = run.cases.read(columns=columns, select=lambda rows: rows[kept_by(rows, filters) & rows["error"]])
    for number, pair in enumerate(found):
        own = errors["suite"][(errors[keys[:2]] == [pair.label, pair.prediction]).all(axis=1)]
        sides = {side: tiles(rows, f"{side}{number}") for side, rows in pair.rows.items()}
        yield pair, own.value_counts(sort=False).to_dict(), sides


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
    side: int | None = None,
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
        side = side or (DRAWN_SIDE if task.has_positions else MAX_SIDE)
        pictures = _drawn_targets(task, shown, targets, side)
        if not (pictures or (maps and isinstance(shown, str))):  # A text can be read through its map.
            pictures = [picture(caption, task.draw_case(shown, targets.get(TRUTH), targets["tested"]), side)]
        pictures += [overlay(name, shown, heat, side) for name, heat in (maps or {}).items()]
    if not described:
        return Tile(case["suite"], case["case"], _description(run, case), details, pictures)
    details = [f"{role}: {text}" for role, text in described.items() if role != LOST] + details
    summary = (
        "unlabelled"
        if pd.isna(case["label"])
        else error_kinds.describe(case) or ("an error" if case["error"] else "right")
    )
    summary = f"lost {described[LOST]}; now {summary}" if LOST in described else summary
    return Tile(case["suite"], case["case"], summary, details, pictures)


def _description(run: ReportData, case: Any) -> str:
    description = f"predicted {run.info.name(case['prediction'])}"
    if pd.notna(case["confidence"]):
        description += f" ({case['confidence']:.0%})"
    if pd.notna(case["label"]):
        return f"{run.info.name(case['label'])}, {description}"
    if pd.notna(earlier := case.get("baseline_prediction")) and earlier != case["prediction"]:
        description += f", the baseline {run.info.name(earlier)}"
    return f"meant as {case['hint']}, {description}" if pd.notna(case.get("hint")) else description


def _targets(run: ReportData, case: Any) -> dict[str, Any]:
    """Return a case's label, each model's prediction, and first what was lost between them, as far as there are any."""
    suite, position = case["suite"], case["position"]
    targets = {TRUTH: run.suite(suite).labels[position]} if pd.notna(case["label"]) else {}
    for role, outputs in (("baseline", run.baseline_outputs), ("tested", run.outputs)):
        if suite in outputs:
            targets[role] = run.tasks[role].predictions(outputs[suite][position : position + 1])[0]
    if len(targets) == 3 and isinstance(task := run.tasks["tested"], AnnotationTask):
        return targets if (lost := task.lost(*targets.values())) is None else {LOST: lost} | targets
    return targets


def _drawn_targets(task: Task, shown: Array | str, targets: Mapping[str, Any], side: int) -> list[Picture]:
    """Return the image once for each target that the task can draw."""
    if isinstance(shown, str) or not task.has_positions:
        return []
    image, shape = picture("input", shown, side), fitted(shown, side)
    return [
        Picture(role, image.uri, layer=data_uri(drawn.content, drawn.kind), classes=drawn.classes)
        for role, target in targets.items()
        if target is not None and (drawn := task.target_format.draw(target, shape))
    ]


def _input(run: ReportData, case: Any) -> Any:
    return run.suite(case["suite"]).one(case["position"])
