"""The data of the report's case browser, which `report.js` shows."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, batch_slices
from dntest.data.metadata import PREFIX
from dntest.evaluation.cases import newly_broken
from dntest.evaluation.suite_results import BROKEN_BY
from dntest.reports import galleries
from dntest.reports.case_index import CaseIndex
from dntest.reports.data import ReportData
from dntest.reports.thumbnails import Picture, beside
from dntest.tasks.drawing import COLOURS

MAX_BYTES, FULL_SIZE_BYTES = 6_000_000, 4_500_000
"""The bytes that the cases may take, and those that they may take at their full size."""
FULL_SIDE, SMALL_SIDE = 1024, 224
AT_ONCE = 48
CaseRef = tuple[str, int]


def browser_data(run: ReportData, predicted: list[str], linked: Collection[tuple[str, str]]) -> dict[str, Any]:
    """`predicted` are the predictions that can be chosen, and `linked` the suites and ids of the page's other tiles."""
    maps = _maps(run)
    wanted = {*linked, *((suite, run.suite(suite).ids[position]) for suite, position in maps)}
    index, images, cases, size = CaseIndex(run, predicted, wanted), {"": 0}, [], 0
    for chosen, row, shown, source in _sampled(run, index.sample):
        side = FULL_SIDE if size < FULL_SIZE_BYTES else SMALL_SIDE
        tile = _tile(run, row, maps.get((chosen["name"], chosen["position"])), shown, source, side)
        # Several pictures of a case, and the cases of one source, share an image.
        size += tile.size - sum(len(one.uri) for one in tile.pictures)
        size += sum(map(len, {one.uri for one in tile.pictures} - images.keys()))
        if size > MAX_BYTES:
            break
        pictures = [
            {
                key: value
                for key, value in (vars(one) | {"uri": images.setdefault(one.uri, len(images))}).items()
                if value
            }
            for one in tile.pictures
        ]
        keys = {
            key: int(chosen[key])
            for key in ("suite", "state", "lost", "class", "predicted", "subsets", *index.metadata)
        }
        order = {key: float(np.nan_to_num(chosen[key])) for key in ("priority", "change")}
        words = {"id": tile.case, "source": chosen["source"], "description": tile.description, "details": tile.details}
        cases.append(keys | order | words | {"classes": chosen["classes"], "pictures": pictures})
    subsets = [[str(number), f"{number}. {one.name}"] for number, one in enumerate(index.slices, start=1)]
    subsets += [[f"cause {number}", f"broken by the {one.name}"] for number, one in index.causes.items()]
    subsets += [[f"gate {name}", f"gate {name}: {run.verdict.gates[name].where}"] for name in index.gates]
    commands = (
        ("replay", "pin") if run.spec_path and run.spec.data.kind != "none" and run.spec.task.meets(["export"]) else ()
    )
    return {
        "suites": run.spec.suites,
        "compared": list(run.baseline_outputs),
        "totals": index.totals,
        "disagreements": index.disagreements,
        "classes": run.info.class_names,
        "hasSeveralClasses": bool(run.info.structure_classes),
        "colours": COLOURS,
        "predicted": predicted,
        "subsets": subsets,
        "metadata": index.metadata,
        "counts": index.counts,
        "commands": {name: shlex.join(["dntest", name, run.name]) for name in commands},
        "cases": cases,
        "images": list(images),
    }


def _maps(run: ReportData) -> dict[CaseRef, dict[str, Array]]:
    """Return the explainers' maps by case: both models' for the newly broken ones, and then the top-ranked errors'."""
    maps: dict[CaseRef, dict[str, Array]] = defaultdict(dict)
    for number, ref in enumerate(
        newly_broken(run.cases)[["suite", "position"]].values if run.illustrations.maps else ()
    ):
        maps[tuple(ref)] |= galleries.both_maps(run, number)
    for name, explained in run.illustrations.explanations.explainers.items():
        for ref, heat in zip(explained.top, run.illustrations.maps[name]["top"], strict=True):
            maps[ref].setdefault(galleries.map_caption(name), heat)
    return maps


