"""The tables of docs/studies.md, made from the result files. `python -m benchmarks.papers.tables` writes them in."""

import re

from benchmarks.papers.tables import filters, outcomes, rankings, searches
from benchmarks.projects import ROOT

PAGE = ROOT / "docs/studies.md"
TABLES = {table.__name__: table for module in (outcomes, rankings, filters, searches) for table in module.TABLES}
PLACE = re.compile(r"^<!-- table: (\w+) -->\n(?:\|.*\n)*", re.MULTILINE)
"""A comment that names a table, and the table below it."""


def filled(page):
    return PLACE.sub(lambda place: f"<!-- table: {place[1]} -->\n{TABLES[place[1]]()}", page)
