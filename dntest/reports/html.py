"""`report.html`: one file, which opens offline."""

import base64
import hashlib
import re
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from dntest.evaluation.slices.search import MAX_SLICES
from dntest.reports import charts, findings, galleries, glossary, method_tables, slice_texts, tables
from dntest.reports.case_browser import browser_data
from dntest.reports.confusion import confusion_matrix
from dntest.reports.data import ReportData
from dntest.reports.thumbnails import Picture, data_uri

Shown = TypeVar("Shown", Picture, galleries.Tile)
_templates = Environment(
    loader=PackageLoader("dntest.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals["cases_link"] = lambda view: f"#cases?{urlencode(dict(view))}"
_templates.globals["split_at_settings"] = re.compile(r"(?<!\S)`([a-z][\w .:-]*)`").split
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def render(name: str, **values: object) -> str:
    """Return the page of this name. Its own script is the only one that its policy lets a browser run."""
    script = files("dntest.reports").joinpath("templates", f"{name}.js").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return _templates.get_template(f"{name}.html").render(values, script=script, script_digest=digest)


def page(run: ReportData, plots: Path) -> str:
    # The plots for single pools come last, since there may be hundreds.
    wanted = (file for pattern in ("filter-*", "detection*") for file in plots.glob(f"figures/{pattern}.png"))
    figures, tiles = SizeBudget(2_000_000), SizeBudget(2_000_000)
    in_order = sorted(wanted, key=lambda file: (file.stem.startswith("detection-"), file))
    drawn = figures.take(Picture(file.stem, data_uri(file.read_bytes())) for file in in_order)
    matrix = confusion_matrix(run.cases)
    return render(
        "report",
        run=run,
        verdict=run.verdict,
        metrics=tables.as_gates_count(run.metrics),
        tables=tables,
        method_tables=method_tables,
        findings=findings,
        glossary=glossary,
        charts=charts,
        slice_texts=slice_texts,
        figures={one.caption: one.uri for one in drawn},
        matrix=matrix,
        browser=browser_data(run, matrix),
        pairs=galleries.pairs(run),
        slices=[(one, tiles.take(galleries.typical(run, one))) for one in run.slices[:MAX_SLICES]],
        broken=tiles.take(galleries.broken(run)),
        doubted=tiles.take(galleries.doubted_labels(run)),
        missed={name: tiles.take(galleries.missed(run, name)) for name in run.spec.defences},
        samples={suite: tiles.take(galleries.samples(run, suite)) for suite in run.spec.generators},
        shortened=figures.is_full or tiles.is_full,
    )


class SizeBudget:
    """A number of bytes that one part of the page may use. Together, the budgets keep the page under 10 MB."""

    def __init__(self, size: int) -> None:
        self._left = size

    @property
    def is_full(self) -> bool:
        return self._left < 0

    def take(self, items: Iterable[Shown]) -> list[Shown]:
        taken = []
        for item in () if self.is_full else items:
            self._left -= item.size
            if self.is_full:
                break
            taken.append(item)
        return taken