def _sampled(run: ReportData, sample: pd.DataFrame) -> Iterator[tuple[Any, Any, Any, tuple[str, Any] | None]]:
    """Yield each case of the sample, its row, its input, and its source's file and input, read in batches."""
    sample = sample.assign(name=[run.spec.suites[number] for number in sample["suite"]])
    rows = {ref: row for name, own in sample.groupby("name") for ref, row in _rows(run, name, own["position"])}
    test = run.suite("test").table
    sources = test[test["case"].isin(sample["source"])].drop_duplicates("case")
    sources = {
        case: (position, file)
        for position, case, file in zip(sources.index, sources["case"], sources["file"], strict=True)
    }
    for part in batch_slices(len(sample), AT_ONCE):
        chosen = sample.iloc[part].to_dict("records")
        refs = [(one["name"], one["position"]) for one in chosen]
        origins = {ref: sources.get(rows[ref]["source"]) if pd.notna(rows[ref]["distance"]) else None for ref in refs}
        inputs = _inputs(run, [*refs, *(("test", one[0]) for one in origins.values() if one)])
        for one, ref in zip(chosen, refs, strict=True):
            origin = origins[ref] if inputs else None
            yield one, rows[ref], inputs.get(ref), (origin[1], inputs["test", origin[0]]) if origin else None


def _tile(
    run: ReportData, row: Any, maps: Mapping[str, Array] | None, shown: Any, source: tuple[str, Any] | None, side: int
) -> galleries.Tile:
    tile = galleries.tile(run, row, maps, shown=shown, side=side)
    tile.details.extend(_details(run, row))
    tile.pictures.extend([Picture("input", one.uri) for one in tile.pictures[:1] if one.layer])
    if isinstance(shown, np.ndarray) and max(shown.shape[:2]) > side:
        tile.details.append(f"shown smaller than its {shown.shape[1]} x {shown.shape[0]} pixels, to save space")
    if source:
        tile.details.extend([f"made from {source[0]}"] * run.names_files)
        tile.pictures.append(beside("input", shown, source[1], side)[0])
    return tile


def _rows(run: ReportData, suite: str, positions: pd.Series) -> Iterator[tuple[CaseRef, dict[str, Any]]]:
    def read(model: str) -> pd.DataFrame:
        return run.cases.read([suite], [model], select=lambda rows: rows[rows["position"].isin(positions)])

    rows = read("tested")
    if suite in run.baseline_outputs:
        rows = rows.join(read("baseline")[["prediction", "confidence"]].add_prefix("baseline_"))
    # A prediction that is no number would become None.
    rows = rows.astype({name: float for name in ("prediction", "baseline_prediction") if name in rows})
    return (((suite, row["position"]), row) for row in rows.to_dict("records"))


def _inputs(run: ReportData, refs: list[CaseRef]) -> dict[CaseRef, Any]:
    found: dict[CaseRef, Any] = {}
    for name in dict.fromkeys(name for name, _ in refs) if run.shows_inputs else ():
        positions = np.unique([position for suite, position in refs if suite == name])
        batches = run.suite(name).take(positions).batches()
        found |= zip(
            ((name, one) for one in positions.tolist()), (one for batch in batches for one in batch), strict=True
        )
    return found


def _details(run: ReportData, case: Mapping[str, Any]) -> Iterator[str]:
    if "baseline_prediction" in case and not run.spec.task.has_structure:
        sure = f" ({case['baseline_confidence']:.0%})" if pd.notna(case["baseline_confidence"]) else ""
        yield f"the baseline predicted {run.info.name(case['baseline_prediction'])}{sure}"
    if pd.notna(case.get(BROKEN_BY)):
        yield f"the model is right here, but an attack by {case[BROKEN_BY]} broke the same source"
    for column, value in case.items() if run.spec.report.pictures else ():
        if column.startswith(PREFIX) and pd.notna(value) and run.disclosure.shows(column.removeprefix(PREFIX), value):
            yield f"{column.removeprefix(PREFIX)}: {str(value)[:200]}"
