"""The report's pictures. Each shows an input as the model saw it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from dntest.arrays import Array
from dntest.evaluation.selection import Confusion, confusions, in_turns, kept_errors, newly_broken
from dntest.reports.pictures import Picture, overlay, picture
from dntest.reports.run import Run

SAMPLES = 4
ERRORS_WITHOUT_EXPLAINER = 20


@dataclass(frozen=True)
class Tile:
    suite: str
    case: str
    file: str | None
    story: str
    pictures: list[Picture] = field(default_factory=list)


def errors(run: Run) -> list[Tile]:
    """The top-ranked errors, each with the maps of the explainers that chose it."""
    if not run.spec.explainers:
        by = next((f"priority.{name}" for name in run.spec.prioritizers), "confidence")
        top = in_turns(kept_errors(run.tested), by).head(ERRORS_WITHOUT_EXPLAINER)
        return [_tile(run, case) for case in _rows(top)]
    cases = run.tested.set_index(["suite", "position"], drop=False)
    tiles: dict[tuple[str, int], Tile] = {}
    for name, explained in run.explanations.explainers.items():
        for place, heat in zip(explained.top, run.maps[name]["top"], strict=True):
            case = cases.loc[place]
            tile = tiles.get(place) or tiles.setdefault(place, _tile(run, case))
            tile.pictures.append(overlay(name, _image(run, case), heat))
    return list(tiles.values())


def broken(run: Run) -> list[Tile]:
    """Cases that only the baseline gets right, with both models' maps from the first explainer."""
    maps = next(iter(run.maps.values()), {})
    tiles = []
    for at, case in enumerate(_rows(newly_broken(run.cases))):
        tiles.append(_tile(run, case))
        models = [model for model in ("baseline", "tested") if model in maps]
        tiles[-1].pictures.extend(overlay(model, _image(run, case), maps[model][at]) for model in models)
    return tiles


def samples(run: Run, suite: str) -> list[Tile]:
    """A few kept cases and a few dropped ones, each beside its source."""
    cases = run.tested[run.tested["suite"] == suite].sort_values("case")
    test = run.tested[run.tested["suite"] == "test"].drop_duplicates("case").set_index("case")
    tiles = []
    for case in _rows(cases.groupby("kept").head(SAMPLES).sort_values("kept", ascending=False, kind="stable")):
        tiles.append(_tile(run, case, "kept" if case["kept"] else "dropped"))
        if pd.notna(case["distance"]) and case["source"] in test.index:
            tiles[-1].pictures.insert(0, picture("source", _image(run, test.loc[case["source"]])))
    return tiles


def pairs(run: Run) -> list[tuple[Confusion, dict[str, list[Tile]]]]:
    """Each confused pair's tiles by side, with maps from the first explainer."""
    name, maps = next(iter(run.maps.items()), ("", {}))
    found = []
    for number, pair in enumerate(confusions(run.tested)):
        sides = {side: [_tile(run, case) for case in _rows(rows)] for side, rows in pair.rows.items()}
        for side, rows in pair.rows.items() if maps else ():
            for tile, case, heat in zip(sides[side], _rows(rows), maps[f"{side}{number}"], strict=True):
                tile.pictures.append(overlay(name, _image(run, case), heat))
        found.append((pair, sides))
    return found


def _rows(cases: pd.DataFrame) -> Iterator[Any]:
    return (case for _, case in cases.iterrows())


def _tile(run: Run, case: Any, caption: str = "input") -> Tile:
    story = f"predicted {run.layout.name(case['prediction'])}"
    if pd.notna(case["confidence"]):
        story += f" ({case['confidence']:.0%})"
    if pd.notna(case["label"]):
        story = f"{run.layout.name(case['label'])}, {story}"
    elif pd.notna(case.get("hint")):
        story = f"meant as {case['hint']}, {story}"
    file = case["file"] if pd.notna(case["file"]) else None
    return Tile(case["suite"], case["case"], file, story, [picture(caption, _image(run, case))])


def _image(run: Run, case: Any) -> Array:
    return np.asarray(run.suites[case["suite"]].read(np.array([case["position"]]))[0])
