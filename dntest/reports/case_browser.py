"""The data of the report's case browser, which `report.js` shows."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, batch_slices
from dntest.data.metadata import PREFIX
from dntest.evaluation.cases import newly_broken
from dntest.evaluation.suite_results import BROKEN_BY
from dntest.reports import galleries
from dntest.reports.case_index import CaseIndex
from dntest.reports.confusion import Matrix
from dntest.reports.data import ReportData
from dntest.reports.thumbnails import Picture, beside

MAX_BYTES = 5_000_000
SIDE = 224
AT_ONCE = 48
CaseRef = tuple[str, int]


def browser_data(run: ReportData, matrix: Matrix | None) -> dict[str, Any]:
    maps = _maps(run)
    index, pictures, cases, size = CaseIndex(run, matrix, list(maps)), dict[Picture, int](), [], 0
    for chosen, tile in _tiles(run, index.sample, maps):
        size += tile._replace(pictures=[one for one in tile.pictures if one not in pictures]).size
        if size > MAX_BYTES:
            break
        shown = [pictures.setdefault(one, len(pictures)) for one in tile.pictures]
        keys = {key: int(chosen[key]) for key in ("suite", "state", "class", "cell", "subsets", *index.metadata)}
        order = {key: float(np.nan_to_num(chosen[key])) for key in ("priority", "change")}
        words = {"id": tile.case, "source": chosen["source"], "description": tile.description, "details": tile.details}
        cases.append(keys | order | words | {"pictures": shown})
    subsets = [[str(number), f"{number}. {one.name}"] for number, one in enumerate(index.slices, start=1)]
    subsets += [[f"gate {name}", f"gate {name}: {run.verdict.gates[name].where}"] for name in index.gates]
    commands = (
        ("replay", "pin") if run.spec_path and run.spec.data.kind != "none" and run.spec.task.meets(["export"]) else ()
    )
    return {
        "suites": run.spec.suites,
        "compared": list(run.baseline_outputs),
        "classes": run.info.classes or [],
        "cells": index.cells,
        "subsets": subsets,
        "metadata": index.metadata,
        "counts": index.counts,
        "commands": {name: shlex.join(["dntest", name, run.name]) for name in commands},
        "cases": cases,
        "pictures": [
            {"caption": one.caption} | ({"uri": one.uri} if one.uri else {"pieces": one.pieces}) for one in pictures
        ],
    }


def _maps(run: ReportData) -> dict[CaseRef, dict[str, Array]]:
    """Return the explainers' maps by case: both models' for the newly broken ones, and then the top-ranked errors'."""
    maps: dict[CaseRef, dict[str, Array]] = defaultdict(dict)
    for name, own in list(run.illustrations.maps.items())[:1]:
        for number, ref in enumerate(newly_broken(run.cases)[["suite", "position"]].itertuples(index=False, name=None)):
            maps[ref] |= {f"{name}, {model}": own[model][number] for model in ("baseline", "tested") if model in own}
    for name, explained in run.illustrations.explanations.explainers.items():
        for ref, heat in zip(explained.top, run.illustrations.maps[name]["top"], strict=True):
            maps[ref] |= {} if f"{name}, tested" in maps[ref] else {name: heat}
    return maps


def _tiles(
    run: ReportData, sample: pd.DataFrame, maps: Mapping[CaseRef, Mapping[str, Array]]
) -> Iterator[tuple[Any, galleries.Tile]]:
    """Yield each case of the sample with its tile. Inputs are read in batches, and only as far as the caller goes."""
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
            tile = galleries.tile(run, rows[ref], maps.get(ref), shown=inputs.get(ref), side=SIDE)
            tile.details.extend(_details(run, rows[ref]))
            if inputs and (origin := origins[ref]):
                tile.details.extend([f"made from {origin[1]}"] * run.names_files)
                tile.pictures.append(beside("input", inputs[ref], inputs["test", origin[0]], SIDE)[0])
            yield one, tile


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
