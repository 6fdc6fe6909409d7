"""`report.html`: one file, which opens offline."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from jinja2 import Environment, PackageLoader, StrictUndefined

from dntest.evaluation.slices.search import MAX_SLICES
from dntest.reports import galleries, method_tables, slice_texts, tables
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


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)


def page(run: ReportData, plots: Path) -> str:
    # The plots for single pools come last, since there may be hundreds.
    files = sorted(plots.glob("figures/*.png"), key=lambda file: (file.stem.startswith("detection-"), file))
    figures, errors, others = SizeBudget(2_500_000), SizeBudget(3_500_000), SizeBudget(2_500_000)
    drawn = figures.take(Picture(file.stem, data_uri(file.read_bytes())) for file in files)
    return render(
        "report.html",
        run=run,
        verdict=run.verdict,
        metrics=run.metrics,
        tables=tables,
        method_tables=method_tables,
        figures={one.caption: one.uri for one in drawn},
        errors=errors.take(galleries.errors(run)),
        pairs=galleries.pairs(run),
        slices=[(one, others.take(galleries.typical(run, one))) for one in run.slices[:MAX_SLICES]],
        slice_texts=slice_texts,
        broken=others.take(galleries.broken(run)),
        doubted=others.take(galleries.doubted_labels(run)),
        missed={name: others.take(galleries.missed(run, name)) for name in run.spec.defences},
        samples={suite: others.take(galleries.samples(run, suite)) for suite in run.spec.generators},
        shortened=any(budget.is_full for budget in (figures, errors, others)),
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
