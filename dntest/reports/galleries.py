"""The report's pictures. Each shows an input as the model saw it."""

import base64
import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from PIL import Image

from dntest.arrays import Array
from dntest.data.images import resized, to_bytes
from dntest.evaluation.selection import in_turns, kept_errors, newly_broken
from dntest.reports.run import Run

LONGEST_SIDE = 160
LONGEST_LOSSLESS_SIDE = 64
SAMPLES = 4
ERRORS_WITHOUT_EXPLAINER = 20


@dataclass(frozen=True)
class Picture:
    caption: str
    address: str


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
            tile.pictures.append(_overlay(name, _image(run, case), heat))
    return list(tiles.values())


def broken(run: Run) -> list[Tile]:
    """Cases that only the baseline gets right, with both models' maps from the first explainer."""
    maps = next(iter(run.maps.values()), {})
    tiles = []
    for at, case in enumerate(_rows(newly_broken(run.cases))):
        tiles.append(_tile(run, case))
        models = [model for model in ("baseline", "tested") if model in maps]
        tiles[-1].pictures.extend(_overlay(model, _image(run, case), maps[model][at]) for model in models)
    return tiles


def samples(run: Run, suite: str) -> list[Tile]:
    """A few kept cases and a few dropped ones, each beside its source."""
    cases = run.tested[run.tested["suite"] == suite].sort_values("case")
    test = run.tested[run.tested["suite"] == "test"].drop_duplicates("case").set_index("case")
    tiles = []
    for case in _rows(cases.groupby("kept").head(SAMPLES).sort_values("kept", ascending=False, kind="stable")):
        tiles.append(_tile(run, case, "kept" if case["kept"] else "dropped"))
        if pd.notna(case["distance"]):
            tiles[-1].pictures.insert(0, _picture("source", _image(run, test.loc[case["source"]])))
    return tiles


def data_address(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _rows(cases: pd.DataFrame) -> Iterator[Any]:
    return (case for _, case in cases.iterrows())


def _tile(run: Run, case: Any, caption: str = "input") -> Tile:
    story = f"predicted {run.layout.name(case['prediction'])}"
    if pd.notna(case["confidence"]):
        story += f" ({case['confidence']:.0%})"
    if pd.notna(case["label"]):
        story = f"{run.layout.name(case['label'])}, {story}"
    file = case["file"] if pd.notna(case["file"]) else None
    return Tile(case["suite"], case["case"], file, story, [_picture(caption, _image(run, case))])


def _image(run: Run, case: Any) -> Array:
    image = run.suites[case["suite"]].read(np.array([case["position"]]))[0]
    return np.asarray(image if image.shape[2] == 3 else image.mean(axis=2, keepdims=True).repeat(3, axis=2))


def _overlay(caption: str, image: Array, heat: Array) -> Picture:
    if not heat.any():
        return _picture(f"{caption}: blank map", image * 0.5)
    grey = image.mean(axis=2, keepdims=True)
    return _picture(caption, 0.4 * grey + 0.6 * colormaps["inferno"](heat)[..., :3])


def _picture(caption: str, image: Array) -> Picture:
    longest = max(image.shape[:2])
    height, width = (max(1, round(side * min(1, LONGEST_SIDE / longest))) for side in image.shape[:2])
    kind, content = "png" if longest <= LONGEST_LOSSLESS_SIDE else "jpeg", io.BytesIO()
    Image.fromarray(to_bytes(resized(np.clip(image, 0, 1), height, width, "area"))).save(content, kind, quality=85)
    return Picture(caption, data_address(content.getvalue(), kind))
