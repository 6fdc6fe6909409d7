"""`report.html`: one file, which opens offline."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from dntest.reports import galleries, tables
from dntest.reports.run import Run


def page(run: Run, plots: Path) -> str:
    environment = Environment(
        loader=PackageLoader("dntest.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(
        run=run,
        verdict=run.verdict,
        metrics=run.metrics,
        tables=tables,
        figures={file.stem: galleries.data_address(file.read_bytes()) for file in plots.glob("figures/*.png")},
        errors=galleries.errors(run),
        broken=galleries.broken(run),
        samples={suite: galleries.samples(run, suite) for suite in run.spec.generators},
    )
