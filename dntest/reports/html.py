"""`report.html`: one file, which opens offline."""

import base64
import hashlib
import re
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from dntest.core.console import printable
from dntest.evaluation.slices.search import MAX_SLICES
from dntest.reports import (
    cause_texts,
    charts,
    findings,
    first_screen,
    galleries,
    glossary,
    method_tables,
    slice_texts,
    tables,
)
from dntest.reports.case_browser import browser_data
from dntest.reports.confusion import confusion_matrix
from dntest.reports.data import ReportData
from dntest.reports.galleries import Tile
from dntest.reports.tables import Metrics

MAX_POOLS = 24
"""How many pools' detection curves are drawn. There may be hundreds."""
MAX_PREDICTED = 20
"""With more classes, the browser narrows only by those predictions to which the page links."""
_templates = Environment(
    loader=PackageLoader("dntest.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals["cases_link"] = lambda view: f"#cases?{urlencode(dict(view))}"
_templates.globals["split_at_settings"] = re.compile(r"(?<!\S)`([a-z][\w .:-]*)`").split
_templates.globals["split_at_names"] = re.compile('"([^"]+)"').split
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def render(name: str, **values: object) -> str:
    """Return the page of this name. Its own script is the only one that its policy lets a browser run."""
    script = files("dntest.reports").joinpath("templates", f"{name}.js").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return _templates.get_template(f"{name}.html").render(values, script=script, script_digest=digest)


def figure(kind: str, rows: Sequence[Any]) -> str:
    """Return the chart of `scores` or of `drops` as an SVG file."""
    return printable(_templates.get_template("figure.svg").render(kind=kind, rows=rows))


def page(run: ReportData, curves: charts.DetectionCurves) -> str:
    tiles, matrix, metrics = SizeBudget(3_000_000), confusion_matrix(run.cases), tables.as_gates_count(run.metrics)
    shown: dict[str, Any] = {
        "causes": [
            (one, tiles.take(galleries.training_rows(run, one.name)), tiles.take(galleries.broken_by(run, one)))
            if one.confirmed and one.rows
            else (one, [], [])
            for one in run.causes.causes
        ],
        "audited": tiles.take(galleries.training_rows(run, "audit")) if run.causes.wrong_labels else [],
        "slices": [(one, tiles.take(galleries.typical(run, one))) for one in run.slices[:MAX_SLICES]],
        "broken": tiles.take(galleries.broken(run)),
        "pairs": [
            (pair, errors, {side: tiles.take(own) for side, own in sides.items()})
            for pair, errors, sides in galleries.pairs(run)
        ],
        "doubted": tiles.take(galleries.doubted_labels(run)),
        "missed": {name: tiles.take(galleries.missed(run, name)) for name in run.spec.defences},
        "samples": {suite: tiles.take(galleries.samples(run, suite)) for suite in run.spec.generators},
    }
    in_matrix = [cell.prediction for row in matrix.rows.values() for cell in row] if matrix else run.info.classes or []
    named = {*in_matrix, *(pair.prediction for pair, *_ in shown["pairs"])}
    classes = run.info.classes or []
    browser = browser_data(
        run, [name for name in classes if name in named or len(classes) <= MAX_PREDICTED], tiles.taken
    )
    return render(
        "report",
        **shown,
        run=run,
        verdict=run.verdict,
        metrics=metrics,
        judged=_without_unjudged(metrics),
        tables=tables,
        method_tables=method_tables,
        findings=findings,
        first_screen=first_screen,
        glossary=glossary,
        charts=charts,
        slice_texts=slice_texts,
        cause_texts=cause_texts,
        curves=curves,
        drawn_pools=list(run.spec.pools)[:-1][:MAX_POOLS] if len(run.spec.pools) > 2 else [],
        matrix=matrix,
        browser=browser,
        sampled={(run.spec.suites[one["suite"]], one["id"]) for one in browser["cases"]},
        shortened=tiles.is_full,
    )


def _without_unjudged(metrics: Metrics) -> Metrics:
    """Return the metrics without the counts of errors of those suites that have no label."""
    empty = [suite for suite, own in metrics["suites"].items() if own.get("labelled") == 0]
    kinds = {suite: own for suite, own in metrics.get("error_kinds", {}).items() if suite not in empty}
    suites = metrics["suites"] | {suite: metrics["suites"][suite] | {"errors": None} for suite in empty}
    return {**metrics, "suites": suites, "error_kinds": kinds}


class SizeBudget:
    """The bytes that the galleries may use. With the case browser's, they keep the page under 10 MB."""

    def __init__(self, size: int) -> None:
        self._left, self.taken = size, set[tuple[str, str]]()

    @property
    def is_full(self) -> bool:
        return self._left < 0

    def take(self, tiles: Iterable[Tile]) -> list[Tile]:
        found = []
        for tile in () if self.is_full else tiles:
            self._left -= tile.size
            if self.is_full:
                break
            found.append(tile)
            self.taken.add((tile.suite, tile.case))
        return found
