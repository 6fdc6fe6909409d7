"""`report.html`: one file, which opens offline."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from dntest.reports import galleries, tables
from dntest.reports.pictures import data_address
from dntest.reports.run import Run


def render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("dntest.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)


def page(run: Run, plots: Path) -> str:
    return render(
        "report.html",
        run=run,
        verdict=run.verdict,
        metrics=run.metrics,
        tables=tables,
        figures={file.stem: data_address(file.read_bytes()) for file in plots.glob("figures/*.png")},
        errors=galleries.errors(run),
        pairs=galleries.pairs(run),
        broken=galleries.broken(run),
        samples={suite: galleries.samples(run, suite) for suite in run.spec.generators},
    )
